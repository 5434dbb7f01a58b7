package nodepools

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// reconcileDeletions handles the machines whose Cluster, NodePool or NodeClaim is being deleted, and those of a cluster
// that is switched off. It also works while the cluster does not serve.
func reconcileDeletions(ctx context.Context, s *scope) (err error) {
	for _, m := range s.machines {
		if !isTerminating(m) {
			err = errors.Join(err, reconcileDeletion(ctx, s, m))
		}
	}
	return err
}

func reconcileDeletion(ctx context.Context, s *scope, m *machine) error {
	switch claim := s.Claim(m.Name); {
	case s.isClusterDeleting() || (s.Cluster != nil && string(s.Cluster.UID) != m.Owner.UID):
		// Volumes do not hold up a Cluster's deletion, or they would block that of a binding or a workspace.
		s.terminate(m, "its Cluster has been deleted")
	case s.isPoweredOff() && !mayHoldVolumes(s, m):
		s.terminate(m, "its Cluster is switched off")
	case m.pool.isDeleting():
		return deleteMachine(ctx, s, m, "its NodePool has been deleted")
	case claim != nil && claim.DeletionTimestamp != nil:
		return deleteMachine(ctx, s, m, "its NodeClaim has been deleted")
	case m.DeleteRequested:
		return deleteMachine(ctx, s, m, m.Message)
	case m.pool == nil:
		if gone, err := isGoneFromKCP(ctx, s, m, kube.NodePools.Resource, m.Pool, m.PoolUID); !gone {
			return err
		}
		return deleteMachine(ctx, s, m, "its NodePool has gone")
	}
	return nil
}

// deleteMachine takes the next step for a machine that a user has deleted. Its drain has a time limit, because that
// user is waiting.
func deleteMachine(ctx context.Context, s *scope, m *machine, why string) (err error) {
	var clusterGone bool
	if s.Cluster == nil {
		clusterGone, err = isGoneFromKCP(ctx, s, m, kube.Clusters.Resource, m.Owner.Name, m.Owner.UID)
	}
	switch {
	case clusterGone:
		s.terminate(m, "its Cluster has gone")
	case mayHoldVolumes(s, m) && !mayDiscardVolumes(s, m):
		m.waitsForVolumes = true
		if m.DeleteRequested && m.HoldsVolume { // the volume came after the drain began, so the drain is cancelled
			m.DeleteRequested = false
			s.store.Save(m.Machine)
		}
	case s.isPoweredOff():
		s.terminate(m, why)
	case !m.DeleteRequested:
		m.DeleteRequested, m.Since = true, s.now
		s.markForDeletion(m, why)
		s.requeueAfter(0)
	case s.elapsedOrRequeue(m.Since, drainTimeout):
		s.terminate(m, "its node could not be drained")
	}
	return err
}

// isGoneFromKCP reports whether kcp confirms that an object in a machine's workspace has gone. Its absence from the
// cache proves nothing.
func isGoneFromKCP(
	ctx context.Context, s *scope, m *machine, resource schema.GroupVersionResource, name, uid string,
) (bool, error) {
	if !s.config.KCP.Cache.HasSynced(m.Owner.Endpoint) {
		return false, nil
	}
	key := kcpwatch.Key{LogicalCluster: s.key.LogicalCluster, Name: name}
	found, err := s.config.KCP.Exists(ctx, m.Owner.Endpoint, resource, key, types.UID(uid))
	return err == nil && !found, err
}
