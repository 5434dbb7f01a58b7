package quotas

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
)

// states lists the reasons of the NearLimit condition, from best to worst.
var states = []string{v1alpha1.ReasonBelowLimits, v1alpha1.ReasonAlmostFull, v1alpha1.ReasonLimitReached}

// worse returns a, unless b is a worse state.
func isWorse(reason, than string) bool {
	return slices.Index(states, reason) > slices.Index(states, than)
}

// warningFor returns the state of one limit, with a message that names the limit, the usage and who can raise it.
func warningFor(limit v1alpha1.QuotaLimit) conditions.State {
	usage := fmt.Sprintf("%d of %d in use", ptr.Deref(limit.Used, 0)+limit.UsedByOthers, limit.Max)
	switch {
	case limit.UsedByOthers > 0:
		usage += " in " + limit.SharedBy
	case limit.Name == v1alpha1.LimitDatastoreMB:
		usage += " in the largest cluster"
	}
	return conditions.New(cmp.Or(limit.State, v1alpha1.ReasonBelowLimits),
		"%s: %s, and %s can raise it", limit.Name, usage, limit.SetBy)
}

// setNearLimit sets a WorkspaceQuota's condition from its limits.
func setNearLimit(quota *v1alpha1.WorkspaceQuota) {
	state := conditions.New(v1alpha1.ReasonBelowLimits,
		"the workspace uses less than %d%% of each limit", v1alpha1.NearLimitPercent)
	var messages []string
	for _, limit := range quota.Status.Limits {
		warning := warningFor(limit)
		if warning.Reason == v1alpha1.ReasonBelowLimits {
			continue
		}
		messages = append(messages, warning.Message)
		state.Message = strings.Join(messages, "; ")
		if isWorse(warning.Reason, state.Reason) {
			state.Reason = warning.Reason
		}
	}
	conditions.Set(&quota.Status.Conditions, quota, v1alpha1.ConditionNearLimit, state,
		v1alpha1.ReasonAlmostFull, v1alpha1.ReasonLimitReached)
}

// newWarnings returns a warning for each limit that has just come near, or has just been reached. The condition would
// not do for Events, because its reason stays the same when a second limit comes near.
func newWarnings(before, after []v1alpha1.QuotaLimit) (warnings []conditions.State) {
	for _, limit := range after {
		was, now := warningFor(findSame(before, limit)).Reason, warningFor(limit)
		// A cluster records its own Events about its datastore.
		if isWorse(now.Reason, was) && limit.Name != v1alpha1.LimitDatastoreMB {
			warnings = append(warnings, now)
		}
	}
	return warnings
}

// findSame returns the entry for the same limit from the same Policy, or the zero value.
func findSame(limits []v1alpha1.QuotaLimit, wanted v1alpha1.QuotaLimit) v1alpha1.QuotaLimit {
	for _, limit := range limits {
		if limit.Name == wanted.Name && limit.Policy == wanted.Policy {
			return limit
		}
	}
	return v1alpha1.QuotaLimit{}
}
