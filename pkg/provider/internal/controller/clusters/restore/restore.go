// Package restore loads a snapshot into a cluster: into one that exists for spec.restore, and into a new one for a
// clone or an undelete.
package restore

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/placement"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/rollout"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// retryDelay is the polling interval for a wait whose end no event reports.
const retryDelay = 15 * time.Second

// Restorer is safe for concurrent use on different keys.
type Restorer struct {
	*fetcher
	placer placement.Placer
}

// New returns a Restorer. It calls enqueue for a cluster whose snapshot has been fetched, or could not be.
func New(snapshots *snapshots.Controller, placer placement.Placer, enqueue func(kcpwatch.Key)) *Restorer {
	fetcher := &fetcher{snapshots: snapshots, enqueue: enqueue, fetches: map[kcpwatch.Key]*fetch{}}
	return &Restorer{fetcher: fetcher, placer: placer}
}

// Reconcile acts on spec.restore of a cluster that exists, and sets its Restored condition. A request that has to wait
// is no error: the cluster goes on with the data that it has.
func (r *Restorer) Reconcile(ctx context.Context, s *scope.Scope) error {
	// Finish an interrupted load before reading a new request. Otherwise a request that was served could be replaced
	// before it is marked Done, and be served again.
	if err := r.ResumeLoad(ctx, s); err != nil {
		if s.Record.Restore.Load != nil {
			return err
		}
		slog.Error("ask a datastore whether it has been restored", s.Record.LogAttr(), "error", err)
		s.RequeueAfter(retryDelay)
		s.SetCondition(v1alpha1.ConditionRestored, snapshotdata.Explain(err))
		return nil
	}
	if err := saveRequest(ctx, s); err != nil {
		return err
	}
	if s.Record.Restore.Pending() {
		err := r.serveRequest(ctx, s)
		obstacle := reconcile.StateOf(err)
		if err != nil && (obstacle.Reason == "" || s.Record.Restore.Load != nil) {
			return err
		}
		if s.Record.Restore.Pending() {
			if obstacle.Reason != v1alpha1.ReasonRestoring {
				obstacle.Message += "; the cluster's data is as it was"
			}
			s.SetCondition(v1alpha1.ConditionRestored, obstacle)
			return nil
		}
	}
	r.stopWaiting(s.Key)
	SetCondition(s)
	return nil
}

func (r *Restorer) stopWaiting(key kcpwatch.Key) {
	r.Cancel(key)
	r.snapshots.Barriers.Remove(key)
}

// SetCondition sets the Restored condition of a cluster that has no pending request.
func SetCondition(s *scope.Scope) {
	request := s.Record.Restore
	restored := conditions.New(v1alpha1.ReasonRestored, "the cluster was given the Snapshot %s", SourceName(s))
	switch {
	case SourceName(s) == "":
		s.RemoveCondition(v1alpha1.ConditionRestored)
		return
	case request.Skipped:
		restored = conditions.New(v1alpha1.ReasonRestoreSkipped,
			"the Snapshot %s has been asked for before, so the cluster keeps its data; "+
				"to restore it again, give spec.restore.requestedAt a new value", request.Snapshot)
	case request.Failure != "":
		restored = conditions.New(v1alpha1.ReasonRestoreFailed, "%s, so the cluster keeps its data; "+
			"name another Snapshot, or give spec.restore.requestedAt a new value", request.Failure)
	case request.UndoSnapshot != "":
		restored.Message += "; what it had before is in the Snapshot " + request.UndoSnapshot
	case request.Snapshot != "" && request.Mark != "":
		restored.Message += "; no Snapshot has been kept of what it had before"
	case request.Snapshot == "" && s.Record.Inherited == nil && s.Cluster.Spec.InheritsAccess():
		restored.Message += ", and inherited no access settings from it: the defaults apply"
	}
	s.SetCondition(v1alpha1.ConditionRestored, restored)
}

// saveRequest copies spec.restore into the record. A request with an older generation, as after kcp has been restored
// from a backup, is skipped.
func saveRequest(ctx context.Context, s *scope.Scope) error {
	request, last, generation := s.Cluster.Spec.Restore, s.Record.Restore, s.Cluster.Generation
	switch {
	case request == last.Restore && generation >= last.Generation:
		return nil
	case generation > last.Generation:
		return saveProgress(ctx, s, last.Next(request, generation, time.Now()))
	}
	if live, err := s.Client().Get(ctx, s.Key.Name); err != nil || live.Generation != generation {
		return reconcile.ErrRetry // the cache may only be behind
	}
	last.Generation = generation
	if request != last.Restore {
		last = last.Next(request, generation, time.Now()).Skip()
	}
	return saveProgress(ctx, s, last)
}

func saveProgress(ctx context.Context, s *scope.Scope, progress state.Restore) error {
	next := *s.Record
	next.Restore = progress
	return s.SaveAndReplicate(ctx, &next)
}

// serveRequest serves the pending request, or marks it as failed for good. An error with a reason says what the request
// waits for. After any other error, nothing may start on the cluster's data.
func (r *Restorer) serveRequest(ctx context.Context, s *scope.Scope) error {
	source, err := r.bindSource(ctx, s)
	var release state.Release
	if err == nil {
		release, err = releaseForRestore(s, source.Contents.Version)
	}
	if err == nil && r.snapshots.Undo.Enabled() { // each restore keeps a copy of the data that it replaces
		if err = s.Host.Policies.CheckDisk(ctx, s.Key); err != nil && !policies.IsRefusal(err) {
			return reconcile.ErrRetry
		}
	}
	if reconcile.StateOf(err).Reason != "" {
		r.stopWaiting(s.Key)
	}
	if err != nil {
		return err
	}

	mark := s.Record.Restore.Mark
	if err := r.AwaitEarlierSnapshots(ctx, s, mark, v1alpha1.ReasonRestoring); err != nil {
		if reconcile.StateOf(err).Reason == "" {
			return reconcile.ErrRetry
		}
		s.RequeueAfter(retryDelay)
		return err
	}
	verified, err := r.poll(s, source, mark)
	if err != nil {
		return err
	}
	err = r.replaceData(context.WithoutCancel(ctx), s, verified, release)
	explained := r.finish(s.Key, verified, err)
	if s.Record.Restore.Load != nil { // it is not known yet which data the cluster has
		return err
	}
	return explained
}

// AwaitEarlierSnapshots returns nil once the Snapshots that were created before an operation have been taken, or have
// failed. Until then its error has the given reason.
func (r *Restorer) AwaitEarlierSnapshots(ctx context.Context, s *scope.Scope, operation, reason string) error {
	switch names, err := r.snapshots.Barriers.Ensure(ctx, s.Workspace, s.Cluster, operation); {
	case err != nil || len(names) == 0:
		return err
	case len(names) == 1:
		return reconcile.Polling(reason, "waiting for the Snapshot %s, which was asked for earlier", names[0])
	default:
		return reconcile.Polling(reason, "waiting for %s and the other Snapshots that were asked for earlier", names[0])
	}
}

// bindSource returns the record of the pending request's Snapshot. It binds the request to that Snapshot's UID, or
// marks it as failed if there will never be one.
func (r *Restorer) bindSource(ctx context.Context, s *scope.Scope) (source *state.Snapshot, err error) {
	request := s.Record.Restore
	if request.FirstSeen.IsZero() { // the first release did not record it
		request.FirstSeen = time.Now().UTC()
	}
	ref := snapshotRef{request.Snapshot, types.UID(request.SnapshotUID), request.FirstSeen.Add(snapshotGracePeriod)}
	object, err := findSnapshot(ctx, s, ref)
	if err == nil {
		request.SnapshotUID = string(object.UID)
		source, err = r.usableRecord(s, object)
	}
	if failure := reconcile.StateOf(err); failure.Reason == v1alpha1.ReasonRestoreFailed {
		request.Done, request.Failure = true, failure.Message
	}
	return source, cmp.Or(saveProgress(ctx, s, request), err)
}

func releaseForRestore(s *scope.Scope, dataVersion string) (state.Release, error) {
	current := s.Record.Release
	release, err := rollout.ForSnapshot(s, dataVersion, current)
	// A snapshot of the next minor version has to wait for the upgrade, which takes its own snapshot first.
	isNewer := k3s.CheckUpgrade(dataVersion, current.Version) != nil &&
		k3s.CheckUpgrade(current.Version, dataVersion) == nil
	if err == nil && isNewer {
		return release, reconcile.Waiting(v1alpha1.ReasonVersionRefused,
			"the Snapshot is of %s: the restore waits until the cluster is on that", dataVersion)
	}
	return release, err
}
