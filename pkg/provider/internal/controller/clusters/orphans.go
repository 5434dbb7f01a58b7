package clusters

import (
	"context"
	"fmt"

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
