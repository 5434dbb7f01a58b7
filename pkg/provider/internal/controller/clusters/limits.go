package clusters

import (
	"cmp"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/rollout"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
)

func setPolicyCondition(s *scope.Scope, keeper keeperlink.Status, wakeRefusal error) {
	if !s.Limits.HasPolicies() {
		s.RemoveCondition(v1alpha1.ConditionWithinPolicy)
		return
	}
	if s.Limits.Unverified != nil {
		s.RequeueAfter(time.Minute)
	}
	state := conditions.New(v1alpha1.ReasonAllowed, "the cluster is within each Policy that covers it: %s", s.Limits)
	if refusal := cmp.Or(s.Limits.Unverified, wakeRefusal, checkTTLPolicy(s), rollout.CheckPolicy(s)); refusal != nil {
		state = conditions.New(v1alpha1.ReasonPolicyLimit, "%v", refusal)
	}
	if _, datastore := s.Limits.Cluster(); keeper.OverQuota && !datastore.IsDefault() {
		state = conditions.New(v1alpha1.ReasonPolicyLimit,
			"the cluster's datastore is full, as %s: delete objects to make room", s.Record.Policy.SizeLimit)
	}
	s.SetCondition(v1alpha1.ConditionWithinPolicy, state)
}

// setUsage sets status.usage and the NearLimit condition.
func setUsage(s *scope.Scope, keeper keeperlink.Status) {
	limit := s.Record.Policy
	usage := v1alpha1.ClusterUsage{
		DatastoreMB:    policies.Megabytes(keeper.DatastoreBytes),
		MaxDatastoreMB: int64(limit.MaxDatastoreMB),
		MaxMemoryMB:    int64(s.Record.Capacity.MemoryMB),
	}
	s.Status.Usage = usage

	state := conditions.New(v1alpha1.NearLimitReason(keeper.DatastoreBytes, limit.MaxDatastoreBytes()),
		"the cluster's objects take %d MB, and %s", usage.DatastoreMB, limit.SizeLimit)
	if keeper.OverQuota {
		state.Reason = v1alpha1.ReasonLimitReached
	}
	switch state.Reason {
	case v1alpha1.ReasonBelowLimits:
		state = conditions.New(state.Reason,
			"the cluster's objects take less than %d%% of the limit of %d MB",
			v1alpha1.NearLimitPercent, usage.MaxDatastoreMB)
	case v1alpha1.ReasonLimitReached:
		state.Message += ": delete objects to make room"
	}
	s.SetCondition(v1alpha1.ConditionNearLimit, state)
}
