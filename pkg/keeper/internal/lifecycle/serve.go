package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// livenessTimeout is how long the apiserver may go without answering before k3s is killed.
	livenessTimeout = time.Minute
	// lastUseInterval limits how often the status of a cluster that is in use reports a new last use.
	lastUseInterval = 45 * time.Second

	// crowdedIdleTimeout is below minIdleForPreemption. So on a host with swap space, permits become free before a wake
	// has to wait for one.
	crowdedIdleTimeout = 5 * time.Second

	noLeaderMessage = "the API answers, but the controllers do not run yet: " +
		"if that lasts, check that no webhook or policy refuses their leases in kube-system"
)

// serve runs the active slot, and its successor after each roll. It stops the last of them, and returns the reason.
func (s *session) serve(ctx context.Context, active *slot) error {
	for {
		switched, err := s.runActiveSlot(ctx, active)
		switch {
		case errors.Is(err, errLightSleep), errors.Is(err, errFreezeSpare):
			if err := s.sleepLightly(ctx, active, errors.Is(err, errFreezeSpare)); err != nil {
				s.launcher.stop(active)
				return err
			}
		case err != nil:
			s.stopServing(ctx, active, err)
			return err
		default:
			s.rollout.finish(ctx, active, switched)
			active = switched.slot
		}
	}
}

func (s *session) stopServing(ctx context.Context, active *slot, reason error) {
	if halted := errors.Is(context.Cause(ctx), errHalted); halted || errors.Is(reason, errSleep) {
		s.router.routeStopped(s.cfg.Desired.Load(), halted)
		s.stopControllers()
		s.drainForSleep(active)
	} else {
		s.router.hold()
	}
	s.router.internal.Set(nil)
	s.launcher.stop(active)
	s.status.setRollStep("")
}

// runActiveSlot is the event loop of a cluster that serves. It returns the roll whose slot has taken over, or the
// reason why the active slot has ended, has to end or has to be frozen.
func (s *session) runActiveSlot(ctx context.Context, active *slot) (*roll, error) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	elected := s.startSlotTasks(ctx, active, &tasks, abort)
	defer s.rollout.abort()
	defer s.idle.disable()

	tick := time.Tick(checkInterval)
	for {
		desired, changed := s.cfg.Desired.Get()
		s.rollout.reconcile(ctx, active, desired)
		// A cluster whose controllers never run may sleep too, so that it does not keep its permit forever.
		booted := elected == nil || time.Since(active.startTime) > slowStepThreshold
		// A cluster whose datastore refuses writes stays awake, so that the failure stays visible.
		healthy := s.status.Load().Fault == keeperlink.Fault{}
		s.idle.update(desired, booted && healthy && s.rollout.current == nil)
		s.reportLastUse()
		idleTimeout := s.idleTimeout(active, desired)

		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-active.Done():
			return nil, s.cfg.Limiter.WrapOOMError(active.Err())
		case <-changed:
		case <-elected:
			elected = nil
			s.reportReady(active)
		case <-tick:
			_ = s.state.replicate() // this copies the list of add-ons, and retries a copy that has failed
			if s.isSpareReady(desired) {
				s.awaitSettled(ctx, active)
				if errors.Is(s.chooseSleep(active, freeze), errLightSleep) {
					return nil, errFreezeSpare
				}
			}
		case <-s.idle.timer(idleTimeout):
			s.awaitSettled(ctx, active)
			if s.idle.confirm(ctx, idleTimeout) {
				return nil, s.chooseSleep(active, freeze)
			}
		case request := <-s.sleeps.next():
			s.sleeps.pending = &request
			err := s.prepareRequestedSleep(ctx, active, request.goal)
			if err == nil {
				return nil, s.chooseSleep(active, request.goal)
			}
			s.sleeps.answer(err)
		case <-s.rollout.prepared():
			if ctx.Err() != nil { // the roll was canceled with ctx, so its settings are not to blame
				return nil, context.Cause(ctx)
			}
			if switched := s.rollout.switchSlots(s.activate); switched != nil {
				return switched, nil
			}
		}
	}
}

// idleTimeout returns how long the cluster stays awake while it is idle. Even idle clusters use the processors, so one
// that finds the host crowded is frozen sooner.
func (s *session) idleTimeout(active *slot, desired *state.Cluster) time.Duration {
	if !s.permit.hasProcessorShare() && s.canFreeze(active, desired) {
		return min(desired.IdleTimeout, crowdedIdleTimeout)
	}
	return desired.IdleTimeout
}

// isSpareReady reports whether the cluster is a spare that has finished all that it can do without a tenant.
func (s *session) isSpareReady(cluster *state.Cluster) bool {
	status := s.status.Load()
	status.Secrets = s.status.secrets.Load()
	return cluster.IsSpare() && status.IsSpareReady(cluster)
}

// startSlotTasks starts the tasks that run while a slot is active. They call abort if the slot has to be restarted.
// The returned channel is closed once the slot's controllers have been elected leader. It is nil if they were
// before a light sleep.
func (s *session) startSlotTasks(
	ctx context.Context, active *slot, tasks *sync.WaitGroup, abort context.CancelCauseFunc,
) <-chan struct{} {
	// Neither task may start before a slot with these settings is active. An older slot would also write the kubernetes
	// Endpoints, and could still run serviceLB.
	if active.cluster.Controllers.ForNodes {
		s.startAddons()
	}
	if !active.cluster.Controllers.ServiceLB {
		tasks.Go(func() { releaseServiceLB(ctx, s.router.client) })
	}
	thawed := active.thawed
	tasks.Go(func() { abort(probeLiveness(ctx, active)) })
	tasks.Go(func() { followLoad(ctx, active, thawed, s.cfg.Limiter.MemoryIsShort) })
	if !active.leaderSince.IsZero() {
		return nil
	}

	elected := make(chan struct{})
	tasks.Go(func() {
		// This wait has no timeout, because a restart would take away an API that works.
		if err := s.launcher.waitForStep(ctx, active, active.AwaitControllers, noLeaderMessage); err != nil {
			abort(err)
			return
		}
		close(elected)
	})
	return elected
}

// probeLiveness returns an error when the apiserver hangs, or when ctx ends. It counts failed probes and not time, so
// that a host that was suspended does not kill all its clusters.
func probeLiveness(ctx context.Context, s *slot) error {
	failures := 0
	return wait.PollUntilContextCancel(ctx, checkInterval, false, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, checkInterval)
		defer cancel()
		failures++
		if s.Ping(ctx) == nil {
			failures = 0
		}
		if failures == int(livenessTimeout/checkInterval) {
			return false, fmt.Errorf("k3s did not answer for %s", livenessTimeout)
		}
		return false, nil
	})
}

func (s *session) reportReady(active *slot) {
	if !active.leaderSince.IsZero() {
		return
	}
	slog.Info("ready", "slot", active.name)
	active.leaderSince = time.Now()
	if s.rollout.current == nil {
		s.status.setRollStep("")
	}
	s.status.setState(keeperlink.Ready, "")
}

func (s *session) reportLastUse() {
	last, reported := s.idle.activity.LastUse(), s.status.Load().LastUse
	if last.At.After(reported.At) && time.Since(reported.At) >= lastUseInterval {
		s.status.update(func(status *keeperlink.Status) { status.LastUse = last })
	}
}
