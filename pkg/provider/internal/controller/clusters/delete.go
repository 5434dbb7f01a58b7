package clusters

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/credentials"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/mount"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/teardown"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// reconcileDelete runs the finalizer. It waits for pending Snapshots and for machines, but not for Secrets or
// namespaces, which a deleted workspace removes in any order.
//
// Every phase runs again on a retry, and s.Record may be nil. Cleanup on the host belongs in teardown.Delete, which
// also finishes the deletion of a cluster whose Cluster has gone.
func (r *reconciler) reconcileDelete(ctx context.Context, s *scope.Scope) error {
	if slices.Contains(s.Cluster.Finalizers, v1alpha1.ClusterFinalizer) {
		return reconcile.RunPhases(ctx, s,
			r.markDeleting,
			r.awaitSnapshots,
			r.deleteData,
			r.finalizeDependents,
			r.awaitMachines,
			r.placer.DeletePlacement,
			removeFinalizer,
		)
	}
	// Someone has removed our finalizer, and another one holds the object.
	if s.Record != nil {
		return r.teardown.Orphan(ctx, s.Record)
	}
	return nil
}

// markDeleting writes the status at once, because the later phases can take long. If that write fails, the later phases
// still run, unless the failure is a conflict.
func (r *reconciler) markDeleting(ctx context.Context, s *scope.Scope) error {
	s.StatusKnown = true
	if s.Status.Phase != v1alpha1.ClusterDeleting {
		action := "removing its data"
		if s.Status.ID != "" && r.Snapshots.Retention.Retains(s.Cluster) {
			action = "keeping its data for an undelete"
		}
		s.Status.Phase = v1alpha1.ClusterDeleting
		s.SetCondition(v1alpha1.ConditionReady,
			conditions.New(v1alpha1.ReasonDeleting, "stopping the control plane, and %s", action))
	}
	if err := s.UpdateStatus(ctx); apierrors.IsConflict(err) {
		s.StatusKnown = false
		return err
	}
	return nil
}

func (r *reconciler) awaitSnapshots(ctx context.Context, s *scope.Scope) error {
	err := r.restorer.AwaitEarlierSnapshots(ctx, s, "deletion", v1alpha1.ReasonDeleting)
	return s.NotReady(v1alpha1.ClusterDeleting, err)
}

func (r *reconciler) deleteData(ctx context.Context, s *scope.Scope) error {
	if s.Record == nil {
		return nil
	}
	if err := r.prepareLastSnapshot(ctx, s); err != nil {
		return err
	}
	err := r.teardown.Delete(ctx, s.Record)
	if errors.Is(err, teardown.ErrLastSnapshot) {
		cause := snapshotdata.Explain(err)
		return s.NotReady(v1alpha1.ClusterDeleting, reconcile.Failed(err, cause.Reason,
			"cannot keep the cluster for an undelete: %s; to delete it for good, run kubectl slipway delete --purge %s",
			cause.Message, s.Key.Name))
	}
	if err != nil {
		return s.HostError("remove the cluster's data", err)
	}
	if s.Record.Lifecycle == state.Orphaned {
		s.Workspace.RecordEvent(ctx, s.OwnerRef(), corev1.EventTypeWarning, v1alpha1.ReasonDataMissing,
			"the cluster's files are damaged, so it can be undeleted only if the operator mends them; "+
				"the host keeps them")
	}
	return nil
}

// prepareLastSnapshot puts what an undelete needs into s.Record, unless the cluster is being purged. Teardown.Delete
// saves the record.
func (r *reconciler) prepareLastSnapshot(ctx context.Context, s *scope.Scope) error {
	retained := r.Snapshots.Retention.Retains(s.Cluster)
	if err := r.restorer.FinishUndelete(ctx, s); err != nil {
		return err
	}
	if retained && s.Record.Restore.Load != nil {
		if err := r.restorer.ResumeLoad(ctx, s); err != nil {
			return err
		}
	}
	record := s.Record
	record.Access = s.Cluster.Spec.EffectiveAccess(record.Inherited)
	// A failure is only logged, because deleting has to work on a full disk.
	if err := r.Snapshots.Sources.BackfillAccess(s.Key.LogicalCluster, record.ID, record.Access); err != nil {
		slog.Warn("note a deleted cluster's access in its snapshots", record.LogAttr(), "error", err)
	}
	record.LastSpec, record.LastLabels = nil, nil
	if !retained || s.DatabaseMissing {
		return nil
	}
	record.LastSpec, record.LastLabels = &s.Cluster.Spec, s.Cluster.Labels
	record.OwnerUser = v1alpha1.OwnerOf(s.Cluster)
	// An earlier reconciliation has chosen the certificates already, and may itself have deleted the Secret.
	if record.Lifecycle == state.Deleting {
		return nil
	}
	valid, err := credentials.ValidAtDeletion(ctx, s)
	if err == nil {
		record.AdminCertificates = valid
	}
	return err
}

// finalizeDependents makes the Cluster the owner of the objects that name it, so that they are garbage collected with
// it. It also creates the DeletedCluster, and deletes the kubeconfig Secret and the mount.
func (r *reconciler) finalizeDependents(ctx context.Context, s *scope.Scope) error {
	client := s.Workspace.Client
	if err := errors.Join(
		objects.AdoptUnbound(ctx, kube.Credentials.On(client), s.Cluster),
		objects.AdoptUnbound(ctx, kube.JoinTokens.On(client), s.Cluster),
		objects.AdoptUnbound(ctx, kube.NodePools.On(client), s.Cluster),
	); err != nil {
		return err
	}
	if err := r.Snapshots.Deleted.Publish(ctx, s.Workspace, s.Cluster); err != nil {
		return err
	}
	// If these deletions fail, kcp's garbage collector makes them later.
	if err := errors.Join(credentials.DeleteKubeconfig(ctx, s), mount.Delete(ctx, s)); err != nil {
		slog.Debug("delete the Secret and the mount", r.Host.KCP.LogAttr(s.Key), "error", err)
	}
	return nil
}

func (r *reconciler) awaitMachines(_ context.Context, s *scope.Scope) error {
	if machine := r.NodePools.RemainingMachine(s.Cluster); machine != nil {
		return s.NotReady(v1alpha1.ClusterDeleting, reconcile.Polling(v1alpha1.ReasonDeleting,
			"waiting for the machine %s to be destroyed: %s", machine.Name, machine.Message))
	}
	return nil
}

func removeFinalizer(ctx context.Context, s *scope.Scope) error {
	s.StatusKnown = false // the object may be gone by the time of the deferred write
	return objects.RemoveFinalizer(ctx, s.Client(), s.Cluster, v1alpha1.ClusterFinalizer)
}
