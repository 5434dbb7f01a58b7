package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	_ "time/tzdata" // for a CronJob's timeZone

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
	"k8s.io/utils/ptr"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/keeper/internal/pendingpods"
	"slipway.dev/slipway/pkg/keeper/internal/upstream"
)

const (
	// cronMargin is how long before a CronJob's time its cluster wakes, and how long after that time it stays awake.
	cronMargin = time.Minute
	// scalerSyncTimeout is how long after the provider's last request the scaler may still be listing.
	scalerSyncTimeout = 5 * time.Second
)

var cronJobs = kube.Kind[batchv1.CronJob]{
	Resource: batchv1.SchemeGroupVersion.WithResource("cronjobs"),
	Name:     "CronJob",
}

// wakePlanner finds the work for which a cluster with a node pool has to wake without a request: a CronJob's next run,
// or a pod that the scaler has not seen. It sets that in the state file, which is saved when the cluster has stopped.
// Only the supervisor's goroutine may use it, apart from scaledRevision.
type wakePlanner struct {
	cfg                 *Config
	router              *router
	state               *stateFile
	lastProviderRequest func() time.Time

	// scaledRevision is the datastore revision up to which the scaler has seen the pods, or zero.
	scaledRevision atomic.Int64
}

// plan sets WakeAt and ScaleUpPending. It returns the name of a CronJob whose time is too near for sleep, if any.
func (p *wakePlanner) plan(ctx context.Context) (dueCronJob string, err error) {
	if !p.cfg.Desired.Load().Nodes.Pools {
		p.state.ScaleUpPending = false
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	name, next, err := p.firstCronRun(ctx, time.Now().Add(-cronMargin))
	if err != nil {
		return "", err
	}
	newestPod, err := pendingpods.NewestPod(ctx, p.router.client.Metadata)
	if err != nil {
		return "", err
	}
	p.state.ScaledRevision = cmp.Or(p.scaledRevision.Load(), p.state.ScaledRevision)
	p.state.ScaleUpPending = newestPod > p.state.ScaledRevision

	if name == "" {
		p.state.WakeAt = time.Time{}
		return "", nil
	}
	p.state.WakeAt = next.Add(-cronMargin)
	if time.Until(p.state.WakeAt) > cronMargin {
		return "", nil
	}
	return name, nil
}

// firstCronRun returns the CronJob that runs first after the given time. The name is empty if none will run.
func (p *wakePlanner) firstCronRun(ctx context.Context, after time.Time) (name string, first time.Time, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return p.router.client.Dynamic.Resource(cronJobs.Resource).List(ctx, options)
	})
	pages.PageSize, pages.PageBufferSize = 100, 0
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		job, err := cronJobs.Decode(item.(*unstructured.Unstructured), nil)
		if err != nil {
			return err
		}
		if next := nextRun(job, after); !next.IsZero() && (name == "" || next.Before(first)) {
			name, first = job.Namespace+"/"+job.Name, next
		}
		return nil
	})
	return name, first, err
}

// isScalerSyncing reports whether the scaler is about to see the pods that plan has found. Sleep would interrupt the
// scaler, and the cluster would be woken again for those pods.
func (p *wakePlanner) isScalerSyncing() bool {
	return p.state.ScaleUpPending && time.Since(p.lastProviderRequest()) < scalerSyncTimeout
}

// planAfterDrain plans again once a slot has been drained. The last requests may have created pods or CronJobs, or
// workloads whose pods do not exist yet.
func (p *wakePlanner) planAfterDrain(drained *slot) error {
	if cluster := p.cfg.Desired.Load(); !cluster.Nodes.Pools || isHalted(cluster) {
		return nil
	}
	fresh := upstream.New(drained) // the slot's own upstream is retired
	defer fresh.Close()
	p.router.internal.Set(fresh)
	defer p.router.internal.Set(nil)
	// A new request wakes the cluster anyway, and should not wait for these lists.
	ctx := p.router.untilWoken()

	// If the lists fail, an earlier finding must not wake the cluster again and again.
	p.state.ScaleUpPending = false
	listCtx, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	// Workloads are listed before pods, because a controller may turn a workload into a pod between the two lists.
	unhandled, workloadsErr := pendingpods.NewestUnhandled(listCtx, p.router.client.Dynamic)
	_, planErr := p.plan(ctx)
	// Wake only once for each change, because no controller may ever act on it.
	if unhandled > p.state.UnhandledRevision {
		p.state.ScaleUpPending = true
		p.state.UnhandledRevision = unhandled
	}
	if ctx.Err() != nil {
		return nil // A wake has canceled the lists, so they have not failed.
	}

	// After a failure, pods may be pending, so wake to list again. Do not do that twice in a row, or a cluster that
	// cannot be read would never sleep.
	err := errors.Join(workloadsErr, planErr)
	p.state.Rechecking = err != nil && !p.state.Rechecking
	if p.state.Rechecking {
		p.state.ScaleUpPending = true
	}
	return err
}

// nextRun returns when a CronJob runs next after the given time, or zero if it never does.
func nextRun(job *batchv1.CronJob, after time.Time) time.Time {
	spec := job.Spec.Schedule
	if job.Spec.TimeZone != nil {
		spec = fmt.Sprintf("CRON_TZ=%s %s", *job.Spec.TimeZone, spec)
	}
	schedule, err := cron.ParseStandard(spec) // the CronJob controller uses the same parser
	if err != nil || ptr.Deref(job.Spec.Suspend, false) {
		return time.Time{}
	}
	if _, isInterval := schedule.(cron.ConstantDelaySchedule); isInterval {
		// "@every" counts from the last run.
		return schedule.Next(ptr.Deref(job.Status.LastScheduleTime, job.CreationTimestamp).Time)
	}
	return schedule.Next(after.UTC()) // a sandbox has no time zone
}
