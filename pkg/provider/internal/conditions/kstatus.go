package conditions

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

// stalledReasons last until someone changes something. Any other reason of a False condition means that Slipway is
// still working, or retrying, unless it is one of settledReasons.
var stalledReasons = []string{
	v1alpha1.ReasonClaimNotAccepted,
	v1alpha1.ReasonClusterDeleted,
	v1alpha1.ReasonDataMissing,
	v1alpha1.ReasonExpired,
	v1alpha1.ReasonInstallFailed,
	v1alpha1.ReasonInvalidParameter,
	v1alpha1.ReasonInvalidRequest,
	v1alpha1.ReasonInvalidSchedule,
	v1alpha1.ReasonInvalidSpec,
	v1alpha1.ReasonInvalidTemplate,
	v1alpha1.ReasonLimitReached,
	v1alpha1.ReasonNameTaken,
	v1alpha1.ReasonNamespaceMissing,
	v1alpha1.ReasonNetworkingMismatch,
	v1alpha1.ReasonNoHost,
	v1alpha1.ReasonNoNodeRoute,
	v1alpha1.ReasonNotInstalled,
	v1alpha1.ReasonNotOwner,
	v1alpha1.ReasonNotTaken,
	v1alpha1.ReasonPolicyLimit,
	v1alpha1.ReasonRestoreFailed,
	v1alpha1.ReasonRollFailed,
	v1alpha1.ReasonSecretConflict,
	v1alpha1.ReasonSnapshotDamaged,
	v1alpha1.ReasonTemplateNotFound,
	v1alpha1.ReasonTemplateRequired,
	v1alpha1.ReasonUnknownChannel,
	v1alpha1.ReasonUnknownClass,
	v1alpha1.ReasonUnknownVersion,
	v1alpha1.ReasonVersionRefused,
	v1alpha1.ReasonWaitingForVolumes,
	v1alpha1.ReasonWrongKey,
}

// settledReasons make a condition False although the object is as its spec asks.
var settledReasons = []string{
	v1alpha1.ReasonAtNextWake, v1alpha1.ReasonDisabled, v1alpha1.ReasonPoweredOff, v1alpha1.ReasonRestoreSkipped,
}

// SetReady is Set and then Summarize, for an object whose only other condition is Ready.
func SetReady(conditions *[]metav1.Condition, obj metav1.Object, state State, trueFor ...string) {
	Set(conditions, obj, v1alpha1.ConditionReady, state, trueFor...)
	Summarize(conditions, obj, []string{v1alpha1.ConditionReady})
}

// Summarize sets ConditionStalled or ConditionReconciling, or neither, from the conditions of the given types. The
// first that is stalled, or else the first that is in progress, gives the reason and the message. alsoStalled lists
// further reasons that count as stalled.
func Summarize(conditions *[]metav1.Condition, obj metav1.Object, types []string, alsoStalled ...string) {
	var stalled, reconciling State
	for _, conditionType := range slices.Backward(types) {
		condition := meta.FindStatusCondition(*conditions, conditionType)
		switch {
		case condition == nil || condition.Status == metav1.ConditionTrue:
		case slices.Contains(stalledReasons, condition.Reason) || slices.Contains(alsoStalled, condition.Reason):
			stalled = State{condition.Reason, condition.Message}
		case !slices.Contains(settledReasons, condition.Reason):
			reconciling = State{condition.Reason, condition.Message}
		}
	}
	if stalled.Reason != "" {
		reconciling = State{} // kstatus reports whichever comes first in the list
	}
	setWhileTrue(conditions, obj, v1alpha1.ConditionStalled, stalled)
	setWhileTrue(conditions, obj, v1alpha1.ConditionReconciling, reconciling)
}

// setWhileTrue sets a condition to True, or removes it for the zero State.
func setWhileTrue(conditions *[]metav1.Condition, obj metav1.Object, conditionType string, state State) {
	if state.Reason == "" {
		meta.RemoveStatusCondition(conditions, conditionType)
	}
	Set(conditions, obj, conditionType, state, state.Reason)
}
