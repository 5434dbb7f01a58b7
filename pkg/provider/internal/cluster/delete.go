package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/snapshots"
)

var errNotKept = errors.New("keep a last snapshot")

// finalize needs nothing of the workspace but the object: when a binding or a workspace is being
// deleted, its Secrets and namespaces go in any order.
func (p *pass) finalize(ctx context.Context) error {
	if !slices.Contains(p.object.Finalizers, v1alpha1.ClusterFinalizer) {
		// Another finalizer holds the object, and someone took ours away.
		if p.record == nil {
			return nil
		}
		return p.retire(ctx, p.record, state.Orphaned)
	}
	if p.status.Phase != v1alpha1.ClusterDeleting {
		p.status.Phase = v1alpha1.ClusterDeleting
		p.setCondition(v1alpha1.ConditionReady, verdict{v1alpha1.ReasonDeleting, "stopping the control plane and removing its data"})
	}
	if err := p.writeStatus(ctx); apierrors.IsConflict(err) {
		return err
	}
	if p.record != nil {
		p.record.LastSpec, p.record.CNI = nil, p.object.Spec.Networking.CNI
		if p.config.Snapshots.Retains(p.object) && !p.dataLost {
			p.record.LastSpec = &p.object.Spec
		}
		if err := p.retire(ctx, p.record, state.Deleting); errors.Is(err, errNotKept) {
			why := snapshots.Explain(err)
			p.setCondition(v1alpha1.ConditionReady, verdict{why.Reason, "a last snapshot has to be kept, and " + why.Message + "; to delete the cluster without one, set spec.ttl"})
			return errors.Join(err, p.writeStatus(ctx))
		} else if err != nil {
			return errors.Join(p.hostError("remove the cluster's data", err), p.writeStatus(ctx))
		}
	}
	// kcp's garbage collector gets what these miss, only later.
	if err := errors.Join(p.ownDelivery(p.object.KubeconfigSecret()).remove(ctx), p.unmount(ctx, p.workspace.CachedChild(p.object.Name))); err != nil {
		slog.Debug("delete the Secret and the mount", p.config.KCP.About(p.key), "error", err)
	}
	if m := p.config.Fleets.Remaining(p.object); m != nil {
		p.setCondition(v1alpha1.ConditionReady, verdict{v1alpha1.ReasonDeleting, fmt.Sprintf("waiting for the machine %s to be destroyed: %s", m.Name, m.Message)})
		return errors.Join(p.writeStatus(ctx), errWaiting)
	}
	if p.placement != nil {
		if err := p.config.Hosts.Unplace(ctx, p.placement); err != nil {
			return err
		}
	} else if placed, err := p.config.Hosts.IsPlaced(ctx, p.object.UID); err != nil {
		return fmt.Errorf("look for the Placement: %w", err)
	} else if placed { // just now, so it is for that host to finish: see createPlaced
		return errWaiting
	}
	return objects.Release(ctx, kube.Clusters.On(p.workspace.Client), p.object, v1alpha1.ClusterFinalizer)
}

// reconcileStray handles a record whose object is not in the cache. That alone proves nothing.
func (c *Controller) reconcileStray(ctx context.Context, record *state.Cluster) error {
	if placed := c.config.Hosts.Placement(types.UID(record.Owner.UID)); placed != nil && placed.Spec.Host != c.config.Hosts.Name() && placed.Spec.ID == string(record.ID) {
		_, err := c.giveUp(ctx, record, placed)
		return err
	}
	if record.Lifecycle != state.Active && record.Lifecycle != state.Moving {
		return c.retire(ctx, record, record.Lifecycle) // a killed provider may not have finished
	}
	if !c.config.KCP.Settled(record.Owner.Endpoint) {
		return nil
	}
	exists, err := c.config.KCP.Exists(ctx, record.Owner.Endpoint, kube.Clusters.Resource, keyOf(record), types.UID(record.Owner.UID))
	if err != nil {
		return fmt.Errorf("ask kcp whether the object of %s exists: %w", record.ID, err)
	}
	if exists {
		return errWaiting
	}
	// Another host has deleted it while this one was away.
	if c.config.Hosts.Shared() && record.OnPostgres() && !c.records.dir.Cluster(record.ID).HasBackup() && c.records.databases.isGone(ctx, record.ID) {
		return c.removeFolder(ctx, record)
	}
	return c.retire(ctx, record, state.Orphaned)
}

// retire stops a cluster for good. Its data goes only if its finalizer, now or earlier, said so.
func (c *Controller) retire(ctx context.Context, record *state.Cluster, to state.Lifecycle) error {
	log := slog.With(record.About())
	if record.Lifecycle != to && record.Lifecycle != state.Deleting {
		record.Lifecycle = to
		// Deleting has to work on a full disk. The lock keeps keepers away until the folder is gone.
		if err := c.records.save(record); err != nil && to != state.Deleting {
			return err
		}
		if to == state.Orphaned {
			log.Warn("the object went without being finalized: stopping the cluster and keeping its data")
		}
	}
	c.keepers.unfollow(record.ID)
	c.records.unname(keyOf(record), record.ID)
	lock, err := c.keepers.Stop(ctx, record.ID)
	if err != nil {
		return err
	}
	defer lock.Close()
	defer c.config.Vaults.Retire(ctx, record)
	if record.Lifecycle != state.Deleting {
		return nil
	}
	if err := c.config.Snapshots.KeepCluster(context.WithoutCancel(ctx), record); snapshot.IsLost(err) { // however large it is
		log.Warn("no last snapshot can be taken: keeping the cluster's folder", "error", err)
		record.Lifecycle = state.Orphaned
		return c.records.save(record)
	} else if err != nil {
		return fmt.Errorf("%w: %w", errNotKept, err)
	}
	if err := c.dropDatabase(ctx, record); err != nil {
		return err
	}
	if err := errors.Join(c.records.dir.ReleaseNodePorts(record.ID), c.records.remove(record)); err != nil {
		return err
	}
	log.Info("deleted")
	return nil
}
