// Package teardown stops a cluster on this host for good. Its data goes only if its Cluster's finalizer says so, if
// another host has the cluster now, or if the cluster is new and empty, and its Cluster has already gone.
package teardown

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// ErrLastSnapshot means that a deleted cluster's data stays, because the snapshot for an undelete has failed.
var ErrLastSnapshot = errors.New("keep a last snapshot")

// Vaults ends clusters' access to the vault server.
type Vaults interface {
	// RevokeTokens revokes the tokens of a cluster that has stopped for good.
	RevokeTokens(ctx context.Context, cluster *state.Cluster)
	// WorkspaceChanged has a workspace's logins reconciled.
	WorkspaceChanged(logicalcluster.Name)
}

// Snapshotter takes the last snapshot of a deleted cluster.
type Snapshotter interface {
	KeepCluster(ctx context.Context, cluster *state.Cluster) error
}

// Teardown is safe for concurrent use on different clusters.
type Teardown struct {
	Host      *scope.Host
	Vaults    Vaults
	Snapshots Snapshotter

	// tried has the ids of the damaged clusters whose last snapshot this run of the provider has already attempted.
	tried sync.Map
}

// Orphan stops a cluster whose Cluster has gone without being finalized, and keeps its data. If the cluster's deletion
// had begun, it finishes that.
func (t *Teardown) Orphan(ctx context.Context, record *state.Cluster) error {
	if record.Lifecycle == state.Deleting {
		return t.Delete(ctx, record)
	}
	if record.Lifecycle != state.Orphaned {
		record.Lifecycle = state.Orphaned
		if err := t.Host.Store.Save(record); err != nil {
			return err
		}
		slog.Warn("the object went without being finalized: stopping the cluster and keeping its data",
			record.LogAttr())
	}
	lock, err := t.stop(ctx, record)
	if err != nil {
		return err
	}
	defer lock.Close()
	t.Vaults.RevokeTokens(ctx, record)
	return nil
}

// Delete stops a cluster, takes its last snapshot if the record has a LastSpec, and removes its data. A cluster that is
// too damaged for that snapshot becomes an orphan instead.
func (t *Teardown) Delete(ctx context.Context, record *state.Cluster) error {
	if record.Lifecycle != state.Deleting {
		record.Lifecycle = state.Deleting
		// Deleting has to work on a full disk. The lock keeps keepers away until the folder is gone.
		_ = t.Host.Store.Save(record)
	}
	lock, err := t.stop(ctx, record)
	if err != nil {
		return err
	}
	defer lock.Close()
	defer t.Vaults.RevokeTokens(ctx, record)

	err = t.Snapshots.KeepCluster(context.WithoutCancel(ctx), record) // however long it takes
	if snapshot.IsLost(err) {
		slog.Warn("no last snapshot can be taken: keeping the cluster's folder", record.LogAttr(), "error", err)
		record.Lifecycle = state.Orphaned
		t.tried.Store(record.ID, nil)
		return t.Host.Store.Save(record)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrLastSnapshot, err)
	}
	if err := t.Host.Store.Databases.Drop(ctx, record); err != nil {
		return err
	}
	if err := errors.Join(t.Host.Store.Dir.NodePorts().Release(record.ID), t.Host.Store.Remove(record)); err != nil {
		return err
	}
	slog.Info("deleted", record.LogAttr())
	return nil
}

// Resume finishes the teardown of a cluster that is Orphaned or Deleting, which a killed provider may have left.
func (t *Teardown) Resume(ctx context.Context, record *state.Cluster) error {
	// The operator may have repaired a cluster that was too damaged for its last snapshot. Reading it can take long, so
	// each run of the provider tries once.
	if record.Lifecycle == state.Orphaned && record.LastSpec != nil && !t.Host.Registry.PlacedElsewhere(record.ID) {
		if _, tried := t.tried.LoadOrStore(record.ID, nil); !tried {
			return t.Delete(ctx, record)
		}
	}
	return t.Orphan(ctx, record)
}

func (t *Teardown) stop(ctx context.Context, record *state.Cluster) (proclock.Lock, error) {
	t.Host.Store.Aliases.Release(kcpwatch.KeyOfOwner(record.Owner), record.ID)
	return t.Host.Keepers.Stop(ctx, record.ID)
}

// RemoveLocalCopy removes this host's folder of a cluster, and leaves its database and its login to the vault.
func (t *Teardown) RemoveLocalCopy(ctx context.Context, record *state.Cluster) error {
	lock, err := t.Host.Keepers.Stop(ctx, record.ID)
	if err != nil {
		return err
	}
	defer lock.Close()
	defer t.Vaults.WorkspaceChanged(kcpwatch.KeyOfOwner(record.Owner).LogicalCluster)
	return t.Host.Store.Remove(record)
}
