package objects

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// UpdateStatus writes next, a copy of obj with another status, unless the two are equal. It returns the object as it is
// afterwards, which is obj after a failure.
func UpdateStatus[T any](ctx context.Context, client kube.Client[T], obj, next *T) (*T, error) {
	if equality.Semantic.DeepEqual(obj, next) {
		return obj, nil
	}
	written, err := client.Update(ctx, next, "status")
	if apierrors.IsNotFound(err) {
		return obj, errGone
	}
	if err != nil {
		return obj, fmt.Errorf("write the %s's status: %w", client.Kind(), err)
	}
	return written, nil
}

// RecordConditionEvents writes an Event for each condition whose reason has changed. Conditions with the same message
// share one.
func RecordConditionEvents(
	ctx context.Context, workspace *kcpwatch.Workspace, about metav1.OwnerReference, before, after []metav1.Condition,
) {
	seen := map[string]bool{}
	for _, condition := range after {
		old := meta.FindStatusCondition(before, condition.Type)
		if (old != nil && old.Reason == condition.Reason) || seen[condition.Message] {
			continue
		}
		if condition.Type == v1alpha1.ConditionStalled || condition.Type == v1alpha1.ConditionReconciling {
			continue // they repeat another condition, which may come later in the list
		}
		seen[condition.Message] = true
		if eventType := eventTypeOf(condition); eventType != "" {
			workspace.RecordEvent(ctx, about, eventType, condition.Reason, condition.Message)
		}
	}
}

// eventTypeOf returns "" for a condition that needs no Event, because it is routine or repeats another.
func eventTypeOf(condition metav1.Condition) string {
	isTrue := condition.Status == metav1.ConditionTrue
	changesOnEveryWake := condition.Type == v1alpha1.ConditionSecretsReady ||
		condition.Type == v1alpha1.ConditionAddonsReady
	if changesOnEveryWake && (isTrue || condition.Reason == v1alpha1.ReasonStarting) {
		return ""
	}
	switch condition.Reason {
	case v1alpha1.ReasonWaitingForCluster, v1alpha1.ReasonUpdating, v1alpha1.ReasonCurrent, v1alpha1.ReasonMounting,
		v1alpha1.ReasonWaking, v1alpha1.ReasonAtNextWake, v1alpha1.ReasonTaking, v1alpha1.ReasonStored,
		v1alpha1.ReasonPlaced, v1alpha1.ReasonAllowed, v1alpha1.ReasonBelowLimits:
		return ""
	case v1alpha1.ReasonAlmostFull, v1alpha1.ReasonLimitReached:
		return corev1.EventTypeWarning
	case v1alpha1.ReasonStarting, v1alpha1.ReasonInstalling, v1alpha1.ReasonScaling, v1alpha1.ReasonPoweredOff,
		v1alpha1.ReasonDeleting, v1alpha1.ReasonDisabled, v1alpha1.ReasonExpired, v1alpha1.ReasonClusterDeleted,
		v1alpha1.ReasonMoving, v1alpha1.ReasonRestoring, v1alpha1.ReasonSnapshotNotReady, v1alpha1.ReasonRestoreSkipped,
		v1alpha1.ReasonInstallingContent:
		return corev1.EventTypeNormal
	}
	if isTrue {
		return corev1.EventTypeNormal
	}
	return corev1.EventTypeWarning
}
