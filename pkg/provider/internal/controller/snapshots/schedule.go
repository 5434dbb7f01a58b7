package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/robfig/cron/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	minInterval = 10 * time.Second
	// freshFor is how old the snapshot from before an upgrade may be.
	freshFor = 5 * time.Minute
)

// schedule is what this run of the provider knows of a Cluster's schedule. After a restart, the newest snapshot's time shows
// whether one is due.
type schedule struct {
	cluster    types.UID
	generation int64
	// looked is when a snapshot was last asked for, or found to be needless.
	looked  time.Time
	verdict conditions.State
}

// Schedule returns how a Cluster's schedule stands, with no reason if that is not known yet.
func (c *Controller) Schedule(cluster *v1alpha1.Cluster) conditions.State {
	found, _ := c.schedules.Load(kcpwatch.KeyOf(cluster))
	if s, _ := found.(schedule); s.cluster == cluster.UID && s.generation == cluster.Generation {
		return s.verdict
	}
	return conditions.State{}
}

func parseSchedule(text string) (cron.Schedule, error) {
	times, err := cron.ParseStandard("CRON_TZ=UTC " + text)
	if err != nil {
		return nil, err
	} else if every, ok := times.(cron.ConstantDelaySchedule); ok && every.Delay < minInterval {
		return nil, fmt.Errorf("give at least %s", minInterval)
	} else if times.Next(time.Now()).IsZero() {
		return nil, errors.New("that day never comes")
	}
	return times, nil
}

func (p *pass) keepSchedule(ctx context.Context) (err error) {
	if p.cluster == nil || p.cluster.DeletionTimestamp != nil || p.cluster.Spec.Snapshots.Schedule == "" {
		p.schedules.Delete(p.key)
		return nil
	}
	found, _ := p.schedules.Load(p.key)
	before, _ := found.(schedule)
	now := schedule{cluster: p.cluster.UID, generation: p.cluster.Generation}
	if before.cluster == now.cluster {
		now.looked = before.looked
	}
	now.verdict = verdict(v1alpha1.ReasonScheduled, "snapshots are taken on schedule, if the cluster has changed")
	switch times, invalid := parseSchedule(p.cluster.Spec.Snapshots.Schedule); {
	case invalid != nil:
		now.verdict = verdict(v1alpha1.ReasonInvalidSchedule, "spec.snapshots.schedule: "+invalid.Error())
	case p.source != nil && p.config.KCP.Cache.HasSynced(p.workspace.Endpoint):
		err = p.follow(ctx, times, &now)
	}
	p.schedules.Store(p.key, now)
	if now.verdict != before.verdict || now.generation != before.generation || now.cluster != before.cluster {
		p.config.Changed(p.key)
	}
	return err
}

// follow takes a scheduled snapshot if one is due, and deletes the oldest beyond spec.snapshots.keep. Only those that are in
// the store count.
func (p *pass) follow(ctx context.Context, times cron.Schedule, s *schedule) (err error) {
	var good []one
	for _, object := range p.snapshots {
		switch record := p.ledger.of(object); {
		case object.Labels[v1alpha1.CauseLabel] != v1alpha1.CauseSchedule || object.DeletionTimestamp != nil:
		case record == nil && (wasTaken(object) || hasFailed(object)): // it will never have data
		case record == nil || !record.Stored: // the next waits for it, so that none pile up on the host
			if why := failure(object); why != "" {
				s.verdict = verdict(v1alpha1.ReasonSnapshotFailed, why)
			}
			return nil
		case record.Contents.Cluster == p.source.ID && !record.Damaged:
			good = append(good, one{object, record})
		}
	}
	slices.SortFunc(good, func(a, b one) int { return b.record.Contents.Taken.Compare(a.record.Contents.Taken) })
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	for _, old := range good[min(len(good), int(max(1, p.cluster.Spec.Snapshots.Keep))):] {
		if p.isAwaited(old.Name) {
			continue
		} else if failure := p.client().DeleteUnchanged(ctx, old); !apierrors.IsNotFound(failure) {
			err = errors.Join(err, failure)
		}
	}

	var newest state.Contents
	if len(good) > 0 {
		newest = good[0].record.Contents
		if newest.Taken.After(s.looked) {
			s.looked = newest.Taken
		}
	}
	if now := time.Now().UTC(); s.looked.IsZero() || !now.Before(times.Next(s.looked)) {
		// A datastore that cannot be read is for the Snapshot to report.
		if fingerprint, unreadable := snapshot.Fingerprint(ctx, p.config.Dir.Cluster(p.source.ID)); unreadable != nil || fingerprint != newest.Fingerprint {
			if refusal := create(ctx, p.workspace, p.key.Name+now.Format("-20060102-150405"), p.key.Name, v1alpha1.CauseSchedule); refusal != nil {
				s.verdict = verdict(v1alpha1.ReasonSnapshotFailed, refusal.Error())
				return errors.Join(err, refusal)
			}
		}
		s.looked = now
	}
	p.queue.AddAfter(p.key, time.Until(times.Next(s.looked)))
	return err
}

// isAwaited reports whether a Cluster has still to be given a Snapshot.
func (p *pass) isAwaited(name string) bool {
	return slices.ContainsFunc(p.config.KCP.Cache.Clusters(p.key.LogicalCluster), func(c *v1alpha1.Cluster) bool {
		restored := meta.FindStatusCondition(c.Status.Conditions, v1alpha1.ConditionRestored)
		isOver := restored != nil && restored.ObservedGeneration == c.Generation &&
			slices.Contains([]string{v1alpha1.ReasonRestored, v1alpha1.ReasonRestoreSkipped, v1alpha1.ReasonRestoreFailed}, restored.Reason)
		return cmp.Or(c.Spec.Restore.Snapshot, c.Spec.From.Snapshot) == name && !isOver
	})
}

// failure says why a Snapshot is not Ready, unless it is, or is on its way.
func failure(object *v1alpha1.Snapshot) string {
	ready := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionReady)
	if ready == nil || ready.Reason == v1alpha1.ReasonStored || ready.Reason == v1alpha1.ReasonTaking {
		return ""
	}
	return fmt.Sprintf("the Snapshot %s is not Ready: %.300s", object.Name, ready.Message)
}

func create(ctx context.Context, in *kcpwatch.Workspace, name, cluster, cause string) error {
	_, err := kube.Snapshots.On(in.Client).Create(ctx, &v1alpha1.Snapshot{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.CauseLabel: cause}, Finalizers: []string{v1alpha1.SnapshotFinalizer}},
		Spec:       v1alpha1.SnapshotSpec{ClusterName: cluster},
	})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("kcp refuses the Snapshot %s: %w", name, err)
	}
	return nil
}

// BeforeUpgrade has a snapshot taken of a cluster as its spec is now. It returns nil once that is in the store, and
// otherwise a waiting error with a reason of ConditionUpToDate.
func (c *Controller) BeforeUpgrade(ctx context.Context, in *kcpwatch.Workspace, cluster *v1alpha1.Cluster, id state.ID, to string) error {
	var name, why string
	// One that has waited long for the store is taken again, but only once: a large one may never be fresh.
	for _, again := range []bool{false, true} {
		name = fmt.Sprintf("%s-before-upgrade-%.6s", cluster.Name, state.SnapshotID(string(cluster.UID), fmt.Sprint(cluster.Generation, again)))
		object := c.config.KCP.Cache.Snapshot(kcpwatch.KeyOf(cluster).LogicalCluster, name)
		if object == nil {
			if err := create(ctx, in, name, cluster.Name, v1alpha1.CauseUpgrade); err != nil {
				why = err.Error()
			}
			break
		}
		record := c.ledger.of(object)
		if record == nil || !record.Stored || record.Damaged || record.Contents.Cluster != id {
			why = failure(object)
			break
		} else if again || time.Since(record.Contents.Taken) < freshFor {
			return nil
		}
	}
	if why != "" {
		return reconcile.Waiting(v1alpha1.ReasonSnapshotFailed, "%s waits for a snapshot, and %s", to, why)
	}
	return reconcile.Waiting(v1alpha1.ReasonUpdating, "taking the Snapshot %s, before %s", name, to)
}
