package nodepools

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func TestWhichNodesAreUnneeded(t *testing.T) {
	type testCase struct {
		minimum int32
		arrange func(c *fakeCluster, one, two string)
		removed int
	}
	runTable(t, map[string]testCase{
		"all that have only add-ons": {
			arrange: func(c *fakeCluster, one, _ string) { c.addAddon("1", one, false) }, removed: 2,
		},
		"none below min": {
			minimum: 1, arrange: func(*fakeCluster, string, string) {}, removed: 1,
		},
		"not one with a volume": {
			arrange: func(c *fakeCluster, one, _ string) { c.addDisk(one) }, removed: 1,
		},
		"not one that a pending pod needs": {
			arrange: func(c *fakeCluster, _, _ string) { c.addPod("Job", "job", "1", "") }, removed: 1,
		},
		"one of two that could swap their pods": {
			arrange: func(c *fakeCluster, one, two string) {
				c.addPod("ReplicaSet", "a", "300m", one)
				c.addPod("ReplicaSet", "b", "300m", two)
			},
			removed: 1,
		},
		"not one whose add-on fits nowhere else": {
			arrange: func(c *fakeCluster, one, two string) {
				c.addAddon("100m", one, false)
				c.addPod("ReplicaSet", "b", "1", two)
			},
		},
		"none with a job or a bare pod": {
			arrange: func(c *fakeCluster, one, two string) {
				c.addPod("Job", "a", "1m", one)
				c.addPod("", "b", "1m", two)
			},
		},
		"none that a disruption budget protects": {
			arrange: func(c *fakeCluster, one, two string) {
				c.addPod("ReplicaSet", "a", "1m", one)
				c.addPod("ReplicaSet", "b", "1m", two)
				c.put("poddisruptionbudgets", &policyv1.PodDisruptionBudget{
					ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "all"},
					Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
				})
			},
		},
	}, func(e *env, c testCase) {
		nodes := e.createNodes(2, 3)
		c.arrange(e.cluster, nodes[0], nodes[1])
		e.resize(c.minimum, 3)
		kcptest.Advance(58 * time.Second)
		require.Len(e, e.inPhase(v1alpha1.ClaimReady), 2, "scaleDownAfter has not passed")

		kcptest.Advance(5 * time.Second)
		require.Len(e, e.inPhase(v1alpha1.ClaimReady), 2-c.removed)
		require.Len(e, e.driver.names(), 2-c.removed)
		require.Equal(e, e.driver.names(), e.cluster.names("nodes"))
	})
}

func TestALoweredMaxRemovesTheNewestMachineWhateverItRuns(t *testing.T) {
	run(t, func(e *env) {
		oldest := e.createNode()
		e.resize(2, 2)
		for _, name := range e.driver.names() {
			e.cluster.addPod("Job", "on-"+name, "1", name)
		}
		e.resize(0, 1)
		newest := e.awaitPhase(v1alpha1.ClaimDraining)
		e.requireClaim(newest, v1alpha1.ClaimDraining, "more than spec.max")
		e.requireDestroyed(newest)
		require.Equal(e, []string{oldest}, e.driver.names())
		require.Equal(e, []string{cordon, "evict on-" + newest}, e.cluster.takeWrites())
	})
}

func TestOutdatedNodesAreReplacedOneAtATime(t *testing.T) {
	run(t, func(e *env) {
		old := e.createNodes(2, 2)
		e.cluster.addPod("Job", "job", "1m", old[0])
		e.cluster.addPod("", "bare", "1m", old[1])
		e.driver.noJoin.Store(true)
		e.upgrade()
		require.Equal(e, old, e.driver.names())
		e.requireClaim(old[1], v1alpha1.ClaimReady, "out of date: it is replaced once the pod default/bare")
		e.requirePool("work", v1alpha1.ReasonScaled, "a pod keeps one out of date")

		e.cluster.remove("pods", "job")
		e.cluster.remove("pods", "bare")
		for _, name := range old {
			kcptest.Advance(5 * time.Second)
			require.Len(e, e.driver.names(), 3)
			require.Empty(e, e.inPhase(v1alpha1.ClaimDraining), "its replacement has not joined")

			e.cluster.join(e.awaitPhase(v1alpha1.ClaimJoining), 1000)
			e.settle()
			require.Equal(e, []string{name}, e.inPhase(v1alpha1.ClaimDraining))
			require.Len(e, e.driver.names(), 3)
			e.requireDestroyed(name)
		}
		require.Len(e, e.driver.names(), 2)
	})
}

func TestAnOutdatedNodeGoesFirstIfItsClassIsFull(t *testing.T) {
	run(t, func(e *env) {
		old := e.createNodes(5, 5)
		e.upgrade()
		require.Equal(e, old[:1], e.inPhase(v1alpha1.ClaimDraining))
		kcptest.Advance(30 * time.Second)
		require.Len(e, e.inPhase(v1alpha1.ClaimReady), 5)
		for _, name := range old {
			require.NotContains(e, e.driver.names(), name)
		}
	})
}

func TestAnOutdatedMachineGoesBeforeItJoins(t *testing.T) {
	run(t, func(e *env) {
		e.driver.noJoin.Store(true)
		e.createPool("work", 1, 1)
		name := e.awaitPhase(v1alpha1.ClaimJoining)
		e.upgrade()
		e.requireDestroyed(name)
	})
}
