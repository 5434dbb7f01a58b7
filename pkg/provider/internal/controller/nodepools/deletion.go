package nodepools

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// doomUnwanted dooms the machines whose Cluster, NodePool or NodeClaim is going, and those of a cluster that is off. It
// works while the cluster does not answer.
func (r *round) doomUnwanted(ctx context.Context) (err error) {
	r.waiting = map[string]bool{}
	for _, m := range r.machines {
		if !isLeaving(m) {
			err = errors.Join(err, r.doomIfUnwanted(ctx, m))
		}
	}
	return err
}

func (r *round) doomIfUnwanted(ctx context.Context, m *state.Machine) error {
	// Volumes do not hold up a Cluster's deletion, or they would block that of a binding or a workspace.
	if r.Cluster != nil && (r.Cluster.DeletionTimestamp != nil || string(r.Cluster.UID) != m.Owner.UID) {
		r.discard(m, "its Cluster has been deleted")
		return nil
	}
	if r.isOff() && !r.mayHoldVolumes(m) {
		r.discard(m, "its Cluster is switched off")
		return nil
	}
	why, err := r.whyDeleted(ctx, m)
	if why == "" {
		return err
	}
	var clusterGone bool
	if r.Cluster == nil {
		clusterGone, err = r.isGone(ctx, m, kube.Clusters.Resource, m.Owner.Name, m.Owner.UID)
	}
	switch {
	case clusterGone:
		r.discard(m, "its Cluster has gone")
	case r.mayHoldVolumes(m) && !r.mayDiscardVolumes(m):
		r.waiting[m.Name] = true
		if m.DeleteRequested && m.HoldsVolume { // the volume has come since, so judge calls the drain off
			m.DeleteRequested = false
			r.ledger.save(m)
		}
	case r.isOff():
		r.discard(m, why)
	case !m.DeleteRequested:
		r.startDeletion(m, why)
	case r.passed(m.Since.Add(drainLimit)):
		r.discard(m, "its node could not be drained")
	}
	return err
}

// whyDeleted returns "" unless a user has deleted a machine, through its NodePool or its NodeClaim.
func (r *round) whyDeleted(ctx context.Context, m *state.Machine) (string, error) {
	switch p, claim := r.poolOf(m), r.Claim(m.Name); {
	case p != nil && p.DeletionTimestamp != nil:
		return "its NodePool has been deleted", nil
	case claim != nil && claim.DeletionTimestamp != nil:
		return "its NodeClaim has been deleted", nil
	case m.DeleteRequested:
		return m.Message, nil
	case p != nil:
		return "", nil
	}
	if gone, err := r.isGone(ctx, m, kube.NodePools.Resource, m.Pool, m.PoolUID); !gone {
		return "", err
	}
	return "its NodePool has gone", nil
}

// isGone asks kcp about an object in a machine's workspace. That a cache lacks it proves nothing.
func (r *round) isGone(
	ctx context.Context, m *state.Machine, resource schema.GroupVersionResource, name, uid string,
) (bool, error) {
	if !r.config.KCP.Cache.HasSynced(m.Owner.Endpoint) {
		return false, nil
	}
	key := kcpwatch.Key{LogicalCluster: r.key.LogicalCluster, Name: name}
	exists, err := r.config.KCP.Exists(ctx, m.Owner.Endpoint, resource, key, types.UID(uid))
	return err == nil && !exists, err
}

// startDeletion dooms a machine that a user has deleted. Its drain has a time limit, since that user waits.
func (r *round) startDeletion(m *state.Machine, why string) {
	m.DeleteRequested, m.Since = true, r.now
	r.doom(m, why)
	r.wakeAt(r.now)
}
