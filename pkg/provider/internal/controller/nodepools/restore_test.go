package nodepools

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

const retention = 7 * 24 * time.Hour

// newRestoreBench has a machine that only its volume keeps.
func newRestoreBench(t *testing.T) volumeBench {
	b := newVolumeBench(t)
	b.config.Retention, b.pool.Spec.Min = retention, 0
	b.addDisk()
	require.True(t, b.stays())
	return b
}

// stays runs rounds for long enough that an unneeded machine is destroyed.
func (b volumeBench) stays() bool {
	for range 5 {
		b.now, b.needed = b.now.Add(drainLimit/3), nil
		require.NoError(b.t, b.decide(b.t.Context()))
		for _, node := range b.seen.nodes {
			node.Spec.Unschedulable = b.machine.Phase == v1alpha1.ClaimDraining
		}
	}
	require.Contains(b.t, []v1alpha1.ClaimPhase{v1alpha1.ClaimReady, v1alpha1.ClaimDeleting}, b.machine.Phase)
	return b.machine.Phase == v1alpha1.ClaimReady
}

// restore gives the cluster other volumes. The fleet's first round after it still has the earlier record.
func (b volumeBench) restore(snapshot string, volumes []*corev1.PersistentVolume) {
	next := *b.Record
	next.Restore = next.Restore.Next(v1alpha1.Restore{Snapshot: snapshot}, 0, b.now)
	next.Restore.Done = true
	require.NoError(b.t, b.config.Keepers.Dir.Cluster(next.ID).Save(&next))
	b.seen.volumes.Volumes = volumes
	require.NoError(b.t, b.decide(b.t.Context()))
	b.Record = &next
}

func TestAVolumeThatARestoreRemovesKeepsItsMachineUntilTheUndoExpires(t *testing.T) {
	b := newRestoreBench(t)
	b.restore("old", nil)
	b.now = b.now.Add(retention - 2*time.Hour)
	b.restore("older", nil)
	require.True(t, b.stays())
	require.Contains(t, b.claimMessage(b.machine), "disk (claimed by shop/orders) for an undo")

	b.now = b.now.Add(2 * time.Hour)
	b.Record.Restore.Done = false
	require.True(t, b.stays(), "the pending restore may be the undo")
	b.Record.Restore.Done = true
	require.False(t, b.stays())
}

func TestAVolumeThatIsDeletedAfterAnUndoKeepsNoMachine(t *testing.T) {
	b := newRestoreBench(t)
	volumes := b.seen.volumes.Volumes
	b.restore("old", nil)
	require.True(t, b.stays())
	b.restore("undo", volumes)
	require.True(t, b.stays())
	require.Equal(t, []state.LocalVolume{{Name: "disk", Claim: "shop/orders"}}, b.machine.Volumes)
	b.seen.volumes.Volumes = nil
	require.False(t, b.stays())
}

func TestADeletionWaitsForAVolumeThatIsKeptForAnUndo(t *testing.T) {
	b := newRestoreBench(t)
	b.restore("old", nil)
	b.deleteClaim()
	require.True(t, b.stays())
	require.Contains(t, b.claimMessage(b.machine), "wait until then, or to discard")
	b.claim.Annotations = discard
	require.False(t, b.stays())
}

func TestARestoreThatCannotBeUndoneKeepsNoMachine(t *testing.T) {
	b := newRestoreBench(t)
	b.config.Retention = 0
	b.restore("old", nil)
	require.False(t, b.stays())
}
