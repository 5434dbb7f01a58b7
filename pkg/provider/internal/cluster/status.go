package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/kube"
)

func (p *pass) setCondition(kind string, holds bool, reason, message string) {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&p.status.Conditions, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: message, ObservedGeneration: p.object.Generation,
	})
}

func dataMissing(what string) string {
	return what + ", and it is never started empty: ask the operator to put the data back, or delete the Cluster"
}

// hostError tells the tenant what failed, without the host's paths, and returns err for the log.
func (p *pass) hostError(action string, err error) error {
	message := "the host could not " + action
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		message += " (" + errno.Error() + ")"
	}
	if p.status.Phase == "" {
		p.status.Phase = v1alpha1.ClusterPending
	} else if p.status.Phase == v1alpha1.ClusterReady {
		p.status.Phase = v1alpha1.ClusterUnavailable
	}
	p.setCondition(v1alpha1.ConditionReady, false, v1alpha1.ReasonHostError, message+": ask its operator to read the provider's log")
	return fmt.Errorf("%s: %w", action, err)
}

// describe fills in the status of a cluster that exists on this host.
func (p *pass) describe(keeper keeperlink.Status) {
	wanted := p.record.Release.Version
	p.status.ID = string(p.record.ID)
	p.status.Endpoint = p.config.Endpoint
	p.status.TLSServerName = serverName(p.record.ID)
	p.status.Version = keeper.Served

	p.status.Phase = v1alpha1.ClusterUnavailable
	if keeper.Served == "" {
		p.status.Phase = v1alpha1.ClusterProvisioning
	}
	switch {
	case keeper.State == keeperlink.Ready && keeper.Version == wanted:
		p.status.Phase = v1alpha1.ClusterReady
		p.setCondition(v1alpha1.ConditionReady, true, v1alpha1.ReasonServing, "the API answers and the controllers run")
	case keeper.State == keeperlink.DataMissing:
		p.status.Phase = v1alpha1.ClusterUnavailable
		p.setCondition(v1alpha1.ConditionReady, false, v1alpha1.ReasonDataMissing, dataMissing(keeper.Message))
	case keeper.State == keeperlink.Failed:
		p.setCondition(v1alpha1.ConditionReady, false, v1alpha1.ReasonControlPlaneFailed, keeper.Message+"; it is being started again")
	default:
		p.setCondition(v1alpha1.ConditionReady, false, v1alpha1.ReasonStarting, "starting k3s "+wanted)
	}
}

// describeVersion sets UpToDate, given why the spec's version was refused, if it was.
func (p *pass) describeVersion(refused *refusal) {
	switch {
	case refused != nil:
		p.setCondition(v1alpha1.ConditionUpToDate, false, refused.reason, refused.message)
	case p.status.Version == p.record.Release.Version:
		p.setCondition(v1alpha1.ConditionUpToDate, true, v1alpha1.ReasonCurrent, "the cluster runs "+p.status.Version)
	default:
		p.setCondition(v1alpha1.ConditionUpToDate, false, v1alpha1.ReasonUpdating, p.record.Release.Version+" has not served yet")
	}
}

// writeStatus writes the status if it has changed, and then an Event for each new reason in it.
func (p *pass) writeStatus(ctx context.Context) error {
	p.status.ObservedGeneration = p.object.Generation
	before := p.object.Status
	if equality.Semantic.DeepEqual(before, p.status) {
		return nil
	}
	next := p.object.DeepCopy()
	next.Status = p.status
	written, err := kube.Clusters.On(p.workspace.Client).Update(ctx, next, "status")
	if err != nil {
		return fmt.Errorf("write the status: %w", err)
	}
	p.object = written
	told := map[string]bool{}
	for _, condition := range p.status.Conditions {
		old := meta.FindStatusCondition(before.Conditions, condition.Type)
		if eventType := eventTypeOf(condition); eventType != "" && (old == nil || old.Reason != condition.Reason) && !told[condition.Reason] {
			told[condition.Reason] = true
			p.event(ctx, eventType, condition.Reason, condition.Message)
		}
	}
	return nil
}

// eventTypeOf returns "" for a reason that only echoes another condition.
func eventTypeOf(condition metav1.Condition) string {
	switch condition.Reason {
	case v1alpha1.ReasonWaitingForCluster, v1alpha1.ReasonUpdating, v1alpha1.ReasonCurrent:
		return ""
	case v1alpha1.ReasonStarting, v1alpha1.ReasonDeleting, v1alpha1.ReasonDisabled:
		return corev1.EventTypeNormal
	}
	if condition.Status == metav1.ConditionTrue {
		return corev1.EventTypeNormal
	}
	return corev1.EventTypeWarning
}

// event is best effort: the condition says the same.
func (p *pass) event(ctx context.Context, eventType, reason, message string) {
	if !p.workspace.Accepts(kube.Events.Resource) {
		return
	}
	now, owner := metav1.Now(), p.ownerReference()
	_, err := kube.Events.In(p.workspace.Client, metav1.NamespaceDefault).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", p.object.Name, now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID},
		Type:           eventType, Reason: reason, Message: message,
		Source:         corev1.EventSource{Component: kube.FieldManager},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	if err != nil {
		slog.Debug("write an event", "cluster", p.object.Name, "error", err)
	}
}
