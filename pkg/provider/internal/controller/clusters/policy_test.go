package clusters

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func TestTheStrictestMaxTTLCounts(t *testing.T) {
	run(t, func(e *env) {
		e.startHost(options{})
		e.policy("all", v1alpha1.PolicySpec{Workspace: "root", MaxTTL: duration(2 * time.Hour)})
		e.policy("team", v1alpha1.PolicySpec{MaxTTL: duration(5 * time.Hour)})
		e.create("dev", v1alpha1.ClusterSpec{TTL: duration(3 * time.Hour)})
		e.expectReady("dev", v1alpha1.ReasonPolicyLimit, "Policy all", "maxTTL", "2h")
	})
}

func TestAClusterThatOutlivesMaxTTLIsSwitchedOffAndKept(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("older", v1alpha1.ClusterSpec{})
		e.policy("team", v1alpha1.PolicySpec{MaxTTL: duration(time.Minute)})
		e.create("dev", v1alpha1.ClusterSpec{TTL: duration(time.Minute)})
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.TTL = nil })
		e.expect("dev", v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonPolicyLimit, "switched off at that age")
		kcptest.Advance(time.Minute)
		e.expectReady("dev", v1alpha1.ReasonPolicyLimit, "switched off", "maxTTL")
		require.False(e, h.keepers.isRunning(e.id("dev")))
		e.expectReady("older", v1alpha1.ReasonServing)

		remove(e, kube.Policies.On(e.kcp.Export()), "team")
		e.expectReady("dev", v1alpha1.ReasonServing)
	})
}

func TestAClusterWakesOnlyWithinMaxAwakeClusters(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("first", v1alpha1.ClusterSpec{})
		e.create("second", v1alpha1.ClusterSpec{})
		h.sleep("second")
		e.policy("team", v1alpha1.PolicySpec{MaxAwakeClusters: new(int64(1))})
		require.True(e, h.record("second").Policy.LimitsAwake)
		require.EqualValues(e, 1, kcptest.Get(e, kube.Policies.On(e.kcp.Export()), "team").Status.Used.AwakeClusters)

		require.ErrorContains(e, h.MayWake(e.id("second")), "maxAwakeClusters, set by the operator")
		e.settle()
		e.expect("second", v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonPolicyLimit, "maxAwakeClusters")
		e.expectReady("second", v1alpha1.ReasonAsleep, "only when a Policy has room")

		h.sleep("first")
		e.expect("second", v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonAllowed)
		require.NoError(e, h.MayWake(e.id("second")))
		require.Error(e, h.MayWake(e.id("first")), "the second has the room, though it has not reported yet")
	})
}
