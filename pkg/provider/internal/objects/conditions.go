package objects

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bounds"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Verdict is a condition's reason and message.
type Verdict struct{ Reason, Message string }

// maxMessage is how many characters of a message are kept. Kubernetes allows 32 KiB, and a character takes up to 4 bytes.
const maxMessage = 8 << 10

// SetCondition leaves the condition as it is for a verdict with no reason. It cuts a message that is too long.
func SetCondition(conditions *[]metav1.Condition, of metav1.Object, kind string, v Verdict, trueFor ...string) {
	if v.Reason == "" {
		return
	}
	status := metav1.ConditionFalse
	if slices.Contains(trueFor, v.Reason) {
		status = metav1.ConditionTrue
	}
	message := bounds.Truncate(strings.ToValidUTF8(v.Message, "\uFFFD"), maxMessage)
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: kind, Status: status, Reason: v.Reason, Message: message, ObservedGeneration: of.GetGeneration(),
	})
}

// eventTypeOf returns "" for a reason that only echoes another condition.
func eventTypeOf(condition metav1.Condition) string {
	if (condition.Type == v1alpha1.ConditionSecretsReady || condition.Type == v1alpha1.ConditionAddonsReady) && (condition.Reason == v1alpha1.ReasonStarting || condition.Status == metav1.ConditionTrue) {
		return "" // these come and go with ordinary use
	}
	switch condition.Reason {
	case v1alpha1.ReasonWaitingForCluster, v1alpha1.ReasonUpdating, v1alpha1.ReasonCurrent, v1alpha1.ReasonMounting,
		v1alpha1.ReasonWaking, v1alpha1.ReasonAtNextWake, v1alpha1.ReasonTaking, v1alpha1.ReasonStored, v1alpha1.ReasonPlaced, v1alpha1.ReasonAllowed:
		return ""
	case v1alpha1.ReasonStarting, v1alpha1.ReasonInstalling, v1alpha1.ReasonScaling, v1alpha1.ReasonPoweredOff,
		v1alpha1.ReasonDeleting, v1alpha1.ReasonDisabled, v1alpha1.ReasonExpired, v1alpha1.ReasonClusterDeleted,
		v1alpha1.ReasonMoving, v1alpha1.ReasonRestoring, v1alpha1.ReasonSnapshotNotReady, v1alpha1.ReasonRestoreSkipped:
		return corev1.EventTypeNormal
	}
	if condition.Status == metav1.ConditionTrue {
		return corev1.EventTypeNormal
	}
	return corev1.EventTypeWarning
}

// Announce writes an Event for each condition whose reason is new, and only one for those with the same message.
func Announce(ctx context.Context, workspace *kcpwatch.Workspace, about metav1.OwnerReference, before, after []metav1.Condition) {
	told := map[string]bool{}
	for _, condition := range after {
		if old := meta.FindStatusCondition(before, condition.Type); (old == nil || old.Reason != condition.Reason) && !told[condition.Message] {
			told[condition.Message] = true
			Event(ctx, workspace, about, condition)
		}
	}
}

// Event writes one for a condition. A failure is only logged, as the condition says the same.
func Event(ctx context.Context, workspace *kcpwatch.Workspace, about metav1.OwnerReference, condition metav1.Condition) {
	eventType := eventTypeOf(condition)
	if eventType == "" || !workspace.Accepts(kube.Events.Resource) {
		return
	}
	now := metav1.Now()
	_, err := kube.Events.In(workspace.Client, metav1.NamespaceDefault).Create(ctx, &corev1.Event{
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
