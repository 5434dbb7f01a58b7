package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/keeper/internal/bridge"
)

// sleepDrainTimeout is how long open requests have to finish when a cluster goes to sleep or is halted.
const sleepDrainTimeout = 10 * time.Second

var errNotIdle = errors.New("the cluster is not idle")

// sleepGoal is what a request for sleep has to achieve.
type sleepGoal int

const (
	// freeze is light sleep, or deep sleep if the slot cannot be frozen.
	freeze sleepGoal = iota
	// stop is deep sleep.
	stop
	// yield is any sleep that frees the cluster's permit. It applies only to an idle cluster.
	yield
)

type sleepRequest struct {
	goal   sleepGoal
	result chan<- error
}

// sleepQueue carries the requests for sleep to the supervisor's goroutine.
type sleepQueue struct {
	requests chan sleepRequest
	// pending is the request that has been received and not yet answered, or nil.
	pending *sleepRequest
}

// next returns the channel of the next request. It is nil while one is pending.
func (q *sleepQueue) next() <-chan sleepRequest {
	if q.pending != nil {
		return nil
	}
	return q.requests
}

// answer ends the pending request, if there is one.
func (q *sleepQueue) answer(err error) {
	if q.pending != nil {
		q.pending.result <- err
		q.pending = nil
	}
}

// answerWoken ends the pending request of a cluster that has been woken. A wake fails a yield, and any other
// request succeeds.
func (q *sleepQueue) answerWoken() {
	if q.pending != nil && q.pending.goal == yield {
		q.answer(errNotIdle)
	}
	q.answer(nil)
}

// Sleep puts an Auto cluster to sleep, and returns when its control plane is frozen or has stopped. With deep, the
// control plane always stops.
func (s *Supervisor) Sleep(ctx context.Context, deep bool) error {
	if deep {
		return s.requestSleep(ctx, stop)
	}
	return s.requestSleep(ctx, freeze)
}

// Yield makes an idle or frozen cluster give up its permit, by paging it out or else by stopping its control plane.
func (s *Supervisor) Yield(ctx context.Context) error {
	if s.Activity.IdleSince().IsZero() {
		return errNotIdle
	}
	return s.requestSleep(ctx, yield)
}

func (s *Supervisor) requestSleep(ctx context.Context, goal sleepGoal) error {
	if power := s.cfg.Desired.Load().Power; power != v1alpha1.PowerAuto {
		return fmt.Errorf("its spec.power is %s, and only a cluster whose spec.power is Auto sleeps", power)
	}
	timeout := time.After(sleepDrainTimeout)
	result := make(chan error, 1)
	for {
		status, changed := s.status.Get()
		if goal != yield && s.router.route.Load().Asleep() && len(status.SlotPIDs) == 0 {
			return nil
		}
		select {
		case s.sleeps.requests <- sleepRequest{goal, result}:
			return <-result
		case <-changed:
		case <-timeout:
			return errors.New("the cluster is still starting or rolling: see its conditions, or set spec.power to Off")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// prepareRequestedSleep plans the next wake for a request for sleep, or returns why the cluster stays awake.
func (s *session) prepareRequestedSleep(ctx context.Context, active *slot, goal sleepGoal) error {
	if goal != stop {
		s.awaitSettled(ctx, active)
	}
	if goal == yield && !s.idle.confirm(ctx, minIdleForPreemption) {
		return errNotIdle
	}
	if _, err := s.wake.plan(ctx); err != nil {
		return fmt.Errorf("list CronJobs and pods: %w", err)
	}
	return nil
}

// chooseSleep returns errLightSleep if that can reach the goal, and otherwise errSleep.
func (s *session) chooseSleep(active *slot, goal sleepGoal) error {
	freezingIsEnough := goal == freeze || (goal == yield && s.cfg.Freezer.CanPageOut())
	if freezingIsEnough && active.settled && s.canFreeze(active, s.cfg.Desired.Load()) {
		return errLightSleep
	}
	if goal == yield {
		slog.Info("sleeping deeply, because " + reasonEvicted)
	}
	return errSleep
}

// drainForSleep lets the open requests of a slot finish, and reports whether all have. The route must no longer lead to
// the slot.
func (s *session) drainForSleep(active *slot) (drained bool) {
	s.router.overdue.Load().ReleaseAll()
	s.router.internal.Set(nil)
	active.upstream.Watches.EndAll()
	select {
	case <-active.upstream.Retire():
		drained = true
	case <-active.Done():
		return false
	case <-time.After(sleepDrainTimeout):
	}
	active.upstream.Close()
	if err := s.wake.planAfterDrain(active); err != nil {
		slog.Warn("list CronJobs and pods before sleep", "error", err)
	}
	return drained
}

// finishSleep records that a session has ended, and frees as much disk space as it can. A wake cuts that short.
func (s *Supervisor) finishSleep(ctx context.Context, halted bool) {
	cluster := s.cfg.Desired.Load()
	s.router.routeStopped(cluster, halted)
	slog.Info("stopped the control plane", "off", halted)
	s.status.secrets.Set(bridge.Starting)
	s.state.saveStopped(cluster, !halted)
	s.sleeps.answer(nil)
	if cluster.Lifecycle == state.Moving {
		return
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.router.untilWoken(), cancel)()
	dir := s.cfg.Dir
	err := errors.Join(dir.RemoveSandboxDirs(), datastore.Shrink(ctx, datastore.SourceFor(dir)))
	if err != nil && ctx.Err() == nil && !errors.Is(err, datastore.ErrMissing) {
		slog.Warn("shrink the cluster's data", "error", err)
	}
}
