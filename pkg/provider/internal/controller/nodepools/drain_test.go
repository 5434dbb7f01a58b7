package nodepools

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func TestADrainIsCancelledForWhatCameMeanwhile(t *testing.T) {
	type testCase struct {
		startDrain func(*env)
		arrive     func(c *fakeCluster, node string)
	}
	runTable(t, map[string]testCase{
		"a job, on an unneeded node": {
			startDrain: func(e *env) { e.resize(0, 1) },
			arrive:     func(c *fakeCluster, node string) { c.addPod("Job", "job", "1m", node) },
		},
		"a volume that is being provisioned, on an outdated node": {
			startDrain: func(e *env) {
				e.view.Keeper.Served.Version = "next"
				e.controller.Observe(clusterKey, e.view)
			},
			arrive: func(c *fakeCluster, node string) {
				c.put("persistentvolumeclaims", &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
					Name: "data", Annotations: map[string]string{volume.AnnSelectedNode: node},
				}})
			},
		},
	}, func(e *env, c testCase) {
		name := e.createNode()
		c.startDrain(e)
		require.Equal(e, name, e.awaitPhase(v1alpha1.ClaimDraining))
		require.Equal(e, []string{cordon}, e.cluster.takeWrites())

		e.cluster.refuse("PATCH nodes", http.StatusForbidden)
		c.arrive(e.cluster, name)
		kcptest.Advance(3 * time.Second)
		require.Equal(e, []string{uncordon}, e.cluster.takeWrites())
		e.requireClaim(name, v1alpha1.ClaimDraining, "")

		e.cluster.refuse("PATCH nodes", 0)
		kcptest.Advance(10 * time.Second)
		e.requireClaim(name, v1alpha1.ClaimReady, "")
		require.False(e, e.cluster.node(name).Spec.Unschedulable)
	})
}

func TestABlockedDrainHasNoTimeLimitUntilAUserDeletesTheClaim(t *testing.T) {
	run(t, func(e *env) {
		old := e.createNodes(3, 3)
		e.cluster.addPod("ReplicaSet", "web", "1", old[0])
		e.cluster.refuse("POST eviction", http.StatusTooManyRequests)
		e.resize(0, 3)
		e.upgrade()
		kcptest.Advance(5 * time.Second)
		e.requireClaim(old[0], v1alpha1.ClaimDraining, "a disruption budget keeps the pod default/web")
		require.Equal(e, []string{cordon, "evict web"}, e.cluster.takeWrites())

		e.cluster.addPod("ReplicaSet", "web", "1", old[0], terminating)
		kcptest.Advance(pastDrainTimeout)
		e.requireClaim(old[0], v1alpha1.ClaimDraining, "")
		require.Equal(e, old[:2], e.driver.names(), "only the node that will take the pod stays too")

		deleteObject(e, e.claims, old[0])
		kcptest.Advance(9 * time.Minute)
		e.requireClaim(old[0], v1alpha1.ClaimDraining, "its NodeClaim has been deleted")
		kcptest.Advance(time.Minute)
		e.requireDestroyed(old[0])
	})
}

func TestTheDrainOfAnUnneededNodeIsGivenUp(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		e.cluster.addPod("ReplicaSet", "web", "1", name, terminating)
		e.resize(0, 1)
		kcptest.Advance(pastDrainTimeout)
		e.requireClaim(name, v1alpha1.ClaimReady, "")
		require.Equal(e, []string{cordon, uncordon}, e.cluster.takeWrites())
	})
}

func TestADrainWaitsOnlyForTheTenantsPods(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		e.cluster.addPod("DaemonSet", "agent", "1m", name)
		e.cluster.addAddon("1m", name, false)
		e.cluster.refuse("POST eviction", http.StatusTooManyRequests)
		deleteObject(e, e.claims, name)
		e.requireDestroyed(name)
		require.Equal(e, []string{cordon, "evict dns"}, e.cluster.takeWrites())
		require.Empty(e, e.cluster.names("pods"), "they are deleted with their Node")
	})
}

func TestANodeThatIsNotReadyIsNotDrained(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		e.cluster.addPod("ReplicaSet", "web", "1", name, terminating)
		deleteObject(e, e.claims, name)
		e.cluster.setNotReady(name)
		e.requireDestroyed(name)
	})
}
