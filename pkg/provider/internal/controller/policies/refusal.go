package policies

import (
	"fmt"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// refuse returns the refusal of one more unit while used units are in use.
func (l Limit) refuse(used int64) error {
	verb := "are"
	if used == 1 {
		verb = "is"
	}
	message := fmt.Sprintf("%s, and %d %s in use", l, used, verb)
	// An operator may set a count to make work queue, so clients wait at PolicyLimit. At LimitReached they give up.
	if l.IsDefault() || l.Name == v1alpha1.LimitDiskMB {
		if l.Max > 0 {
			message += ": " + howToMakeRoom[l.Name]
		}
		return reconcile.Stalled(v1alpha1.ReasonLimitReached, "%s", message)
	}
	return Refusal("%s", message)
}

var howToMakeRoom = map[v1alpha1.LimitName]string{
	v1alpha1.LimitClusters:    "delete a cluster to make room",
	v1alpha1.LimitSnapshots:   "delete a Snapshot to make room",
	v1alpha1.LimitCredentials: "delete a Credential or a JoinToken to make room",
	v1alpha1.LimitDiskMB: fmt.Sprintf("each cluster and Snapshot counts at least %d MB; ", minDiskMB) +
		"to make room, delete Snapshots, or run kubectl slipway delete --purge NAME " +
		"(see kubectl slipway list --deleted)",
}

// Refusal returns an error with the reason PolicyLimit. Whatever is refused is requeued when the Policies change.
func Refusal(format string, args ...any) error {
	return reconcile.Stalled(v1alpha1.ReasonPolicyLimit, format, args...)
}

// IsRefusal reports whether an error says that a limit blocks something.
func IsRefusal(err error) bool {
	reason := reconcile.StateOf(err).Reason
	return reason == v1alpha1.ReasonPolicyLimit || reason == v1alpha1.ReasonLimitReached
}

// WithOutcome adds to an error with the reason PolicyLimit what becomes of the blocked object. It returns any other
// error unchanged.
func WithOutcome(err error, outcome string) error {
	if refusal := reconcile.StateOf(err); refusal.Reason == v1alpha1.ReasonPolicyLimit {
		return Refusal("%s; %s", refusal.Message, outcome)
	}
	return err
}
