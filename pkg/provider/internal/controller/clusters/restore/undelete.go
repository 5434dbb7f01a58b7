package restore

import (
	"context"
	"errors"
	"os"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/desired"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/rollout"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	// undeleteGracePeriod is how long the record of an undelete may take to reach this host from another.
	undeleteGracePeriod = 30 * time.Second
	// idRetryDelay is short, because an id is usually in use only until a deletion has removed the cluster's folder.
	idRetryDelay = 3 * time.Second
)

// UndeletedFrom returns the name of the DeletedCluster whose data a Cluster is still to be given, if any.
func UndeletedFrom(s *scope.Scope) string {
	return s.Cluster.Annotations[v1alpha1.UndeletedFromAnnotation]
}

// Undelete creates a cluster with the data and the identity of a deleted one, and sets s.Record. While it has to wait,
// its error has a reason.
func (r *Restorer) Undelete(ctx context.Context, s *scope.Scope) error {
	source := r.snapshots.Deleted.Find(s.Cluster)
	if source == nil {
		r.Cancel(s.Key)
		left := time.Until(s.Cluster.CreationTimestamp.Add(undeleteGracePeriod))
		if left > 0 && s.Host.Registry.MultiHost() {
			s.RequeueAfter(left)
			return reconcile.Waiting(v1alpha1.ReasonRestoring, "looking for the deleted cluster")
		}
		return reconcile.Stalled(v1alpha1.ReasonRestoreFailed, "the DeletedCluster %.100s has expired or been purged: "+
			"delete this Cluster, and see kubectl slipway list --deleted", UndeletedFrom(s))
	}
	if err := r.placer.RaiseEpoch(ctx, s, source.Undelete.Epoch); err != nil {
		return err
	}
	release, err := releaseForUndelete(s, source)
	if err != nil {
		return err
	}
	inUse, err := idInUse(ctx, s, source.Contents.Cluster, source.Undelete.Epoch)
	if err != nil {
		return err
	}
	if inUse {
		r.Cancel(s.Key)
		s.RequeueAfter(idRetryDelay)
		return reconcile.Waiting(v1alpha1.ReasonRestoring, "waiting for the deleted cluster's id to be free; "+
			"if that lasts, another cluster has it: ask the operator for a clone, with slipway recover")
	}

	verified, err := r.poll(s, source, "")
	if err != nil {
		return err
	}
	record := desired.NewRecord(s, undeletedRecord(source, s.Cluster), release)
	if verified.ClusterKeys == nil { // the first release kept no keys
		record.ID = state.NewID()
	}
	return r.finish(s.Key, verified, createFromSnapshot(ctx, s, verified, record, verified.ClusterKeys))
}

// releaseForUndelete returns the release that a deleted cluster ran, if the catalog still has that. Otherwise it
// picks one as for a clone.
func releaseForUndelete(s *scope.Scope, source *state.Snapshot) (state.Release, error) {
	listed, found := s.Host.Catalog.Load().Version(source.Contents.Version)
	if !found {
		return rollout.ForSnapshot(s, source.Contents.Version, state.Release{})
	}
	return state.Release{Version: listed.Version, Binary: listed.Binary, Channel: source.Last.Channel}, nil
}

// undeletedRecord returns what a cluster keeps of its earlier record, for the Cluster that it has now.
func undeletedRecord(source *state.Snapshot, cluster *v1alpha1.Cluster) state.Cluster {
	last := source.Last
	record := state.Cluster{
		ID: source.Contents.Cluster, Epoch: source.Undelete.Epoch, Inherited: last.Inherited, Restore: last.Restore,
		Template: last.Template, Revocation: last.Revocation,
	}
	for _, credential := range last.Credentials {
		credential.Secret, credential.Undeleted = cluster.KubeconfigSecret().String(), true
		record.AdminCertificates = append(record.AdminCertificates, credential)
	}
	// A request that had not been served by the time of the deletion must not replace the data that is being undeleted.
	if record.Restore.Restore != source.Spec.Restore {
		record.Restore = record.Restore.Next(source.Spec.Restore, 1, time.Now())
	}
	if record.Restore.Pending() {
		record.Restore = record.Restore.Skip()
	}
	record.Restore.Generation, record.Restore.Load = 1, nil
	return record
}

// idInUse reports whether another cluster has a deleted cluster's id. That can happen if a backup brings back the last
// snapshot of a cluster that has since been undeleted. A database at this undelete's epoch or later is from an earlier
// try, and may be reused.
func idInUse(ctx context.Context, s *scope.Scope, id state.ID, epoch int64) (bool, error) {
	if _, err := os.Stat(string(s.Host.Store.Dir.Cluster(id))); err == nil || s.Host.Registry.PlacedElsewhere(id) {
		return true, nil
	}
	if s.Datastore() != v1alpha1.DatastorePostgres {
		return false, nil
	}
	serverEpoch, err := s.Host.Store.Databases.Server.Epoch(ctx, id)
	if errors.Is(err, postgres.ErrMissing) {
		return false, nil
	}
	return serverEpoch > 0 && serverEpoch < epoch, err
}

// FinishUndelete discards the last snapshot of a cluster that has its data again. It does nothing for any other
// cluster.
func (r *Restorer) FinishUndelete(ctx context.Context, s *scope.Scope) (err error) {
	if UndeletedFrom(s) == "" {
		return nil
	}
	if source := r.snapshots.Deleted.Find(s.Cluster); source != nil {
		// A cluster that the first release kept comes back with a new id, so its Snapshots would not lead to it.
		err := r.snapshots.Sources.BackfillAccess(s.Key.LogicalCluster, source.Contents.Cluster, s.Record.Access)
		if err != nil {
			return err
		}
		if err := r.snapshots.Deleted.Discard(ctx, source); err != nil {
			return err
		}
	}
	s.Cluster, err = objects.RemoveAnnotation(ctx, s.Client(), s.Cluster, v1alpha1.UndeletedFromAnnotation)
	return err
}
