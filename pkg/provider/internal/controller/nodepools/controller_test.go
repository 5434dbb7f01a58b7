package nodepools

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func TestWhenAClusterIsKeptAwake(t *testing.T) {
	run(t, func(e *env) {
		e.setKeeperState(keeperlink.Asleep)
		e.createPool("work", 0, 1)
		e.requirePool("work", v1alpha1.ReasonWaitingForCluster, "to take nodes")
		require.EqualValues(e, 1, e.cluster.keepAwakes.Load(), "pods may be waiting for a new pool")

		e.setKeeperState(keeperlink.Ready)
		e.requirePool("work", v1alpha1.ReasonScaled, "")
		require.EqualValues(e, podsRevision, e.cluster.scaledRevision.Load())
		require.Zero(e, e.cluster.keepAwakes.Load())

		e.setKeeperState(keeperlink.Asleep)
		e.restart()
		e.requirePool("work", v1alpha1.ReasonScaled, "")
		require.Zero(e, e.cluster.keepAwakes.Load(), "a restart of the provider wakes nothing")

		e.cluster.addPod("Job", "job", "1", "")
		e.setKeeperState(keeperlink.Ready)
		require.EqualValues(e, 1, e.cluster.keepAwakes.Load(), "it has a machine")

		e.powerOff()
		e.requirePool("work", v1alpha1.ReasonWaitingForCluster, "switched off")
		require.Zero(e, e.cluster.keepAwakes.Load())
	})
}

var listedResources = []string{
	"nodes", "pods", "persistentvolumeclaims", "persistentvolumes", "storageclasses", "daemonsets",
	"poddisruptionbudgets", "deployments", "statefulsets",
}

// whileListFails calls check for each resource, while only that one cannot be listed.
func whileListFails(e *env, check func()) {
	for _, resource := range listedResources {
		e.cluster.refuse("GET "+resource, http.StatusServiceUnavailable)
		e.observe(func(*View) {})
		require.Zero(e, e.cluster.scaledRevision.Load(), "the pods count as seen before the scaler has acted on them")
		check()
		e.cluster.refuse("GET "+resource, 0)
		e.observe(func(*View) {})
	}
}

func TestAFailedListIsNeverAnEmptyCluster(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		whileListFails(e, func() {
			e.requirePool("work", v1alpha1.ReasonWaitingForCluster, ": refused")
			e.requireClaim(name, v1alpha1.ClaimReady, "")
		})
	})
}

// A pool that is not Ready would have its cluster woken.
func TestAListThatSleepCutsShortLeavesAPoolReady(t *testing.T) {
	run(t, func(e *env) {
		e.createPool("work", 0, 1)
		e.cluster.asleep.Store(true) // the keeper's status still says Ready for some seconds
		whileListFails(e, func() { e.requirePool("work", v1alpha1.ReasonScaled, "") })
	})
}

func TestAnotherHostTakesOverTheMachinesOfALostOne(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		e := newEnv(t)
		e.start(kcptest.HostOptions{Name: "a", MultiHost: true})
		name, stopA := e.createNode(), e.stop

		e.start(kcptest.HostOptions{Name: "b", MultiHost: true})
		kcptest.Advance(5 * time.Second)
		require.Equal(e, name, e.controller.RemainingMachine(kcptest.Get(e, e.clusters, clusterKey.Name)).Name)
		require.Equal(e, []string{name}, e.driver.names())

		stopA()
		deleteObject(e, e.pools, "work")
		kcptest.Advance(time.Minute)
		e.requireDestroyed(name) // the driver destroys a machine only for the owner that created it
		require.Nil(e, kcptest.Get(e, e.pools, "work"))
	})
}
