package clusters

import (
	"testing"
	"time"

	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func TestTheReadyConditionFollowsTheKeeper(t *testing.T) {
	type status = keeperlink.Status
	served := state.Served{Version: stable}
	for name, test := range map[string]struct {
		keeper          status
		phase           v1alpha1.ClusterPhase
		reason, message string
	}{
		"serving": {
			status{State: keeperlink.Ready, Served: served}, v1alpha1.ClusterReady, v1alpha1.ReasonServing, "",
		},
		"asleep": {
			status{State: keeperlink.Asleep, Served: served}, v1alpha1.ClusterReady, v1alpha1.ReasonAsleep, "",
		},
		"its first start": {
			status{State: keeperlink.Starting}, v1alpha1.ClusterProvisioning, v1alpha1.ReasonStarting, "",
		},
		"a restart": {
			status{State: keeperlink.Starting, Served: served},
			v1alpha1.ClusterUnavailable, v1alpha1.ReasonStarting, "",
		},
		"refused by a Policy": {
			status{State: keeperlink.PolicyLimit, Served: served, Message: "maxAwakeClusters"},
			v1alpha1.ClusterUnavailable, v1alpha1.ReasonPolicyLimit, "^maxAwakeClusters",
		},
		"crashing": {
			status{State: keeperlink.Failed, Served: served, Message: "k3s ended"},
			v1alpha1.ClusterUnavailable, v1alpha1.ReasonControlPlaneFailed,
			"^k3s ended.*kubectl slipway logs dev.*kubectl slipway restore dev",
		},
		"crashing with earlier settings": {
			status{State: keeperlink.Failed, Served: served, Revision: "earlier"},
			v1alpha1.ClusterUnavailable, v1alpha1.ReasonStarting, "",
		},
		"asleep, with its keys lost": {
			status{State: keeperlink.Asleep, Served: served,
				Fault: keeperlink.Fault{State: keeperlink.DataMissing, Message: "keys"}},
			v1alpha1.ClusterUnavailable, v1alpha1.ReasonDataMissing, "^keys$",
		},
		"asleep, with its k3s lost": {
			status{State: keeperlink.Asleep, Served: served, Fault: keeperlink.Fault{State: keeperlink.Failed}},
			v1alpha1.ClusterUnavailable, v1alpha1.ReasonHostError, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := &scope.Scope{Cluster: &v1alpha1.Cluster{ObjectMeta: named("dev")}, Record: &state.Cluster{}}
			s.Status.Phase = v1alpha1.ClusterReady
			phase, ready := readyCondition(s, test.keeper, nil)
			require.Equal(t, test.phase, phase)
			require.Equal(t, test.reason, ready.Reason)
			require.Regexp(t, test.message, ready.Message)
		})
	}
}

func TestTheMountedConditionFollowsTheChildWorkspace(t *testing.T) {
	run(t, func(e *env) {
		e.startHost(options{})
		children := kcpwatch.Children.On(e.workspace)
		create(e, children, &kcpwatch.Child{ObjectMeta: named("dev")})
		e.create("dev", v1alpha1.ClusterSpec{})
		e.expect("dev", v1alpha1.ConditionMounted, v1alpha1.ReasonWorkspaceConflict)

		remove(e, children, "dev")
		e.expect("dev", v1alpha1.ConditionMounted, v1alpha1.ReasonMounting)
		kcptest.Edit(e, children, "dev", func(child *kcpwatch.Child) {
			child.Spec.URL, child.Status.Phase = e.get("dev").Status.URL, corev1alpha1.LogicalClusterPhaseReady
		})
		e.settle()
		e.expect("dev", v1alpha1.ConditionMounted, v1alpha1.ReasonMounted)

		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Mount = new(false) })
		require.Nil(e, kcptest.Get(e, children, "dev"))
	})
}

func TestARepeatedEventRaisesItsCount(t *testing.T) {
	run(t, func(e *env) {
		e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})
		for _, power := range []v1alpha1.Power{v1alpha1.PowerOff, v1alpha1.PowerOn, v1alpha1.PowerOff} {
			e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Power = power })
		}
		require.EqualValues(e, 2, e.event(v1alpha1.ReasonPoweredOff).Count)
	})
}

func TestOnlyWorkersThatAllHangAreReported(t *testing.T) {
	m, longAgo := newMetrics(), time.Now().Add(-2*stallTimeout)
	for range workers - 1 {
		m.workerBusy()
	}
	m.lastProgress = longAgo
	require.NoError(t, m.checkWorkers())
	m.workerBusy()
	require.NoError(t, m.checkWorkers())
	m.lastProgress = longAgo
	require.ErrorContains(t, m.checkWorkers(), "restart the provider")
}
