package snapshots

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// ErrEmpty is how a copy says that there is nothing to keep.
var ErrEmpty = errors.New("there is nothing to keep")

// Retains reports whether a Cluster leaves a last snapshot when it is deleted.
func (c *Controller) Retains(cluster *v1alpha1.Cluster) bool {
	return c.config.Retention > 0 && !cluster.PurgesOnDeletion()
}

// KeepCluster takes the last snapshot of a cluster that has stopped for good, if it has a LastSpec. With an
// error for which snapshot.IsLost holds, it has data that no snapshot can be taken of.
func (c *Controller) KeepCluster(ctx context.Context, cluster *state.Cluster) error {
	if cluster.LastSpec == nil {
		return nil
	}
	owner := cluster.Owner
	record := &state.Snapshot{
		ID: state.SnapshotID(owner.LogicalCluster, owner.UID), Owner: state.Owner{LogicalCluster: owner.LogicalCluster, Workspace: owner.Workspace},
		ClusterName: owner.Name, Spec: cluster.LastSpec,
		Last: state.LastState{
			Labels: cluster.LastLabels, Channel: cluster.Release.Channel, Inherited: cluster.Inherited, Restore: cluster.Restore, Credentials: cluster.Credentials,
		},
	}
	err := c.keep(ctx, record, c.copyOf(ctx, cluster))
	if errors.Is(err, postgres.ErrMissing) {
		slog.Warn("a deleted cluster has no data to keep", cluster.LogAttr())
		return nil
	}
	return err
}

// KeepVault takes the last snapshot of a vault whose binding has gone.
func (c *Controller) KeepVault(ctx context.Context, w *state.Workspace, export func(io.Writer, *agestream.Key) (state.Contents, error)) error {
	record := &state.Snapshot{ID: state.SnapshotID(w.LogicalCluster, w.Binding.UID), Owner: state.Owner{LogicalCluster: w.LogicalCluster, Workspace: w.Path}}
	return c.keep(ctx, record, export)
}

func (c *Controller) keep(ctx context.Context, record *state.Snapshot, take func(io.Writer, *agestream.Key) (state.Contents, error)) error {
	if c.config.Retention == 0 || c.ledger.get(record.ID) != nil {
		return nil
	}
	record.Expires = time.Now().Add(c.config.Retention).UTC()
	if err := c.write(ctx, record, take); errors.Is(err, ErrEmpty) || errors.Is(err, snapshot.ErrNeverServed) {
		return nil
	} else if err != nil {
		return err
	}
	slog.Info("kept a last snapshot", record.LogAttr(), "id", record.ID, "until", record.Expires)
	c.queue.Add(keyOf(record))
	return nil
}
