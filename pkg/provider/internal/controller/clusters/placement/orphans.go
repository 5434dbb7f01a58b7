package placement

import (
	"context"
	"log/slog"

	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

func (p *multiHost) DeleteOrphanedPlacements(ctx context.Context, s *scope.Scope) error {
	for _, placement := range p.registry.Placements.ForKey(s.Key) {
		spec, uid := placement.Spec, types.UID(placement.Name)
		hostNotReady := p.registry.Phase(spec.Host) != v1alpha1.HostReady
		owned := spec.Host == p.registry.Name() || (hostNotReady && p.registry.OwnsKey(s.Key.String()))
		if !owned || (s.Cluster != nil && s.Cluster.UID == uid) || !p.Host.KCP.Cache.HasSynced(spec.Endpoint) {
			continue
		}
		exists, err := p.Host.KCP.Exists(ctx, spec.Endpoint, kube.Clusters.Resource, s.Key, uid)
		if exists || err != nil {
			return reconcile.ErrRetry
		}
		if err := p.delete(ctx, placement); err != nil {
			return err
		}
		if spec.ID != "" {
			slog.Warn("a placed Cluster went without being finalized: its data is kept", "workspace", spec.Workspace,
				"cluster", spec.ClusterName, "id", spec.ID, "datastore", spec.Datastore, "host", spec.Host)
		}
	}
	return nil
}

func (p *multiHost) DropStaleCopy(ctx context.Context, record *state.Cluster) (bool, error) {
	placement := p.Get(types.UID(record.Owner.UID))
	if placement != nil && placement.Spec.Host != p.registry.Name() && placement.Spec.ID == string(record.ID) {
		_, err := p.dropLocalCopy(ctx, record, placement)
		return true, err
	}
	// Another host has finished the deletion, and then undeleted the cluster.
	if record.Lifecycle == state.Deleting && p.registry.PlacedElsewhere(record.ID) {
		return true, p.Teardown.RemoveLocalCopy(ctx, record)
	}
	return false, nil
}

func (p *multiHost) DeletedElsewhere(ctx context.Context, record *state.Cluster) bool {
	if !record.OnPostgres() || p.Host.Store.Dir.Cluster(record.ID).HasBackup() {
		return false
	}
	// If it is placed elsewhere, it has been undeleted there since.
	return p.registry.PlacedElsewhere(record.ID) || p.Host.Store.Databases.IsMissing(ctx, record.ID)
}

// dropLocalCopy removes this host's folder of a cluster that another host has taken. It keeps a folder that may be the
// only copy of something: a SQLite file that has not been sent, the keys of a missing database, or a backup that was
// being loaded.
func (p *multiHost) dropLocalCopy(
	ctx context.Context, record *state.Cluster, placement *v1alpha1.Placement,
) (kept bool, err error) {
	databases, dir := p.Host.Store.Databases, p.Host.Store.Dir.Cluster(record.ID)
	switch login, _ := dir.DatabaseLogin(); {
	case placement.Spec.Epoch <= databases.LocalEpoch(record):
		return true, nil
	case record.Lifecycle == state.Moving:
	case !record.OnPostgres() || (login != nil && dir.HasBackup()):
		return true, p.Teardown.Orphan(ctx, record)
	default:
		if _, err := databases.Server.Epoch(ctx, record.ID); err != nil {
			return true, reconcile.ErrRetry
		}
	}
	slog.Info("another host has the cluster now", record.LogAttr(), "host", placement.Spec.Host)
	return false, p.Teardown.RemoveLocalCopy(ctx, record)
}
