package nodepools

import (
	"slices"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/workload"
)

// A restore removes the PersistentVolumes that were created after its snapshot, but their data is still on the
// machines. Undoing the restore brings the objects back, so those volumes count for as long as it can be undone.

// restoreState returns a value that changes whenever a restore replaces the cluster's data.
func restoreState(restore state.Restore) string {
	switch {
	case restore.Load != nil:
		return restore.Mark + " loading"
	case restore.Pending():
		return restore.Mark + " pending"
	}
	return restore.Mark
}

// volumesKeptForUndo returns the volumes that a machine keeps for an undo, given those that its cluster has now.
func volumesKeptForUndo(s *scope, m *machine, present []state.LocalVolume) (kept []state.LocalVolume) {
	missing := filter(m.Volumes, func(recorded state.LocalVolume) bool {
		return !slices.ContainsFunc(present, func(v state.LocalVolume) bool { return isSameVolume(recorded, v) })
	})
	if len(missing) == 0 || s.config.Retention == 0 {
		return nil
	}
	// The View's record can be older than the list of volumes. The file cannot, because a restore writes it first.
	record, err := s.config.Keepers.Dir.Cluster(s.Record.ID).Load()
	mayBeRestored := err != nil || restoreState(record.Restore) != m.RestoreState

	for _, volume := range missing {
		if mayBeRestored && volume.KeepUntil.IsZero() {
			volume.KeepUntil = s.now.Add(s.config.Retention).UTC()
		}
		// A pending restore may be the undo, whose Snapshot does not expire meanwhile.
		if !volume.KeepUntil.IsZero() && (s.Record.Restore.Pending() || !s.elapsedOrRequeue(volume.KeepUntil, 0)) {
			kept = append(kept, volume)
		}
	}
	return kept[:min(len(kept), workload.MaxLocalVolumes)]
}

// isSameVolume compares two volumes by name. If the volume was still being provisioned when it was recorded, it
// compares their claims.
func isSameVolume(recorded, now state.LocalVolume) bool {
	if recorded.Name == "" {
		return recorded.Claim == now.Claim
	}
	return recorded.Name == now.Name
}

// mayHoldPresentVolumes is false if all of a machine's volumes are kept for an undo. Those come last in its record.
func mayHoldPresentVolumes(m *machine) bool {
	return len(m.Volumes) == 0 || m.Volumes[0].KeepUntil.IsZero()
}
