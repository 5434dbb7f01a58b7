package snapshots

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/deletedclusters"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// reconcileRecord expires or destroys a record. If no Snapshot in the cache owns the record, it also creates a missing
// undo Snapshot, uploads the data, and marks an orphan.
func (r *reconciler) reconcileRecord(ctx context.Context, s *clusterScope, record *state.Snapshot, isOwned bool) error {
	if record.MarkedForDeletion {
		return r.data.Destroy(ctx, record)
	}
	switch left := time.Until(record.Expires); {
	case record.Expires.IsZero():
	case r.isBeingUndeleted(record):
		s.requeueAfter(max(left, time.Minute))
	case left > 0:
		s.requeueAfter(left)
	default:
		return r.data.DiscardIf(ctx, record, hasExpired)
	}

	if isOwned || s.settled.checkAndKeep(snapshotState{record: record}) {
		return nil
	}
	if err := r.undo.ensureObject(ctx, record); err != nil {
		return err
	}
	record, err := r.upload(ctx, s, record)
	if err != nil {
		return err
	}
	if record.Orphaned || (record.Owner.UID == "" && !isUndo(record)) {
		s.settled.add(snapshotState{record: record})
	}
	return r.markOrphaned(ctx, record)
}

func hasExpired(record *state.Snapshot) bool {
	return !record.Expires.IsZero() && time.Until(record.Expires) <= 0
}

// isBeingUndeleted reports whether a Cluster waits for a record's data, which then does not expire.
func (r *reconciler) isBeingUndeleted(record *state.Snapshot) bool {
	if record.Undelete.Name == "" {
		return false
	}
	key := records.KeyOf(record)
	key.Name = record.Undelete.Name
	cluster, _, _ := r.KCP.Cache.Cluster(key)
	return deletedclusters.IsUndeletedFrom(cluster, record)
}

// markOrphaned marks a record whose Snapshot has gone without being finalized. Only kcp itself can confirm that.
// An import whose Snapshot went before its data had arrived is discarded instead.
func (r *reconciler) markOrphaned(ctx context.Context, record *state.Snapshot) error {
	owner := record.Owner
	if owner.UID == "" || record.Orphaned || !r.KCP.Cache.HasSynced(owner.Endpoint) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	key := kcpwatch.KeyOfOwner(owner)
	exists, err := r.KCP.Exists(ctx, owner.Endpoint, kube.Snapshots.Resource, key, types.UID(owner.UID))
	if err != nil {
		return fmt.Errorf("ask kcp whether the Snapshot %s exists: %w", owner.Name, err)
	}
	if exists {
		return reconcile.ErrRetry
	}
	if record.Unconfirmed {
		return r.data.DiscardIf(ctx, record, func(record *state.Snapshot) bool { return record.Unconfirmed })
	}

	slog.Warn("a Snapshot went without being finalized: keeping its data",
		record.LogAttr(), "snapshot", owner.Name, "id", record.ID)
	_, err = r.records.Update(record, func(record *state.Snapshot) { record.Orphaned = true })
	return err
}
