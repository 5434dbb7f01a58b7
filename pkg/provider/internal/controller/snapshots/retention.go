package snapshots

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
)

// ErrEmpty is how a snapshotdata.CopyFunc says that there is nothing to keep.
var ErrEmpty = errors.New("there is nothing to keep")

// Retention takes the last snapshots of deleted clusters and vaults. The reconciler discards them when they expire.
type Retention struct {
	period time.Duration
	data   *snapshotdata.Store
}

// Retains reports whether a Cluster leaves a last snapshot when it is deleted.
func (r *Retention) Retains(cluster *v1alpha1.Cluster) bool {
	return r.period > 0 && !cluster.PurgesOnDeletion()
}

// KeepCluster takes the last snapshot of a cluster that has stopped for good, if it has a LastSpec. If snapshot.IsLost
// is true of the error, the cluster's data is too damaged for a snapshot.
func (r *Retention) KeepCluster(ctx context.Context, cluster *state.Cluster) error {
	if cluster.LastSpec == nil {
		return nil
	}
	record := ownerlessRecord(state.SnapshotID(cluster.Owner.LogicalCluster, cluster.Owner.UID), cluster.Owner)
	record.Spec, record.OwnerUser = cluster.LastSpec, cluster.OwnerUser
	record.Last = state.LastState{
		Labels:      cluster.LastLabels,
		Channel:     cluster.Release.Channel,
		Inherited:   cluster.Inherited,
		Restore:     cluster.Restore,
		Template:    cluster.Template,
		Credentials: cluster.AdminCertificates,
		Revocation:  cluster.Revocation,
	}
	err := r.keep(ctx, record, r.data.ClusterCopier(ctx, cluster))
	if errors.Is(err, postgres.ErrMissing) {
		slog.Warn("a deleted cluster has no data to keep", cluster.LogAttr())
		return nil
	}
	return err
}

// KeepVault takes the last snapshot of a vault whose binding has gone.
func (r *Retention) KeepVault(ctx context.Context, w *state.Workspace, export snapshotdata.CopyFunc) error {
	source := state.Owner{LogicalCluster: w.LogicalCluster, Workspace: w.Path}
	return r.keep(ctx, ownerlessRecord(state.SnapshotID(w.LogicalCluster, w.Binding.UID), source), export)
}

// ownerlessRecord returns a new record that no Snapshot object owns. source is the owner of what is copied.
func ownerlessRecord(id state.ID, source state.Owner) *state.Snapshot {
	return &state.Snapshot{
		ID:          id,
		Owner:       state.Owner{LogicalCluster: source.LogicalCluster, Workspace: source.Workspace},
		ClusterName: source.Name,
	}
}

// keep takes a snapshot that expires after the retention period, unless an earlier try has taken it.
func (r *Retention) keep(ctx context.Context, record *state.Snapshot, copyTo snapshotdata.CopyFunc) error {
	if r.period == 0 || r.data.Records.Get(record.ID) != nil {
		return nil
	}
	record.Expires = time.Now().Add(r.period).UTC()
	err := r.data.Write(ctx, record, copyTo)
	if errors.Is(err, ErrEmpty) || errors.Is(err, snapshot.ErrNeverServed) {
		return nil
	}
	if err == nil {
		slog.Info("kept a last snapshot", record.LogAttr(), "id", record.ID, "until", record.Expires)
	}
	return err
}
