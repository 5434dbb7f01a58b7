package nodepools

import (
	"context"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/workload"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	// resyncInterval is how soon a change that is not watched, such as one to a PodDisruptionBudget, is seen.
	resyncInterval = 30 * time.Second
	// A worker is rate limited: after a reconciliation it rests restFactor times as long as that took, so that no busy
	// cluster starves the provider.
	restFactor = 3
	minRest    = 50 * time.Millisecond
	maxRest    = time.Minute
)

// worker holds the state that lasts from one reconciliation of a Cluster's machines to the next. None of it is saved,
// and only the worker's goroutine uses it.
type worker struct {
	// ctx ends when the worker does.
	ctx      context.Context
	running  sync.WaitGroup
	enqueued trigger.Trigger
	keepers  workload.Keepers

	// client is nil unless the cluster serves, or has been switched off straight from serving.
	client           *workload.Client
	watch, keepAwake task

	pools    map[types.UID]*poolHistory
	machines map[string]*machineHistory
	// fitsSince holds, for each pending pod that seems to fit a Ready machine, when it first did.
	fitsSince map[types.UID]time.Time
	// podEvents holds the message of the last Event on each pod that fits no pool.
	podEvents map[types.UID]string
}

// runWorker reconciles a Cluster's machines until ctx ends, another host owns the Cluster, or nothing is left to do.
func (c *Controller) runWorker(ctx context.Context, key kcpwatch.Key, enqueued trigger.Trigger) {
	ctx, cancel := context.WithCancel(ctx)
	w := &worker{ctx: ctx, enqueued: enqueued, keepers: c.keepers, machines: map[string]*machineHistory{}}
	defer w.running.Wait()
	defer cancel()

	retries := backoff.Backoff{Max: resyncInterval}
	for ctx.Err() == nil {
		select {
		case <-enqueued:
		default:
		}
		if !c.config.Hosts.OwnsCluster(key) { // the key is enqueued again if that changes
			if c.tryRemoveWorker(key) {
				return
			}
			continue
		}
		if !c.fairness.TryAcquire(key) {
			w.wait(time.Now().Add(resyncInterval), 0)
			continue
		}

		s := c.newScope(key, w)
		err := s.reconcile(ctx)
		c.fairness.Release(key, func(next kcpwatch.Key) { c.enqueue(next, true) })
		switch {
		case err == nil:
			retries.Reset()
			if len(s.Pools)+len(s.Claims)+len(s.machines) == 0 && c.tryRemoveWorker(key) {
				return
			}
		case ctx.Err() == nil:
			s.requeueAfter(time.Since(s.now) + retries.After(0))
			if reconcile.IsFailure(err) && !apierrors.IsNotFound(err) {
				slog.Warn("reconcile a cluster's machines", c.config.KCP.LogAttr(key), "error", err)
			}
		}
		w.wait(s.requeueAt, min(max(restFactor*time.Since(s.now), minRest), maxRest))
	}
}

// wait returns when the worker is enqueued, or at requeueAt, but not before it has rested.
func (w *worker) wait(requeueAt time.Time, rest time.Duration) {
	rested := time.After(rest)
	select {
	case <-w.ctx.Done():
	case <-w.enqueued:
	case <-time.After(time.Until(requeueAt)):
	}
	select {
	case <-w.ctx.Done():
	case <-rested:
	}
}

// spawn calls run in a goroutine that may outlast the reconciliation, but not the worker.
func (w *worker) spawn(run func(context.Context)) context.CancelFunc {
	ctx, cancel := context.WithCancel(w.ctx)
	w.running.Go(func() {
		defer cancel()
		run(ctx)
	})
	return cancel
}

// task is a goroutine that works for one cluster. The zero value does not run.
type task struct {
	cluster state.ID
	cancel  context.CancelFunc
}

func (t *task) stop() {
	if t.cancel != nil {
		t.cancel()
	}
	*t = task{}
}

// connect keeps a client and its watches open while the cluster serves.
func (w *worker) connect(view View) {
	switch {
	case view.isPoweredOff():
		w.watch.stop() // the client stays for its VolumesUnchanged
	case !view.isServing():
		w.watch.stop()
		w.client = nil // the cluster may take writes that no watch shows
	case w.watch.cluster != view.Record.ID:
		w.watch.stop()
		client := workload.NewClient(w.keepers, view.Record.ID)
		w.client = client
		w.watch = task{view.Record.ID, w.spawn(func(ctx context.Context) { client.Watch(ctx, w.enqueued.Fire) })}
	}
}

// keepClusterAwake wakes a cluster, and keeps it awake until w.keepAwake is stopped.
func (w *worker) keepClusterAwake(id state.ID) {
	if w.keepAwake.cluster == id {
		return
	}
	w.keepAwake.stop()
	w.keepAwake = task{id, w.spawn(func(ctx context.Context) {
		// The Cluster's conditions say why a wake fails.
		wait.Until(func() { _ = w.keepers.KeepAwake(ctx, id) }, time.Second, ctx.Done())
	})}
}
