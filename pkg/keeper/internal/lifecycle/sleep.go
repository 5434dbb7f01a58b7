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

type sleepRequest struct {
	onlyIfIdle bool
	result     chan<- error
}

// sleepQueue carries the calls of Sleep to the supervisor's goroutine.
type sleepQueue struct {
	requests chan sleepRequest
	// pending is the result channel of the request that has been received and not yet answered, or nil.
	pending chan<- error
}

// answer ends the pending request, if there is one.
func (q *sleepQueue) answer(err error) {
	if q.pending != nil {
		q.pending <- err
		q.pending = nil
	}
}

// Sleep puts an Auto cluster to sleep, and returns when its control plane has stopped. With onlyIfIdle, it fails
// unless the cluster is awake and has been idle for long enough to be preempted.
func (s *Supervisor) Sleep(ctx context.Context, onlyIfIdle bool) error {
	switch {
	case s.cfg.Desired.Load().Power != v1alpha1.PowerAuto:
		return errors.New("only a cluster whose spec.power is Auto sleeps")
	case !onlyIfIdle && s.router.route.Load().Asleep():
		return nil
	case onlyIfIdle && s.Activity.IdleSince().IsZero():
		return errNotIdle
	}

	result := make(chan error, 1)
	select {
	case s.sleeps.requests <- sleepRequest{onlyIfIdle, result}:
		return <-result
	case <-time.After(sleepDrainTimeout):
		return errors.New("the cluster is still starting or rolling: see its conditions, or set spec.power to Off")
	case <-ctx.Done():
		return ctx.Err()
	}
}

// prepareRequestedSleep plans the next wake for a call of Sleep, or returns why the cluster stays awake.
func (s *session) prepareRequestedSleep(ctx context.Context, onlyIfIdle bool) error {
	if onlyIfIdle && !s.idle.confirm(ctx, minIdleForPreemption) {
		return errNotIdle
	}
	if _, err := s.wake.plan(ctx); err != nil {
		return fmt.Errorf("list CronJobs and pods: %w", err)
	}
	return nil
}

// drainForSleep lets the open requests of a slot finish. The route must no longer lead to the slot.
func (s *session) drainForSleep(active *slot) {
	s.router.overdue.Load().ReleaseAll()
	s.stopControllers()
	s.router.internal.Set(nil)
	active.upstream.Watches.EndAll()
	select {
	case <-active.upstream.Retire():
	case <-active.Done():
		return
	case <-time.After(sleepDrainTimeout):
	}
	if err := s.wake.planAfterDrain(active); err != nil {
		slog.Warn("list CronJobs and pods before sleep", "error", err)
	}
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
