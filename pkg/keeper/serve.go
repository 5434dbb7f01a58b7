package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const (
	// hungAfter is how long the apiserver may go without answering before k3s is killed.
	hungAfter = time.Minute
	// useInterval is how often, at most, a cluster that is in use says so.
	useInterval = 45 * time.Second
)

// serve keeps a slot that takes requests, or its successors, and says why it no longer has one.
func (w *waking) serve(ctx context.Context, store *datastore.Store, active *slot) (err error) {
	defer func() {
		if off := errors.Is(context.Cause(ctx), errOff); off || errors.Is(err, errSleep) {
			w.closeRoute(off)
			w.overdue.Load().ReleaseAll()
			w.drainForSleep(active)
		} else {
			w.route.Set(route{})
		}
		w.own.Set(nil)
		w.stop(active)
		w.sayRolling("")
	}()
	for {
		next, err := w.tend(ctx, store, active)
		if err != nil {
			return err
		}
		old := active
		active = next.slot
		w.finishRoll(ctx, store, old, next)
	}
}

// tend returns the slot that has taken over, or why the active one has ended or has to.
func (w *waking) tend(ctx context.Context, store *datastore.Store, active *slot) (*roll, error) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	if active.cluster.Controllers.ForNodes { // not before: an earlier slot writes the kubernetes Endpoints too
		w.startAddons()
	}
	if !active.cluster.Controllers.ServiceLB { // only now: during a roll, the old slot may still run serviceLB
		running.Go(func() { releaseServiceLB(ctx, w.api) })
	}
	led := make(chan struct{})
	running.Go(func() {
		if err := w.awaitLead(ctx, active, led); err != nil {
			end(err)
		}
	})
	running.Go(func() { end(watchOver(ctx, active)) })

	var under *roll
	defer func() { w.callOff(under) }()
	defer w.sleepable.Store(nil)
	tick := time.NewTicker(checkInterval)
	defer tick.Stop()
	for leads := false; ; {
		wanted, changed := w.desired.Get()
		under = w.steer(ctx, store, active, wanted, under)
		// One whose controllers never act must not keep its room for that.
		steady := (leads || time.Since(active.started) > stepPatience) && under == nil
		// One whose datastore refuses writes stays awake, so that the failure stays visible.
		status, _ := w.status.Get()
		w.noteSleepable(steady && status.Fault == keeperlink.Fault{}, wanted)
		w.publishUse()
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-active.Done():
			return nil, w.memory.explain(active.Err())
		case <-changed:
		case <-led:
			leads, led = true, nil
			slog.Info("ready", "slot", active.name)
			if under == nil {
				w.sayRolling("")
			}
			w.report(keeperlink.Ready, "")
		case <-tick.C:
			_ = w.pushFiles() // for the add-ons' list, and what has failed before
		case <-w.whenIdle(wanted):
			if w.idleFor(ctx, wanted.IdleTimeout) {
				return nil, errSleep
			}
		case request := <-w.sleepRequests:
			if request.onlyIfIdle && !w.idleFor(ctx, yieldAfter) {
				request.answer <- errNotIdle
				continue
			}
			if _, err := w.setAlarm(ctx); err != nil {
				request.answer <- fmt.Errorf("look for CronJobs: %w", err)
				continue
			}
			w.askers = append(w.askers, request.answer)
			return nil, errSleep
		case <-under.done():
			if ctx.Err() != nil { // that has ended the roll, and its settings are not to blame
				return nil, context.Cause(ctx)
			}
			finished := under
			under = nil
			if w.switchTo(finished) {
				return finished, nil
			}
		}
	}
}

// awaitLead closes led when the controllers act.
func (w *waking) awaitLead(ctx context.Context, s *slot, led chan<- struct{}) error {
	// With no limit: a restart would take away the API, which serves.
	const leaderless = "the API answers, but the controllers do not run yet: if that lasts, check that no webhook or policy refuses their leases in kube-system"
	if err := w.await(ctx, s, leaderless, s.AwaitControllers); err != nil {
		return err
	}
	close(led)
	return nil
}

// watchOver returns when ctx ends or the apiserver hangs, whether the controllers act yet or not.
func watchOver(ctx context.Context, s *slot) error {
	tick := time.NewTicker(checkInterval)
	defer tick.Stop()
	// Counted, not timed, so that a host that was suspended does not kill all its clusters.
	for misses := 0; misses < int(hungAfter/checkInterval); {
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
		attempt, cancel := context.WithTimeout(ctx, checkInterval)
		misses++
		if s.Ping(attempt) == nil {
			misses = 0
		}
		cancel()
	}
	return fmt.Errorf("k3s did not answer for %s", hungAfter)
}

func (w *waking) publishUse() {
	last, _ := w.use.latest()
	if told, _ := w.status.Get(); last.At.After(told.LastUse.At) && time.Since(told.LastUse.At) >= useInterval {
		w.change(func(status *keeperlink.Status) { status.LastUse = last })
	}
}
