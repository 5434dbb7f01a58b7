package snapshots

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
	"slipway.dev/slipway/pkg/provider/internal/fairness"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/queue"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// reconciler holds the dependencies of the phases, which are its methods.
type reconciler struct {
	Config
	queue    queue.Queue[kcpwatch.Key]
	fairness fairness.Limiter
	settled  settledSets

	records   *records.Store
	data      *snapshotdata.Store
	barriers  *Barriers
	scheduler *Scheduler
	undo      *Undo
}

// phase is one step for one Snapshot. An error stops that Snapshot's later phases, and package reconcile says what it
// means for the queue.
type phase = func(context.Context, *snapshotScope) error

// errDone stops a Snapshot's later phases when there is nothing left for them to do.
var errDone = reconcile.Waiting("", "done")

// reconcile reconciles the Snapshots that name a Cluster, the records under its key, and its schedule.
func (r *reconciler) reconcile(ctx context.Context, key kcpwatch.Key) error {
	s := &clusterScope{key: key, front: r.Front}
	if !r.Hosts.OwnsCluster(key) {
		r.settled.begin(key, nil)
		r.scheduler.forget(key)
		return r.uploadOwnCopies(ctx, s)
	}
	s.snapshots, s.cluster, s.workspace = r.KCP.Cache.Snapshots(key)
	s.settled = r.settled.begin(key, s.workspace)
	defer func() {
		r.settled.commit(key, s.settled)
		if !s.requeueAt.IsZero() {
			r.queue.AddAfter(key, time.Until(s.requeueAt))
		}
	}()
	if s.cluster != nil && (len(s.snapshots) > 0 || s.cluster.Spec.Snapshots.Schedule != "") {
		s.source = r.loadSource(s)
	}

	// Every Snapshot is taken before any of them waits for the store.
	err := r.runPhases(ctx, s, addFinalizer, reconcileTemporary, reconcileTickets, r.reconcileTake)

	storeCtx, done := r.barriers.interruptible(ctx, key)
	defer done()
	err = errors.Join(err, r.runPhases(storeCtx, s,
		r.reconcileDelete,
		r.adoptRecord,
		r.reconcileUndo,
		markTaken,
		r.reconcileUpload,
		markFinished,
	))
	err = errors.Join(err, r.reconcileRecords(storeCtx, s))
	if storeCtx.Err() != nil {
		return reconcile.ErrRetry
	}
	return errors.Join(err, r.scheduler.reconcile(ctx, s))
}

// runPhases runs the phases for each Snapshot that is not settled, and then writes its status.
func (r *reconciler) runPhases(ctx context.Context, cluster *clusterScope, phases ...phase) error {
	var all []error
	for i, object := range cluster.snapshots {
		before := snapshotState{object, r.records.ForObject(object)}
		if cluster.settled.checkAndKeep(before) {
			continue
		}
		s := &snapshotScope{clusterScope: cluster, object: object, record: before.record}
		err := reconcile.RunPhases(ctx, s, phases...)
		statusErr := s.updateStatus(ctx, cmp.Or(s.ready, reconcile.StateOf(err)))
		if s.finished && statusErr == nil && before == (snapshotState{s.object, r.records.ForObject(object)}) {
			cluster.settled.add(before)
		}
		all = append(all, err, statusErr)
		cluster.snapshots[i] = s.object
	}
	return errors.Join(all...)
}

// markFinished is the last phase. A Snapshot is not finished while it, or a ticket on it, has to expire.
func markFinished(_ context.Context, s *snapshotScope) error {
	s.finished = !isUndo(s.record) && !isTemporary(s.object) && !hasTickets(s.object)
	return nil
}

// reconcileRecords reconciles the records under the key.
func (r *reconciler) reconcileRecords(ctx context.Context, s *clusterScope) error {
	owners := make(sets.Set[string], len(s.snapshots))
	for _, object := range s.snapshots {
		owners.Insert(string(object.UID))
	}
	var all []error
	for _, record := range r.records.ForCluster(s.key) {
		all = append(all, r.reconcileRecord(ctx, s, record, owners.Has(record.Owner.UID)))
	}
	return errors.Join(all...)
}

// withTenantMessage wraps err in a FailedError, whose reason and message are fit for the tenant. A conflict is no
// failure: another host has changed the record at the same time, and the retry starts from its version.
func withTenantMessage(err error) error {
	if apierrors.IsConflict(err) {
		return err
	}
	return &reconcile.FailedError{State: snapshotdata.Explain(err), Err: err}
}

func addFinalizer(ctx context.Context, s *snapshotScope) error {
	if s.object.DeletionTimestamp != nil {
		return errDone
	}
	if slices.Contains(s.object.Finalizers, v1alpha1.SnapshotFinalizer) {
		return nil
	}
	finalizers := objects.WithFinalizer(s.object, v1alpha1.SnapshotFinalizer)
	return s.patchMetadata(ctx, objects.Metadata{Finalizers: finalizers})
}

// reconcileDelete finalizes a deleted Snapshot without waiting for the store. Its record stays until the data is gone.
func (r *reconciler) reconcileDelete(ctx context.Context, s *snapshotScope) error {
	if s.object.DeletionTimestamp == nil {
		return nil
	}
	if !slices.Contains(s.object.Finalizers, v1alpha1.SnapshotFinalizer) {
		return errDone
	}
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	if err := r.releaseRecord(ctx, s); err != nil {
		return err
	}
	return cmp.Or(objects.RemoveFinalizer(ctx, s.client(), s.object, v1alpha1.SnapshotFinalizer), errDone)
}

// releaseRecord discards the data of a Snapshot that a user has deleted. If the Snapshot goes because its workspace or
// its binding does, the data is kept for the retention period.
func (r *reconciler) releaseRecord(ctx context.Context, s *snapshotScope) error {
	unbinding, err := r.KCP.Cache.IsUnbinding(ctx, s.key.LogicalCluster)
	if err != nil || s.record == nil || s.record.MarkedForDeletion || !s.record.Expires.IsZero() {
		return err
	}
	if !unbinding || r.Retention == 0 {
		return r.data.Discard(ctx, s.record)
	}
	_, err = r.records.Update(s.record, func(record *state.Snapshot) {
		record.Orphaned = true
		record.Expires = time.Now().Add(r.Retention).UTC()
	})
	return err
}

// adoptRecord makes the Snapshot the owner of its record, which may have been kept without an object until now.
func (r *reconciler) adoptRecord(_ context.Context, s *snapshotScope) (err error) {
	if s.record == nil {
		return errDone
	}
	s.record, err = r.records.Update(s.record, func(record *state.Snapshot) {
		record.Owner = s.owner()
		record.Orphaned, record.Unconfirmed, record.Expires = false, false, time.Time{}
		record.Spec, record.Last = nil, state.LastState{}
	})
	if err != nil {
		return withTenantMessage(err)
	}
	return nil
}

// markTaken notes on the Snapshot that it has data, so that no host ever takes it again.
func markTaken(ctx context.Context, s *snapshotScope) error {
	return s.annotate(ctx, v1alpha1.ProvisionedAnnotation, s.object.UID)
}

func (r *reconciler) reconcileUpload(ctx context.Context, s *snapshotScope) (err error) {
	s.record, err = r.upload(ctx, s.clusterScope, s.record)
	switch {
	case apierrors.IsConflict(err): // see withTenantMessage
	case err != nil:
		s.ready = snapshotdata.Explain(err)
		s.ready.Message += "; the copy has been taken, and waits on the host"
	case s.record.Damaged:
		s.ready = conditions.New(v1alpha1.ReasonSnapshotDamaged,
			"when it was last read, the snapshot was missing from the store, cut short or damaged: "+
				"ask the operator to put a good copy back")
	default:
		s.ready = conditions.New(v1alpha1.ReasonStored, "the snapshot is in the store")
	}
	return err
}

func (r *reconciler) upload(ctx context.Context, s *clusterScope, record *state.Snapshot) (*state.Snapshot, error) {
	if !record.Stored && s.storeErr != nil {
		return record, s.storeErr
	}
	record, err := r.data.Upload(ctx, record)
	if errors.Is(err, filestore.ErrUnavailable) {
		s.storeErr = err
	}
	return record, err
}

// uploadOwnCopies uploads the snapshots that this host took while it owned the key.
func (r *reconciler) uploadOwnCopies(ctx context.Context, s *clusterScope) error {
	var all []error
	for _, record := range r.records.ForCluster(s.key) {
		if record.Host == r.Hosts.Name() && !record.MarkedForDeletion && r.Hosts.LeaseValid() {
			_, err := r.upload(ctx, s, record)
			all = append(all, err)
		}
	}
	return errors.Join(all...)
}
