package nodepools

import (
	"slices"

	"slipway.dev/slipway/pkg/internal/state"
)

// A restore removes the PersistentVolumes that were made after its snapshot, but their data is still on the machines.
// Undoing the restore brings the objects back, so those volumes count for as long as it can be undone.

// restoreState differs between any two moments between which a restore has replaced the cluster's data.
func restoreState(restore state.Restore) string {
	switch {
	case restore.Load != nil:
		return restore.Mark + " loading"
	case restore.Pending():
		return restore.Mark + " pending"
	}
	return restore.Mark
}

// removedByRestore returns the volumes that a machine keeps for an undo, given those that its cluster has now.
func (r *round) removedByRestore(m *state.Machine, present []state.LocalVolume) []state.LocalVolume {
	missing := slices.DeleteFunc(slices.Clone(m.Volumes), func(recorded state.LocalVolume) bool {
		return slices.ContainsFunc(present, func(volume state.LocalVolume) bool { return isSameVolume(recorded, volume) })
	})
	if len(missing) == 0 || r.config.Retention == 0 {
		return nil
	}
	restored := r.mayBeRestoredSince(m.RestoreState)
	var kept []state.LocalVolume
	for _, volume := range missing {
		if restored && volume.KeepUntil.IsZero() {
			volume.KeepUntil = r.now.Add(r.config.Retention).UTC()
		}
		// A pending restore may be the undo, whose Snapshot does not expire meanwhile.
		if !volume.KeepUntil.IsZero() && (r.Record.Restore.Pending() || !r.passed(volume.KeepUntil)) {
			kept = append(kept, volume)
		}
	}
	return kept[:min(len(kept), maxRecordedVolumes)]
}

// mayBeRestoredSince reads the cluster's record from disk. The round's copy can be older than what the round has seen
// of the cluster, whereas a restore writes the file before it changes any data.
func (r *round) mayBeRestoredSince(before string) bool {
	record, err := r.config.Keepers.Dir.Cluster(r.Record.ID).Load()
	return err != nil || restoreState(record.Restore) != before
}

// isSameVolume compares the claims if the volume was still being provisioned when it was recorded.
func isSameVolume(recorded, now state.LocalVolume) bool {
	if recorded.Name == "" {
		return recorded.Claim == now.Claim
	}
	return recorded.Name == now.Name
}

func holdsOnlyForUndo(m *state.Machine) bool {
	return len(m.Volumes) > 0 && !m.Volumes[0].KeepUntil.IsZero() // the others come first
}
