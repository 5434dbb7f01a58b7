package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// recordDelay is how long another host's record may take to arrive after that host has created its Snapshot.
const recordDelay = time.Minute

// reconcileTake gives a Snapshot its record, normally by copying its cluster.
func (r *reconciler) reconcileTake(ctx context.Context, s *snapshotScope) error {
	if s.record != nil {
		return nil
	}
	owner, cause := s.owner(), causeOf(s.object)
	id := state.SnapshotID(owner.LogicalCluster, owner.UID)
	record := &state.Snapshot{ID: id, Owner: owner, ClusterName: s.key.Name}
	isForExistingCopy := cause == v1alpha1.CauseRecovery || cause == v1alpha1.CauseRestore
	switch {
	case wasTaken(s.object):
		return r.rebuildRecord(ctx, record)
	case hasFailed(s.object):
		return failPermanently(ctx, s, "it could not be taken")
	case isForExistingCopy && r.Hosts.MultiHost() && time.Since(s.object.CreationTimestamp.Time) < recordDelay:
		return reconcile.ErrRetry
	case s.object.Spec.Imported && hasTickets(s.object):
		return reconcile.Waiting(v1alpha1.ReasonTaking, "receiving the file")
	case s.object.Spec.Imported:
		return failPermanently(ctx, s, "only kubectl slipway snapshot import can give it data")
	}
	if err := bindToCluster(ctx, s); err != nil {
		return err
	}

	err := r.copyCluster(ctx, s, record)
	obstacle := reconcile.StateOf(err)
	if obstacle.Reason != "" && ctx.Err() == nil && r.barriers.isWaitingFor(s.key, s.object.UID) {
		why := "it could not be taken before its Cluster was deleted or restored: " + obstacle.Message
		return errors.Join(err, failPermanently(ctx, s, why))
	}
	return err
}

// rebuildRecord looks for the data of a Snapshot whose record the host has lost, as after the restore of an older
// backup. The Snapshot is never taken again, because that would put another moment under the same name.
func (r *reconciler) rebuildRecord(ctx context.Context, record *state.Snapshot) error {
	err := r.data.RebuildRecord(ctx, record)
	if errors.Is(err, filestore.ErrNotFound) {
		return reconcile.Polling(v1alpha1.ReasonDataMissing,
			"the host has no data for this Snapshot: ask the operator to put it back, or delete this")
	}
	if err != nil {
		return withTenantMessage(fmt.Errorf("look for %s: %w", record.Owner.Name, err))
	}
	return r.records.Add(record)
}

// bindToCluster ties a Snapshot to the UID of its Cluster, and returns nil if that is the scope's Cluster. If the
// Cluster has gone, or there was none, the Snapshot fails permanently.
func bindToCluster(ctx context.Context, s *snapshotScope) error {
	if s.object.Annotations[v1alpha1.ClusterUIDAnnotation] != "" && targetsCluster(s.object, s.cluster) &&
		v1alpha1.MayUse(s.object, s.cluster) {
		return nil
	}
	// The cached Cluster can be older than the cached Snapshot, so kcp is asked.
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	cluster, err := kube.Clusters.On(s.workspace.Client).Get(ctx, s.key.Name)
	if err != nil && !kube.IsObjectNotFound(err, s.key.Name) {
		return fmt.Errorf("read the Cluster: %w", err)
	}
	if !targetsCluster(s.object, cluster) {
		return failPermanently(ctx, s,
			"the Cluster "+s.key.Name+" did not exist when this Snapshot was created, or has been deleted since")
	}
	if !v1alpha1.MayUse(s.object, cluster) {
		return failPermanently(ctx, s, "the Cluster "+s.key.Name+" has another owner")
	}

	if err := s.annotate(ctx, v1alpha1.ClusterUIDAnnotation, cluster.UID); err != nil {
		return err
	}
	if !targetsCluster(s.object, s.cluster) {
		return reconcile.ErrRetry // The cache lags.
	}
	return nil
}

// copyCluster takes the snapshot. An error without a reason is a failure to talk to kcp.
func (r *reconciler) copyCluster(ctx context.Context, s *snapshotScope, record *state.Snapshot) error {
	if s.source == nil {
		s.source = r.loadSource(s.clusterScope) // The cluster may have served since the reconciliation began.
	}
	if s.source == nil {
		return reconcile.Waiting(v1alpha1.ReasonWaitingForCluster,
			"Cluster %s has no data to copy yet: see its Ready condition", s.key.Name)
	}
	if err := r.checkDisk(ctx, s); err != nil {
		return err
	}
	done, err := r.reserve(ctx, s)
	defer done()
	if err != nil {
		return policies.WithOutcome(err, "it is taken when there is room")
	}

	// A copy can take long, so this status is written at once. A retry keeps showing why the last copy failed.
	switch readyOf(s.object).Reason {
	case "", v1alpha1.ReasonWaitingForCluster, v1alpha1.ReasonPolicyLimit, v1alpha1.ReasonLimitReached:
		if err := s.updateStatus(ctx, conditions.New(v1alpha1.ReasonTaking, "copying the cluster's data")); err != nil {
			return err
		}
	}
	if err := r.data.Write(ctx, record, r.data.ClusterCopier(ctx, s.source)); err != nil {
		return withTenantMessage(fmt.Errorf("take %s: %w", s.object.Name, err))
	}
	slog.Info("took a snapshot", r.KCP.LogAttr(s.key), "snapshot", s.object.Name, "id", record.ID, "bytes", record.Size)
	s.record = record
	if !record.Stored {
		s.ready = conditions.New(v1alpha1.ReasonTaking, "moving the copy to the store")
	}
	return nil
}

// loadSource returns the record of the scope's Cluster, or nil if this host has no data of it to copy. The Cluster's
// own conditions say why.
func (r *reconciler) loadSource(s *clusterScope) *state.Cluster {
	id, err := r.Dir.Names().Resolve(state.ObjectName(s.key.LogicalCluster.String(), s.key.Name))
	if err != nil {
		return nil
	}
	source, err := r.Dir.Cluster(id).Load()
	if err != nil || source.Owner.UID != string(s.cluster.UID) || source.Lifecycle == state.Deleting {
		return nil
	}
	if served, _ := r.Dir.Cluster(id).Served(); served.Version == "" {
		return nil
	}
	source.Access = s.cluster.Spec.EffectiveAccess(source.Inherited) // The record may not have the latest spec yet.
	return source
}

// failPermanently marks a Snapshot that will never be taken, and always returns an error. The status is written before
// the annotation, because only the status keeps the cause. A Snapshot that has failed already keeps its first message.
func failPermanently(ctx context.Context, s *snapshotScope, why string) error {
	if s.ready = readyOf(s.object); s.ready.Reason != v1alpha1.ReasonNotTaken {
		s.ready = conditions.New(v1alpha1.ReasonNotTaken, "%s; delete this Snapshot, and create another", why)
	}
	if err := s.updateStatus(ctx, s.ready); err != nil {
		return err
	}
	return cmp.Or(s.annotate(ctx, v1alpha1.NotTakenAnnotation, s.object.UID), errDone)
}
