package snapshots

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
)

// A restore first takes a snapshot of what it replaces. That gets a Snapshot once the restore has happened, and
// expires like a deleted cluster. No Policy counts it or refuses it.

// CanKeepReplaced fails if KeepReplaced would for lack of room, so that no cluster is stopped in vain.
func (c *Controller) CanKeepReplaced() error {
	if c.config.Retention == 0 {
		return nil
	}
	return hasRoom(c.config.Dir.SnapshotsDir(), 0)
}

// KeepReplaced takes a snapshot of a cluster that has been stopped for a restore. It returns no id if the host keeps
// nothing, or if the cluster has no data that can be read.
func (c *Controller) KeepReplaced(ctx context.Context, cluster *state.Cluster) (state.ID, error) {
	record := &state.Snapshot{
		ID: state.NewID(), Owner: state.Owner{LogicalCluster: cluster.Owner.LogicalCluster, Workspace: cluster.Owner.Workspace},
		ClusterName: cluster.Owner.Name, DeleteAfter: time.Now().Add(c.config.Retention).UTC(),
	}
	err := c.keep(ctx, record, c.copyOf(ctx, cluster))
	if snapshot.IsLost(err) {
		slog.Warn("restoring a cluster whose present data cannot be read", cluster.About(), "error", err)
		return "", nil
	}
	if err != nil || c.ledger.get(record.ID) == nil {
		return "", err
	}
	return record.ID, nil
}

// DiscardReplaced gives up the snapshot for a restore that has not happened.
func (c *Controller) DiscardReplaced(id state.ID) error {
	record := c.ledger.get(id)
	if record == nil {
		return nil
	}
	defer c.queue.Add(keyOf(record))
	_, err := c.ledger.change(record, func(r *state.Snapshot) { r.Doomed = true })
	return err
}

// PublishReplaced gives the snapshot for a restore that has happened a Snapshot, and returns its name, if any.
func (c *Controller) PublishReplaced(ctx context.Context, id state.ID) (name string, err error) {
	record := c.ledger.get(id)
	if record == nil {
		return "", nil
	}
	name = fmt.Sprintf("%s-before-restore-%.6s", record.ClusterName, record.ID)
	if record, err = c.ledger.change(record, func(r *state.Snapshot) { r.Owner.Name = name }); err != nil {
		return "", err
	}
	defer c.queue.Add(keyOf(record))
	if err := c.publishReplaced(ctx, record); err != nil { // the restore does not wait for the next try
		slog.Warn("create the Snapshot of what a restore has replaced", record.About(), "error", err)
	}
	return name, nil
}

// publishReplaced creates a record's Snapshot, if PublishReplaced has named one that has not been seen yet.
func (c *Controller) publishReplaced(ctx context.Context, record *state.Snapshot) error {
	if record.DeleteAfter.IsZero() || record.Owner.Name == "" || record.Owner.UID != "" {
		return nil
	}
	_, workspace := c.config.KCP.Find(record.Owner.LogicalCluster)
	if workspace == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	return create(ctx, workspace, record.Owner.Name, record.ClusterName, v1alpha1.CauseRestore)
}

// expire deletes the Snapshot of what a restore has replaced, once its time is up and no Cluster waits for it.
func (p *pass) expire(ctx context.Context, o *one) (expired bool, err error) {
	if o.record.DeleteAfter.IsZero() {
		return false, nil
	}
	if left := time.Until(o.record.DeleteAfter); left > 0 {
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
