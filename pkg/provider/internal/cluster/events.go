package cluster

import (
	"context"
	"fmt"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// announce writes an Event for each reason that is new in an object's conditions.
func (p *pass) announce(ctx context.Context, about metav1.OwnerReference, before, after []metav1.Condition) {
	told := map[string]bool{}
	for _, condition := range after {
		if old := meta.FindStatusCondition(before, condition.Type); (old == nil || old.Reason != condition.Reason) && !told[condition.Message] {
			told[condition.Message] = true
			p.event(ctx, about, condition)
		}
	}
}

// eventTypeOf returns "" for a reason that only echoes another condition.
func eventTypeOf(condition metav1.Condition) string {
	if condition.Type == v1alpha1.ConditionSecretsReady && (condition.Reason == v1alpha1.ReasonStarting || condition.Status == metav1.ConditionTrue) {
		return "" // these come and go with ordinary use
	}
	switch condition.Reason {
	case v1alpha1.ReasonWaitingForCluster, v1alpha1.ReasonUpdating, v1alpha1.ReasonCurrent, v1alpha1.ReasonMounting,
		v1alpha1.ReasonWaking, v1alpha1.ReasonAtNextWake:
		return ""
	case v1alpha1.ReasonStarting, v1alpha1.ReasonInstalling, v1alpha1.ReasonPoweredOff,
		v1alpha1.ReasonDeleting, v1alpha1.ReasonDisabled, v1alpha1.ReasonExpired, v1alpha1.ReasonClusterDeleted:
		return corev1.EventTypeNormal
	}
	if condition.Status == metav1.ConditionTrue {
		return corev1.EventTypeNormal
	}
	return corev1.EventTypeWarning
}

// event is best effort: the condition says the same.
func (p *pass) event(ctx context.Context, about metav1.OwnerReference, condition metav1.Condition) {
	eventType := eventTypeOf(condition)
	if eventType == "" || !p.workspace.Accepts(kube.Events.Resource) {
		return
	}
	now := metav1.Now()
	_, err := kube.Events.In(p.workspace.Client, metav1.NamespaceDefault).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", about.Name, now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{APIVersion: about.APIVersion, Kind: about.Kind, Name: about.Name, UID: about.UID},
		Type:           eventType, Reason: condition.Reason, Message: condition.Message,
		Source:         corev1.EventSource{Component: kube.FieldManager},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	if err != nil {
		slog.Debug("write an event", "about", about.Name, "error", err)
	}
}
