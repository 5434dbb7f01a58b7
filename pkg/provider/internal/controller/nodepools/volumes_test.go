package nodepools

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

// createNodeWithDisk returns a machine that only its volume keeps.
func (e *env) createNodeWithDisk() string {
	name := e.createNode()
	e.cluster.addDisk(name)
	e.resize(0, 1)
	return name
}

// restore restores a snapshot, which change stands for. The first reconciliation after it still has the earlier View.
func (e *env) restore(snapshot string, change func()) {
	next := *e.view.Record
	next.Restore = next.Restore.Next(v1alpha1.Restore{Snapshot: snapshot}, 0, time.Now())
	next.Restore.Done = true
	require.NoError(e, e.host.Dir.Cluster(next.ID).Save(&next))
	change()
	e.settle()
	e.observe(func(v *View) { v.Record = &next })
}

// keeps allows time for an unneeded machine to be destroyed, and reports whether it is still there.
func (e *env) keeps(name string) bool {
	kcptest.Advance(2 * time.Minute)
	return slices.Contains(e.driver.names(), name)
}

func TestAVolumeThatARestoreRemovesKeepsItsMachineUntilTheUndoExpires(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNodeWithDisk()
		e.restore("old", e.cluster.removeDisk)
		kcptest.Advance(retention - 3*time.Minute)
		e.restore("older", func() {})
		require.True(e, e.keeps(name))
		e.requireClaim(name, v1alpha1.ClaimReady, "holds the volume disk (claimed by shop/orders) for an undo")

		e.observe(func(v *View) { v.Record.Restore.Done = false })
		kcptest.Advance(time.Minute)
		require.True(e, e.keeps(name), "the pending restore may be the undo")
		e.observe(func(v *View) { v.Record.Restore.Done = true })
		require.False(e, e.keeps(name))
	})
}

func TestAVolumeThatIsDeletedAfterAnUndoKeepsNoMachine(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNodeWithDisk()
		e.restore("old", e.cluster.removeDisk)
		require.True(e, e.keeps(name))
		e.restore("undo", func() { e.cluster.addDisk(name) })
		require.True(e, e.keeps(name))
		record := e.controller.RemainingMachine(kcptest.Get(e, e.clusters, clusterKey.Name))
		require.Equal(e, []state.LocalVolume{{Name: "disk", Claim: "shop/orders"}}, record.Volumes)

		e.cluster.removeDisk()
		require.False(e, e.keeps(name))
	})
}

func TestADeletionWaitsForAVolumeThatIsKeptForAnUndo(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNodeWithDisk()
		e.restore("old", e.cluster.removeDisk)
		deleteObject(e, e.claims, name)
		require.True(e, e.keeps(name))
		e.requireClaim(name, v1alpha1.ClaimReady, "wait until then, or to discard")
		annotateDiscard(e, e.claims, name, "true")
		e.requireDestroyed(name)
	})
}

func TestARestoreThatCannotBeUndoneKeepsNoMachine(t *testing.T) {
	run(t, func(e *env) {
		e.retention = 0
		e.restart()
		name := e.createNodeWithDisk()
		e.restore("old", e.cluster.removeDisk)
		require.False(e, e.keeps(name))
	})
}
