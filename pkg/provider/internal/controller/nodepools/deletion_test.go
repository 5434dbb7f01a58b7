package nodepools

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

// deletions are the ways in which a user deletes one machine, by the kind that is deleted.
var deletions = map[string]func(e *env, machine string){
	"nodeclaim": func(e *env, machine string) { deleteObject(e, e.claims, machine) },
	"nodepool":  func(e *env, _ string) { deleteObject(e, e.pools, "work") },
}

func TestADeletedClaimIsDrainedAndReplaced(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		e.cluster.addPod("Job", "job", "1", name)
		deleteObject(e, e.claims, name)
		require.Len(e, e.driver.names(), 2, "the replacement does not wait for the drain")
		e.requireDestroyed(name)
		require.Equal(e, []string{cordon, "evict job"}, e.cluster.takeWrites())
		require.Len(e, e.inPhase(v1alpha1.ClaimReady), 1)
	})
}

func TestADeletedPoolGoesAfterItsMachines(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		deleteObject(e, e.pools, "work")
		e.requirePool("work", v1alpha1.ReasonDeleting, "")
		require.Zero(e, e.emptied.Load())
		e.requireDestroyed(name)
		require.Nil(e, kcptest.Get(e, e.pools, "work"))
		require.Empty(e, e.cluster.names("nodes"))
		require.EqualValues(e, 1, e.emptied.Load())
	})
}

func TestAMachineGoesWithItsPoolOnlyOnceKCPConfirmsThat(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		e.stop()
		deleteObject(e, e.pools, "work")
		patchMetadata(e, e.pools, "work", map[string]any{"finalizers": nil})
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Verb == "get" && r.Resource == "nodepools" {
				return errors.New("kcp is down")
			}
			return nil
		})
		e.restart()
		kcptest.Advance(time.Minute)
		e.requireClaim(name, v1alpha1.ClaimReady, "")

		e.kcp.Intercept(nil)
		kcptest.Advance(30 * time.Second)
		e.requireDestroyed(name)
	})
}

// An undeleted cluster even has the same id.
func TestAMachineMeansNothingToALaterClusterOfTheSameName(t *testing.T) {
	run(t, func(e *env) {
		leftover := e.createNode()
		require.NotNil(e, e.controller.RemainingMachine(kcptest.Get(e, e.clusters, clusterKey.Name)))
		e.driver.setFault(program("exit 1"), "destroy")
		forceDelete(e, e.clusters, clusterKey.Name)
		e.observe(func(v *View) { v.Record.Owner = e.createCluster() })
		e.requireClaim(leftover, v1alpha1.ClaimDeleting, "cannot be destroyed yet")
		e.requirePool("work", v1alpha1.ReasonMachineFailed, leftover)
		require.Nil(e, e.controller.RemainingMachine(kcptest.Get(e, e.clusters, clusterKey.Name)))
		require.Zero(e, e.cluster.keepAwakes.Load())

		e.createPool("later", 1, 1)
		outdated := e.awaitPhase(v1alpha1.ClaimReady)
		e.upgrade()
		e.requireClaim(outdated, v1alpha1.ClaimDraining, "no longer matches")
	})
}

func TestAMachineMeansNothingToALaterPoolOfTheSameName(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		e.cluster.addDisk(name)
		forceDelete(e, e.pools, "work")
		e.createPool("work", 0, 1)
		require.Zero(e, kcptest.Get(e, e.pools, "work").Status.Machines)

		annotateDiscard(e, e.pools, "work", "true")
		deleteObject(e, e.pools, "work")
		kcptest.Advance(time.Minute)
		require.Nil(e, kcptest.Get(e, e.pools, "work"))
		e.requireClaim(name, v1alpha1.ClaimReady, "waiting for local volumes")
	})
}

func TestADeletionWaitsForLocalVolumes(t *testing.T) {
	releases := map[string]func(e *env, machine string){
		"the volume is deleted":  func(e *env, _ string) { e.cluster.removeDisk() },
		"the pool is annotated":  func(e *env, _ string) { annotateDiscard(e, e.pools, "work", "true") },
		"the claim is annotated": func(e *env, machine string) { annotateDiscard(e, e.claims, machine, "true") },
		"the Cluster is deleted": func(e *env, _ string) { deleteObject(e, e.clusters, clusterKey.Name) },
	}
	for kind, remove := range deletions {
		t.Run(kind, func(t *testing.T) {
			runTable(t, releases, func(e *env, release func(*env, string)) {
				name := e.createNode()
				e.cluster.addDisk(name)
				annotateDiscard(e, e.pools, "work", "false")
				remove(e, name)
				kcptest.Advance(time.Minute)

				waiting := "waiting for local volumes: machine " + name + " holds the volume disk (claimed by " +
					"shop/orders); delete them in the cluster, or to discard their data, " +
					"run kubectl annotate --overwrite "
				e.requireClaim(name, v1alpha1.ClaimReady, waiting+"nodeclaim "+name)
				if kind == "nodepool" {
					e.requirePool("work", v1alpha1.ReasonWaitingForVolumes, waiting+"nodepool work")
				}
				require.Empty(e, e.cluster.takeWrites(), "the node is not cordoned")

				release(e, name)
				e.requireDestroyed(name)
				clusterStays := kcptest.Get(e, e.clusters, clusterKey.Name).DeletionTimestamp == nil
				replaced := len(e.inPhase(v1alpha1.ClaimReady)) == 1
				require.Equal(e, kind == "nodeclaim" && clusterStays, replaced)
			})
		})
	}
}

func TestAVolumeThatComesDuringADeletionCancelsItsDrain(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		deleteObject(e, e.claims, name)
		e.requireClaim(name, v1alpha1.ClaimDraining, "")
		e.cluster.addDisk(name)
		kcptest.Advance(pastDrainTimeout)
		e.requireClaim(name, v1alpha1.ClaimReady, "waiting for local volumes")
	})
}

func TestTheAnnotationAloneDiscardsNothing(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		e.cluster.addDisk(name)
		annotateDiscard(e, e.pools, "work", "true")
		annotateDiscard(e, e.claims, name, "true")
		e.resize(0, 0)
		e.upgrade()
		kcptest.Advance(2 * time.Minute)
		e.requireClaim(name, v1alpha1.ClaimReady, "stays as it is while it holds the volume disk")

		e.powerOff()
		kcptest.Advance(pastDrainTimeout)
		e.requireClaim(name, v1alpha1.ClaimReady, "its Cluster is switched off, and the machine stays")
		deleteObject(e, e.claims, name)
		e.requireDestroyed(name)
	})
}

func TestADeletionNamesTheVolumesOfAClusterThatIsOff(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		e.cluster.addDisk(name)
		e.settle()
		e.powerOff()
		deleteObject(e, e.pools, "work")
		kcptest.Advance(pastDrainTimeout)
		e.requireClaim(name, v1alpha1.ClaimReady, "")
		e.requirePool("work", v1alpha1.ReasonWaitingForVolumes, "disk (claimed by shop/orders); switch the Cluster on")
	})
}

func TestAMachineThatHasLostItsNodeWaitsForItsVolumesAndNoLonger(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		node := e.cluster.node(name)
		node.Labels["example.com/disk"] = "7"
		e.cluster.put("nodes", node)
		e.cluster.addVolume("by-label", "example.com/disk", "7")
		e.settle()
		e.cluster.remove("nodes", name)
		deleteObject(e, e.claims, name)
		kcptest.Advance(3 * time.Minute)
		e.requireClaim(name, v1alpha1.ClaimNotReady, "holds the volume by-label")

		e.cluster.addVolume("by-name", "example.com/node", name)
		e.cluster.remove("persistentvolumes", "by-label")
		e.settle()
		e.requireClaim(name, v1alpha1.ClaimNotReady, "holds the volume by-name")
		e.cluster.remove("persistentvolumes", "by-name")
		e.requireDestroyed(name)
	})
}

func TestADeletionWaitsForAClusterThatCannotBeAsked(t *testing.T) {
	runTable(t, deletions, func(e *env, remove func(*env, string)) {
		name := e.createNode()
		e.setKeeperState(keeperlink.Waking)
		remove(e, name)
		kcptest.Advance(pastDrainTimeout)
		e.requireClaim(name, v1alpha1.ClaimReady, "may hold local volumes")

		annotateDiscard(e, e.claims, name, "true")
		kcptest.Advance(pastDrainTimeout)
		e.requireDestroyed(name)
	})
}

func TestADeletionDoesNotWaitForAMachineThatNeverHadAPod(t *testing.T) {
	runTable(t, deletions, func(e *env, remove func(*env, string)) {
		e.driver.noJoin.Store(true)
		e.createPool("work", 1, 1)
		name := e.awaitPhase(v1alpha1.ClaimJoining)
		e.setKeeperState(keeperlink.Waking)
		remove(e, name)
		e.requireDestroyed(name)
	})
}

func TestSwitchingOffDestroysOnlyAMachineThatIsKnownToHaveNoVolume(t *testing.T) {
	type testCase struct {
		before    func(*env)
		destroyed bool
	}
	runTable(t, map[string]testCase{
		"the volumes were listed": {func(*env) {}, true},
		"the provider was down": {before: func(e *env) {
			e.stop()
			e.view.Record.Power = v1alpha1.PowerOff
			e.restart()
		}},
		"the watches were down": {before: func(e *env) { e.setKeeperState(keeperlink.Waking) }},
		"a volume has changed since the last list": {before: func(e *env) {
			e.cluster.refuse("GET pods", http.StatusServiceUnavailable)
			e.cluster.addDisk("any")
			e.settle()
		}},
	}, func(e *env, c testCase) {
		name := e.createNode()
		c.before(e)
		e.powerOff()
		kcptest.Advance(time.Minute)
		require.Equal(e, c.destroyed, !slices.Contains(e.driver.names(), name))
	})
}
