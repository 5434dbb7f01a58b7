package clusters

import (
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func TestWhichClustersFollowTheirChannel(t *testing.T) {
	for name, test := range map[string]struct {
		spec           v1alpha1.ClusterSpec
		asleep, paused bool
		movesTo        string
		runs, upToDate string
	}{
		"by default":       {movesTo: newPatch, runs: newPatch, upToDate: v1alpha1.ReasonCurrent},
		"asleep":           {asleep: true, movesTo: newPatch, runs: stable, upToDate: v1alpha1.ReasonAtNextWake},
		"a paused channel": {paused: true, movesTo: newPatch, runs: stable, upToDate: v1alpha1.ReasonCurrent},
		"a minor version":  {movesTo: nextMinor, runs: stable, upToDate: v1alpha1.ReasonCurrent},
		"an older version": {movesTo: oldPatch, runs: stable, upToDate: v1alpha1.ReasonCurrent},
		"pinned": {
			spec: v1alpha1.ClusterSpec{Version: stable}, movesTo: newPatch,
			runs: stable, upToDate: v1alpha1.ReasonCurrent,
		},
		"updatePolicy External": {
			spec:    v1alpha1.ClusterSpec{UpdatePolicy: v1alpha1.UpdateExternal},
			movesTo: newPatch, runs: stable, upToDate: v1alpha1.ReasonCurrent,
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{})
				e.create("dev", test.spec)
				if test.asleep {
					h.sleep("dev")
				}
				versions := e.catalog(test.movesTo)
				versions.Channels[0].Paused = test.paused
				h.SetCatalog(versions)
				e.settle()
				h.restart()

				require.Equal(e, test.runs, e.get("dev").Status.Version)
				e.expect("dev", v1alpha1.ConditionUpToDate, test.upToDate)
				require.Equal(e, 1, h.keepers.bootCount(), "nothing has woken it")
				require.Equal(e, test.paused, h.CatalogStatus().Channels[0].Paused == "the operator has paused it")
			})
		})
	}
}

func TestClustersFollowAChannelInTurns(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{}) // it allows two rolls, of which a channel gets one
		updated := func() (count int) {
			for _, name := range []string{"a", "b", "c"} {
				if h.record(name).Release.Version == newPatch {
					count++
				}
			}
			return count
		}
		for _, name := range []string{"a", "b", "c"} {
			e.create(name, v1alpha1.ClusterSpec{})
		}
		h.keepers.set(func() { h.keepers.holdRolls = true })
		h.SetCatalog(e.catalog(newPatch))
		e.settle()
		require.Equal(e, 1, updated())
		h.keepers.set(func() { h.keepers.holdRolls = false })
		e.settle()
		require.Equal(e, 3, updated())
	})
}

func TestAVersionThatFailsPausesItsChannelAndIsTakenBack(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("awake", v1alpha1.ClusterSpec{})
		e.create("asleep", v1alpha1.ClusterSpec{})
		h.sleep("asleep")
		h.keepers.set(func() { h.keepers.brokenVersion = newPatch })
		h.SetCatalog(e.catalog(newPatch))
		e.settle()
		h.restart()
		require.Contains(e, h.CatalogStatus().Channels[0].Paused, "did not come up in 1 of the workspaces")
		e.expect("awake", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent, stable)
		e.expect("asleep", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent, stable)

		h.keepers.set(func() { h.keepers.brokenVersion = "" })
		paused := e.catalog(newPatch)
		paused.Channels[0].Paused = true
		h.SetCatalog(paused)
		h.SetCatalog(e.catalog(newPatch))
		e.settle()
		e.expect("awake", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent, newPatch)
	})
}

func TestAMinorUpgradeWaitsForASnapshot(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})
		e.failRequests("create", "snapshots")
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Version = nextMinor })
		e.expect("dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonSnapshotFailed)
		require.Equal(e, stable, h.record("dev").Release.Version)

		e.kcp.Intercept(nil)
		kcptest.Advance(2 * maxBackoff)
		e.expect("dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent, nextMinor)

		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Version = stable })
		e.expect("dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonVersionRefused)
		e.expectReady("dev", v1alpha1.ReasonServing)
	})
}
