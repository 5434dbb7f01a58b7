package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
	_ "time/tzdata" // for a CronJob's timeZone

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/pendingpods"
)

// cronMargin is how long before a CronJob's time its cluster is woken, and how long after it stays awake.
const cronMargin = time.Minute

// lookPatience is how long after the provider's last request a look of its may still be under way.
const lookPatience = 5 * time.Second

var cronJobs = kube.Kind[batchv1.CronJob]{Resource: batchv1.SchemeGroupVersion.WithResource("cronjobs"), Name: "CronJob"}

// idleSince is zero unless the cluster could be put to sleep now.
func (k *keeper) idleSince() time.Time {
	since := k.sleepable.Load()
	switch last, busy := k.use.latest(); {
	case since == nil || busy:
		return time.Time{}
	case last.At.After(*since):
		return last.At
	}
	return *since
}

func (w *waking) noteSleepable(steady bool, cluster *state.Cluster) {
	switch {
	case cluster.Power != v1alpha1.PowerAuto:
		w.autoSince = nil
	case cluster.Lifecycle == state.Spare:
		w.autoSince = &spareSince
	case w.autoSince == &spareSince || (w.autoSince == nil && steady):
		w.autoSince = new(time.Now())
	}
	if steady {
		w.sleepable.Store(w.autoSince)
	} else {
		w.sleepable.Store(nil)
	}
}

// idleFor reports whether nobody has used the cluster for so long. A node uses it by being there.
func (w *waking) idleFor(ctx context.Context, long time.Duration) bool {
	idle := func() bool { since := w.idleSince(); return !since.IsZero() && time.Since(since) >= long }
	if !idle() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	nodes, err := w.api.Names.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List(ctx, metav1.ListOptions{Limit: 1})
	var user string
	if err == nil && len(nodes.Items) > 0 {
		user = "system:node:" + nodes.Items[0].Name
	} else if err == nil {
		user, err = w.setAlarm(ctx)
	}
	switch {
	case err != nil:
		slog.Warn("look for nodes and CronJobs", "error", err)
		w.autoSince = nil // so it has to be idle anew
		return false
	case user != "":
		w.use.begin(user)()
	case w.awaitsLook():
		w.use.begin(keeperlink.ScalerUser)()
	}
	return idle()
}

// awaitsLook reports whether the provider is about to see the pods that wait. Sleep would cut its look short, and it would
// wake the cluster to look again.
func (w *waking) awaitsLook() bool {
	asked := w.asked.Load()
	return w.standing.ScaleUpPending && asked != nil && time.Since(*asked) < lookPatience
}

// noteScaled answers an OpScaled.
func (k *keeper) noteScaled(revision int64) keeperlink.Reply {
	if revision > 0 {
		k.scaledRevision.Store(revision)
	}
	now, _ := k.route.Get()
	return keeperlink.Reply{Asleep: now.wake != nil}
}

// recordWakeAfterDrain is setAlarm for a slot that has been drained. The requests that were under way may have made pods
// or CronJobs, or workloads whose pods do not exist yet.
func (w *waking) recordWakeAfterDrain(drained *slot) error {
	if cluster, _ := w.desired.Get(); !cluster.Nodes.Pools || isHalted(cluster) {
		return nil
	}
	to := newUpstream(drained.process) // the slot's own takes no more requests
	defer to.close()
	w.own.Set(to)
	defer w.own.Set(nil)
	// A new request wakes the cluster anyway, and should not wait for this.
	now, _ := w.route.Get()
	ctx := cmp.Or(now.woken, context.Background())

	w.standing.ScaleUpPending = false // if the look fails, an earlier finding must not wake the cluster again and again
	err := w.recordPendingWork(ctx)
	if ctx.Err() != nil {
		return nil // the look was called off
	}
	// Pods may be waiting, so wake to look again. Not twice in a row, or a cluster that cannot be read would never sleep.
	w.standing.Rechecking = err != nil && !w.standing.Rechecking
	w.standing.ScaleUpPending = w.standing.ScaleUpPending || w.standing.Rechecking
	return err
}

func (w *waking) recordPendingWork(ctx context.Context) error {
	listing, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	// Workloads are read before pods, because a controller may turn one into a pod between the two reads.
	unhandled, unhandledErr := pendingpods.NewestUnhandled(listing, w.api.Objects)
	_, err := w.setAlarm(ctx)
	// Wake only once for a change: no controller may ever act on it.
	if unhandled > w.standing.UnhandledRevision {
		w.standing.ScaleUpPending, w.standing.UnhandledRevision = true, unhandled
	}
	return errors.Join(unhandledErr, err)
}

// setAlarm notes when a cluster with a pool has to be woken. It names a CronJob whose time is too near for sleep.
func (w *waking) setAlarm(ctx context.Context) (near string, err error) {
	if cluster, _ := w.desired.Get(); !cluster.Nodes.Pools {
		w.standing.ScaleUpPending = false
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	jobs, err := cronJobs.On(w.api.Objects).List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	newestPod, err := pendingpods.NewestPod(ctx, w.api.Names)
	if err != nil {
		return "", err
	}
	w.standing.ScaledRevision = cmp.Or(w.scaledRevision.Load(), w.standing.ScaledRevision)
	w.standing.ScaleUpPending = newestPod > w.standing.ScaledRevision
	name, next := nextRun(jobs, time.Now().Add(-cronMargin))
	if name == "" {
		w.standing.WakeAt = time.Time{}
		return "", nil
	}
	w.standing.WakeAt = next.Add(-cronMargin)
	if time.Until(w.standing.WakeAt) > cronMargin {
		return "", nil
	}
	return "the CronJob " + name, nil
}

// nextRun returns no name if none of them will run.
func nextRun(jobs []*batchv1.CronJob, after time.Time) (name string, first time.Time) {
	for _, job := range jobs {
		spec := job.Spec.Schedule
		if job.Spec.TimeZone != nil {
			spec = fmt.Sprintf("CRON_TZ=%s %s", *job.Spec.TimeZone, spec)
		}
		schedule, err := cron.ParseStandard(spec)
		if err != nil || (job.Spec.Suspend != nil && *job.Spec.Suspend) { // the controller has the same parser
			continue
		}
		next := schedule.Next(after.UTC())                              // a sandbox has no time zone
		if _, counts := schedule.(cron.ConstantDelaySchedule); counts { // @every goes from the last run
			next = schedule.Next(job.CreationTimestamp.Time)
			if job.Status.LastScheduleTime != nil {
				next = schedule.Next(job.Status.LastScheduleTime.Time)
			}
		}
		if !next.IsZero() && (name == "" || next.Before(first)) {
			name, first = job.Namespace+"/"+job.Name, next
		}
	}
	return name, first
}
