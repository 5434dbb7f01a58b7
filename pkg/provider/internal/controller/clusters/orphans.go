package clusters

import (
	"context"
	"fmt"
	"log/slog"

	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// reconcileOrphans handles the records and Placements under the key whose Clusters are not in the cache. A failure does
// not hold up the present Cluster of that name.
func (r *reconciler) reconcileOrphans(ctx context.Context, s *scope.Scope) error {
	for _, record := range s.Orphans {
		s.AddError(r.reconcileOrphan(ctx, record))
	}
	s.AddError(r.placer.DeleteOrphanedPlacements(ctx, s))
	return nil
}

// reconcileOrphan stops a cluster only once kcp itself has said that its Cluster is gone. The cache alone proves
// nothing.
func (r *reconciler) reconcileOrphan(ctx context.Context, record *state.Cluster) error {
	if handled, err := r.placer.DropStaleCopy(ctx, record); handled {
		return err
	}
	if record.Lifecycle != state.Active && record.Lifecycle != state.Moving {
		return r.teardown.Resume(ctx, record)
	}
	owner := record.Owner
	if !r.Host.KCP.Cache.HasSynced(owner.Endpoint) {
		return nil
	}
	key, uid := kcpwatch.KeyOfOwner(record.Owner), types.UID(owner.UID)
	exists, err := r.Host.KCP.Exists(ctx, owner.Endpoint, kube.Clusters.Resource, key, uid)
	switch {
	case err != nil:
		return fmt.Errorf("ask kcp whether the object of %s exists: %w", record.ID, err)
	case exists:
		return reconcile.ErrRetry
	case r.placer.DeletedElsewhere(ctx, record):
		return r.teardown.RemoveLocalCopy(ctx, record)
	}
	return r.teardown.Orphan(ctx, record)
}

// deletedDuringCreation reports whether this reconciliation has created an empty cluster for a Cluster that has already
// gone. It is false if kcp does not answer.
//
// The finalizer does not rule this out. If kcp is already handling a delete request, adding a finalizer succeeds, but
// the object is still deleted.
func deletedDuringCreation(ctx context.Context, s *scope.Scope) bool {
	if !s.JustCreatedEmpty || s.Provisioned() {
		return false
	}
	exists, err := s.Host.KCP.Exists(ctx, s.Workspace.Endpoint, kube.Clusters.Resource, s.Key, s.Cluster.UID)
	return err == nil && !exists
}

// undoCreation removes the empty cluster that this reconciliation has created, without a last snapshot. A later
// reconciliation must not make that decision, because by then the cluster may hold data.
func (r *reconciler) undoCreation(ctx context.Context, s *scope.Scope) error {
	slog.Info("the Cluster was deleted during its creation: removing the empty cluster", s.Record.LogAttr())
	if err := r.teardown.Delete(ctx, s.Record); err != nil {
		return err
	}
	return r.placer.DeletePlacement(ctx, s)
}
