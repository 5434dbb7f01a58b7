package clusters

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

var errNotKept = errors.New("keep a last snapshot")

// finalize waits for nothing of the workspace but the object and its Snapshots: when a binding or a workspace is
// being deleted, its Secrets and namespaces go in any order.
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
		message := "stopping the control plane, and removing its data"
		if p.config.Snapshots.Retains(p.object) {
			message = "stopping the control plane, and keeping its data for an undelete"
		}
		p.setCondition(v1alpha1.ConditionReady, verdict{v1alpha1.ReasonDeleting, message})
	}
	if err := p.writeStatus(ctx); apierrors.IsConflict(err) {
		return err
	}
	if err := p.awaitSnapshots(ctx); err != nil {
		return err
	}
	if p.record != nil {
		if err := p.prepareToKeep(ctx); err != nil {
			return err
		}
		if err := p.retire(ctx, p.record, state.Deleting); errors.Is(err, errNotKept) {
			why := snapshots.Explain(err)
			p.setCondition(v1alpha1.ConditionReady, verdict{why.Reason, "cannot keep the cluster for an undelete: " + why.Message +
				"; to delete it for good, run kubectl slipway delete --purge " + p.key.Name})
			return errors.Join(err, p.writeStatus(ctx))
		} else if err != nil {
			return errors.Join(p.hostError("remove the cluster's data", err), p.writeStatus(ctx))
		}
		if p.record.Lifecycle == state.Orphaned {
			p.workspace.RecordEvent(ctx, p.ownerReference(), corev1.EventTypeWarning, v1alpha1.ReasonDataMissing, "the cluster's files are damaged, so it can be undeleted only if the operator mends them; the host keeps them")
		}
	}
	client := p.workspace.Client
	if err := errors.Join(
		objects.AdoptUnbound(ctx, kube.Credentials.On(client), p.object),
		objects.AdoptUnbound(ctx, kube.JoinTokens.On(client), p.object),
		objects.AdoptUnbound(ctx, kube.NodePools.On(client), p.object),
	); err != nil {
		return err
	}
	if err := p.config.Snapshots.Deleted.Publish(ctx, p.workspace, p.object); err != nil {
		return err
	}
	// kcp's garbage collector gets what these miss, only later.
	if err := errors.Join(p.ownDelivery(p.object.KubeconfigSecret()).remove(ctx), p.unmount(ctx, p.workspace.CachedChild(p.object.Name))); err != nil {
		slog.Debug("delete the Secret and the mount", p.config.KCP.LogAttr(p.key), "error", err)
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
	return objects.RemoveFinalizer(ctx, kube.Clusters.On(p.workspace.Client), p.object, v1alpha1.ClusterFinalizer)
}

// awaitSnapshots returns nil once the Snapshots that were asked for before the deletion have been taken, or have failed.
func (p *pass) awaitSnapshots(ctx context.Context) error {
	pending, err := p.config.Snapshots.Barriers.Pending(ctx, p.workspace, p.object, "deletion")
	if err != nil || len(pending) == 0 {
		return err
	}
	p.setCondition(v1alpha1.ConditionReady, verdict{v1alpha1.ReasonDeleting, waitingForSnapshots(pending)})
	return errors.Join(errWaiting, p.writeStatus(ctx))
}

// prepareToKeep notes in the record what an undelete needs, unless the cluster is not to be kept. retire saves that.
func (p *pass) prepareToKeep(ctx context.Context) (err error) {
	if err := p.finishUndelete(ctx); err != nil {
		return err
	}
	if p.record.Restore.Load != nil && p.config.Snapshots.Retains(p.object) {
		if err := p.recoverLoad(ctx); err != nil {
			return err
		}
	}
	p.record.Access = p.object.Spec.EffectiveAccess(p.record.Inherited)
	if err := p.config.Snapshots.BackfillAccess(p.key.LogicalCluster, p.record.ID, p.record.Access); err != nil { // deleting has to work on a full disk
		slog.Warn("note a deleted cluster's access in its snapshots", p.record.LogAttr(), "error", err)
	}
	p.record.LastSpec, p.record.LastLabels = nil, nil
	if !p.config.Snapshots.Retains(p.object) || p.dataLost {
		return nil
	}
	p.record.LastSpec, p.record.LastLabels = &p.object.Spec, p.object.Labels
	if p.record.Lifecycle == state.Deleting { // an earlier pass has chosen the certificates, and may itself have deleted the Secret
		return nil
	}
	p.record.Credentials, err = p.unrevokedKubeconfigs(ctx)
	return err
}

// reconcileStray handles a record whose object is not in the cache. That alone proves nothing.
func (c *Controller) reconcileStray(ctx context.Context, record *state.Cluster) error {
	if placed := c.config.Hosts.Placement(types.UID(record.Owner.UID)); placed != nil && placed.Spec.Host != c.config.Hosts.Name() && placed.Spec.ID == string(record.ID) {
		_, err := c.giveUp(ctx, record, placed)
		return err
	}
	if record.Lifecycle == state.Deleting && c.config.Hosts.PlacedElsewhere(record.ID) { // another host has finished that, and undeleted it
		return c.removeFolder(ctx, record)
	}
	// The operator may have mended the files of a cluster that was too damaged for a last snapshot. Reading them can take
	// long, so each run of the provider tries once.
	if record.Lifecycle == state.Orphaned && record.LastSpec != nil && !c.config.Hosts.PlacedElsewhere(record.ID) {
		if _, tried := c.triedOrphans.LoadOrStore(record.ID, nil); !tried {
			return c.retire(ctx, record, state.Deleting)
		}
	}
	if record.Lifecycle != state.Active && record.Lifecycle != state.Moving {
		return c.retire(ctx, record, record.Lifecycle) // a killed provider may not have finished
	}
	if !c.config.KCP.Cache.HasSynced(record.Owner.Endpoint) {
		return nil
	}
	exists, err := c.config.KCP.Exists(ctx, record.Owner.Endpoint, kube.Clusters.Resource, keyOf(record), types.UID(record.Owner.UID))
	if err != nil {
		return fmt.Errorf("ask kcp whether the object of %s exists: %w", record.ID, err)
	}
	if exists {
		return errWaiting
	}
	// Another host has deleted it while this one was away, and it may have been undeleted there.
	if c.config.Hosts.MultiHost() && record.OnPostgres() && !c.records.dir.Cluster(record.ID).HasBackup() &&
		(c.config.Hosts.PlacedElsewhere(record.ID) || c.records.databases.isGone(ctx, record.ID)) {
		return c.removeFolder(ctx, record)
	}
	return c.retire(ctx, record, state.Orphaned)
}

// retire stops a cluster for good. Its data goes only if its finalizer, now or earlier, said so.
func (c *Controller) retire(ctx context.Context, record *state.Cluster, to state.Lifecycle) error {
	log := slog.With(record.LogAttr())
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
		c.triedOrphans.Store(record.ID, nil)
		return c.records.save(record)
	} else if err != nil {
		return fmt.Errorf("%w: %w", errNotKept, err)
	}
	if err := c.dropDatabase(ctx, record); err != nil {
		return err
	}
	if err := errors.Join(c.records.dir.NodePorts().Release(record.ID), c.records.remove(record)); err != nil {
		return err
	}
	log.Info("deleted")
	return nil
}
