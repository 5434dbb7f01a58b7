package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/robfig/cron/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const minInterval = 10 * time.Second

// Scheduler creates Snapshots on a Cluster's schedule, and before its upgrades.
type Scheduler struct {
	cache   *kcpwatch.Cache
	records *records.Store
	dir     state.Dir
	changed func(kcpwatch.Key)

	// states has a scheduleState for the key of each Cluster that has a schedule.
	states sync.Map
}

// scheduleState is not stored. After a restart, the time of the newest snapshot shows whether another is due.
type scheduleState struct {
	cluster    types.UID
	generation int64
	condition  conditions.State
	// lastRun is when a Snapshot was last created, or skipped because the cluster had not changed.
	lastRun time.Time
}

// Condition returns a Cluster's SnapshotsScheduled condition, or the zero State until its spec has been reconciled.
func (sc *Scheduler) Condition(cluster *v1alpha1.Cluster) conditions.State {
	known := sc.get(kcpwatch.KeyOf(cluster))
	if known.cluster == cluster.UID && known.generation == cluster.Generation {
		return known.condition
	}
	return conditions.State{}
}

func (sc *Scheduler) get(key kcpwatch.Key) scheduleState {
	found, _ := sc.states.Load(key)
	known, _ := found.(scheduleState)
	return known
}

func (sc *Scheduler) forget(key kcpwatch.Key) { sc.states.Delete(key) }

func parseSchedule(text string) (cron.Schedule, error) {
	schedule, err := cron.ParseStandard("CRON_TZ=UTC " + text)
	if err != nil {
		return nil, err
	}
	if every, ok := schedule.(cron.ConstantDelaySchedule); ok && every.Delay < minInterval {
		return nil, fmt.Errorf("give at least %s", minInterval)
	}
	if schedule.Next(time.Now()).IsZero() {
		return nil, errors.New("that day never comes")
	}
	return schedule, nil
}

// reconcile follows a Cluster's schedule, and keeps the outcome for Condition.
func (sc *Scheduler) reconcile(ctx context.Context, s *clusterScope) error {
	if s.cluster == nil || s.cluster.DeletionTimestamp != nil || s.cluster.Spec.Snapshots.Schedule == "" {
		sc.forget(s.key)
		return nil
	}
	previous, next := sc.get(s.key), scheduleState{cluster: s.cluster.UID, generation: s.cluster.Generation}
	if previous.cluster == next.cluster {
		next.lastRun = previous.lastRun
	}
	err := sc.runSchedule(ctx, s, &next)
	next.condition = cmp.Or(reconcile.StateOf(err),
		conditions.New(v1alpha1.ReasonScheduled, "snapshots are taken on schedule, if the cluster has changed"))

	changed := next.condition != sc.Condition(s.cluster)
	sc.states.Store(s.key, next)
	if changed {
		sc.changed(s.key)
	}
	return err
}

// runSchedule deletes the oldest scheduled Snapshots beyond spec.snapshots.keep, and creates one if that is due.
func (sc *Scheduler) runSchedule(ctx context.Context, s *clusterScope, next *scheduleState) error {
	schedule, err := parseSchedule(s.cluster.Spec.Snapshots.Schedule)
	if err != nil {
		return reconcile.Stalled(v1alpha1.ReasonInvalidSchedule, "spec.snapshots.schedule: %v", err)
	}
	if s.source == nil || !sc.cache.HasSynced(s.workspace.Endpoint) {
		return nil
	}
	stored, waitErr := sc.listStored(s)
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	pruneErr := sc.prune(ctx, s, stored) // a lower spec.snapshots.keep may make room for the Snapshot that waits
	if waitErr != nil {
		return errors.Join(waitErr, pruneErr)
	}

	var newest state.Contents
	if len(stored) > 0 {
		newest = stored[0].record.Contents
	}
	if newest.Taken.After(next.lastRun) {
		next.lastRun = newest.Taken
	}
	if now := time.Now().UTC(); next.lastRun.IsZero() || !now.Before(schedule.Next(next.lastRun)) {
		if err := sc.createIfChanged(ctx, s, newest, now); err != nil {
			return errors.Join(pruneErr, reconcile.Failed(err, v1alpha1.ReasonSnapshotFailed, "%v", err))
		}
		next.lastRun = now
	}
	s.requeueAfter(time.Until(schedule.Next(next.lastRun)))
	return pruneErr
}

type storedSnapshot struct {
	object *v1alpha1.Snapshot
	record *state.Snapshot
}

// listStored returns the cluster's scheduled Snapshots that are intact and in the store, newest first. It also returns
// a waiting error while one is not stored yet, so that copies do not pile up on the host.
func (sc *Scheduler) listStored(s *clusterScope) (stored []storedSnapshot, err error) {
	for _, object := range s.snapshots {
		if causeOf(object) != v1alpha1.CauseSchedule || object.DeletionTimestamp != nil {
			continue
		}
		switch record := sc.records.ForObject(object); {
		case record == nil && (wasTaken(object) || hasFailed(object)): // It will never have data.
		case record == nil || !record.Stored:
			err = cmp.Or(err, checkProgress(object), errDone)
		case record.Contents.Cluster == s.source.ID && !record.Damaged:
			stored = append(stored, storedSnapshot{object, record})
		}
	}
	slices.SortFunc(stored, func(a, b storedSnapshot) int {
		return b.record.Contents.Taken.Compare(a.record.Contents.Taken)
	})
	return stored, err
}

// prune deletes the Snapshots beyond spec.snapshots.keep, except those that a Cluster waits for.
func (sc *Scheduler) prune(ctx context.Context, s *clusterScope, newestFirst []storedSnapshot) (all error) {
	keep := int(max(1, s.cluster.Spec.Snapshots.Keep))
	for i, old := range newestFirst {
		if i < keep || isPendingRestoreSource(sc.cache, old.object) {
			continue
		}
		if err := s.client().DeleteUnchanged(ctx, old.object); !apierrors.IsNotFound(err) {
			all = errors.Join(all, err)
		}
	}
	return all
}

// createIfChanged creates a Snapshot if the datastore differs from the newest snapshot. It also creates one if the
// datastore cannot be read, so that the Snapshot reports the failure.
func (sc *Scheduler) createIfChanged(ctx context.Context, s *clusterScope, newest state.Contents, now time.Time) error {
	fingerprint, err := snapshot.Fingerprint(ctx, sc.dir.Cluster(s.source.ID))
	if err == nil && fingerprint == newest.Fingerprint {
		return nil
	}
	name := s.key.Name + now.Format("-20060102-150405")
	return createObject(ctx, s.workspace, name, s.key.Name, v1alpha1.OwnerOf(s.cluster), v1alpha1.CauseSchedule)
}

// checkProgress returns a waiting error with the reason SnapshotFailed, unless a Snapshot is Ready or on its way there.
func checkProgress(object *v1alpha1.Snapshot) error {
	ready := readyOf(object)
	switch ready.Reason {
	case "", v1alpha1.ReasonTaking, v1alpha1.ReasonStored:
		return nil
	}
	return reconcile.Waiting(v1alpha1.ReasonSnapshotFailed,
		"the Snapshot %s is not Ready: %.300s", object.Name, ready.Message)
}
