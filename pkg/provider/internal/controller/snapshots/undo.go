package snapshots

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
)

// A restore first takes an undo snapshot of the data that it replaces. That gets a Snapshot object once the restore has
// succeeded, and expires like a deleted cluster. No Policy counts it or refuses it.

// CanTakeUndo fails if TakeUndo would for lack of room, so that no cluster is stopped in vain.
func (c *Controller) CanTakeUndo() error {
	if c.config.Retention == 0 {
		return nil
	}
	return hasRoom(c.config.Dir.Snapshots().Dir(), 0)
}

// TakeUndo takes a snapshot of a cluster that has been stopped for a restore. It returns no id if the host keeps
// nothing, or if the cluster has no data that can be read.
func (c *Controller) TakeUndo(ctx context.Context, cluster *state.Cluster) (state.ID, error) {
	record := &state.Snapshot{
		ID: state.NewID(), Owner: state.Owner{LogicalCluster: cluster.Owner.LogicalCluster, Workspace: cluster.Owner.Workspace},
		ClusterName: cluster.Owner.Name, DeleteObjectAt: time.Now().Add(c.config.Retention).UTC(),
	}
	err := c.keep(ctx, record, c.copyOf(ctx, cluster))
	if snapshot.IsLost(err) {
		slog.Warn("restoring a cluster whose present data cannot be read", cluster.LogAttr(), "error", err)
		return "", nil
	}
	if err != nil || c.ledger.get(record.ID) == nil {
		return "", err
	}
	return record.ID, nil
}

// DiscardUndo gives up the undo snapshot of a restore that has not happened.
func (c *Controller) DiscardUndo(ctx context.Context, id state.ID) error {
	if record := c.ledger.get(id); record != nil {
		return c.discard(ctx, record, always)
	}
	return nil
}

// CommitUndo gives the undo snapshot of a restore that has happened a Snapshot object, and returns its name, if any.
func (c *Controller) CommitUndo(ctx context.Context, id state.ID) (name string, err error) {
	record := c.ledger.get(id)
	if record == nil {
		return "", nil
	}
	name = fmt.Sprintf("%s-before-restore-%.6s", record.ClusterName, record.ID)
	if record, err = c.ledger.change(record, func(r *state.Snapshot) { r.Owner.Name = name }); err != nil {
		return "", err
	}
	defer c.queue.Add(keyOf(record))
	if err := c.ensureUndoObject(ctx, record); err != nil { // the restore does not wait for the next try
		slog.Warn("create the Snapshot of what a restore has replaced", record.LogAttr(), "error", err)
	}
	return name, nil
}

// ensureUndoObject creates a record's Snapshot object, if CommitUndo has named one that has not been seen yet.
func (c *Controller) ensureUndoObject(ctx context.Context, record *state.Snapshot) error {
	if record.DeleteObjectAt.IsZero() || record.Owner.Name == "" || record.Owner.UID != "" {
		return nil
	}
	_, workspace := c.config.KCP.Cache.FindWorkspace(record.Owner.LogicalCluster)
	if workspace == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	return create(ctx, workspace, record.Owner.Name, record.ClusterName, v1alpha1.CauseRestore)
}

// expire deletes an undo snapshot's object, once its time is up and no Cluster waits for it. Without its label, it
// becomes an ordinary Snapshot, as soon as the Policies have room for one.
func (p *pass) expire(ctx context.Context, o *one) (expired bool, err error) {
	if o.record.DeleteObjectAt.IsZero() {
		return false, nil
	}
	if o.Labels[v1alpha1.CauseLabel] != v1alpha1.CauseRestore {
		done, err := p.config.Policies.Reserve(ctx, policies.Snapshots, p.key, string(o.UID))
		defer done()
		if err != nil && !policies.IsRefusal(err) {
			return false, err
		}
		if err == nil {
			o.record, err = p.ledger.change(o.record, func(r *state.Snapshot) { r.DeleteObjectAt = time.Time{} })
			return false, err
		}
	}
	if left := time.Until(o.record.DeleteObjectAt); left > 0 {
		p.queue.AddAfter(p.key, left)
		return false, nil
	}
	if p.isAwaited(o.Name) {
		p.queue.AddAfter(p.key, time.Minute)
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	return true, p.client().DeleteUnchanged(ctx, o) // not if its label has just been removed
}
