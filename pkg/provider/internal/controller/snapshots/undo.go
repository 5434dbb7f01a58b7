package snapshots

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Undo keeps the data that a restore replaces. An undo snapshot gets a Snapshot object once the restore has succeeded,
// and expires after the retention period. It counts toward maxDiskMB, but not toward maxSnapshots.
type Undo struct {
	cache     *kcpwatch.Cache
	data      *snapshotdata.Store
	retention *Retention
}

func isUndo(record *state.Snapshot) bool { return !record.DeleteObjectAt.IsZero() }

// Enabled reports whether the host keeps what a restore replaces.
func (u *Undo) Enabled() bool { return u.retention.period > 0 }

// CheckSpace returns an error if the disk has no room for Take, so that no cluster is stopped in vain.
func (u *Undo) CheckSpace() error {
	if !u.Enabled() {
		return nil
	}
	return u.data.CheckSpace()
}

// Take takes a snapshot of a cluster that has been stopped for a restore. It returns no id if the host keeps nothing,
// or if the cluster has no data that can be read.
func (u *Undo) Take(ctx context.Context, cluster *state.Cluster) (state.ID, error) {
	record := ownerlessRecord(state.NewID(), cluster.Owner)
	record.OwnerUser = cluster.OwnerUser
	record.DeleteObjectAt = time.Now().Add(u.retention.period).UTC()
	err := u.retention.keep(ctx, record, u.data.ClusterCopier(ctx, cluster))
	if snapshot.IsLost(err) {
		slog.Warn("restoring a cluster whose current data cannot be read", cluster.LogAttr(), "error", err)
		return "", nil
	}
	if err != nil || u.data.Records.Get(record.ID) == nil {
		return "", err
	}
	return record.ID, nil
}

// Discard discards the undo snapshot of a restore that has not happened.
func (u *Undo) Discard(ctx context.Context, id state.ID) error {
	if record := u.data.Records.Get(id); record != nil {
		return u.data.Discard(ctx, record)
	}
	return nil
}

// Commit gives the undo snapshot of a finished restore a Snapshot object, and returns its name. It returns "" if there
// is no such snapshot.
func (u *Undo) Commit(ctx context.Context, id state.ID) (string, error) {
	record := u.data.Records.Get(id)
	if record == nil {
		return "", nil
	}
	name := fmt.Sprintf("%s-before-restore-%.6s", record.ClusterName, record.ID)
	record, err := u.data.Records.Update(record, func(r *state.Snapshot) { r.Owner.Name = name })
	if err != nil {
		return "", err
	}
	if err := u.ensureObject(ctx, record); err != nil { // The reconciler tries again, so the restore need not wait.
		slog.Warn("create an undo Snapshot", record.LogAttr(), "error", err)
	}
	return name, nil
}

// ensureObject creates a record's Snapshot, if Commit has named one that has not adopted the record yet.
func (u *Undo) ensureObject(ctx context.Context, record *state.Snapshot) error {
	if !isUndo(record) || record.Owner.Name == "" || record.Owner.UID != "" {
		return nil
	}
	_, workspace := u.cache.FindWorkspace(record.Owner.LogicalCluster)
	if workspace == nil {
		return nil
	}
	return createObject(ctx, workspace, record.Owner.Name, record.ClusterName, record.OwnerUser, v1alpha1.CauseRestore)
}

// reconcileUndo deletes an undo Snapshot once it has expired and no Cluster waits for it. If a user removes its label,
// it becomes an ordinary Snapshot as soon as the Policies allow another one.
func (r *reconciler) reconcileUndo(ctx context.Context, s *snapshotScope) error {
	if !isUndo(s.record) {
		return nil
	}
	if causeOf(s.object) != v1alpha1.CauseRestore {
		if err := r.makeOrdinary(ctx, s); !policies.IsRefusal(err) {
			return err
		}
	}
	if left := time.Until(s.record.DeleteObjectAt); left > 0 {
		s.requeueAfter(left)
		return nil
	}
	if isPendingRestoreSource(&r.KCP.Cache, s.object) {
		s.requeueAfter(time.Minute)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	return cmp.Or(s.client().DeleteUnchanged(ctx, s.object), errDone) // It fails if the label has just been removed.
}

func (r *reconciler) makeOrdinary(ctx context.Context, s *snapshotScope) error {
	done, err := r.Policies.Reserve(ctx, policies.Snapshots, s.key, string(s.object.UID))
	defer done()
	if err == nil {
		s.record, err = r.records.Update(s.record, func(record *state.Snapshot) { record.DeleteObjectAt = time.Time{} })
	}
	return err
}
