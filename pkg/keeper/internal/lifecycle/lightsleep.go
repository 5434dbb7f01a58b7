package lifecycle

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/upstream"
)

// In light sleep, a session goes on with its slot frozen. The keeper is not frozen, so it still checks who may wake the
// cluster, applies revocations, and finishes every transaction that k3s has begun.
//
// The state file says that the cluster sleeps, just as in deep sleep. So killing a frozen cluster only deepens its
// sleep, and that is what the keeper does after any error.

const (
	// settleTime is how long a slot runs after its controllers have started, before it may be frozen. Some of k3s's
	// first steps are polled each second, and k3s exits if one of them is past its deadline at the thaw.
	settleTime = 2 * time.Second
	// maxSettleWait is how long a cluster waits for its slot to finish starting, before it sleeps deeply instead.
	maxSettleWait = 10 * time.Second
	// storeCheckTimeout is how long the datastore has to answer at a thaw.
	storeCheckTimeout = 3 * time.Second
	// headStart is how long the keeper's own work waits after a thaw, so that it does not delay the first requests.
	headStart = 500 * time.Millisecond
)

const reasonEvicted = "another cluster needs its memory"

// Freezer is what the lifecycle needs of a resources.Freezer.
type Freezer interface {
	Freeze(pid int) (thaw func() error, err error)
	CanPageOut() bool
	PageOut(context.Context) error
	PageIn(context.Context)
}

// canFreeze reports whether a slot is worth keeping through a sleep: a wake would start the same k3s.
func (s *session) canFreeze(active *slot, desired *state.Cluster) bool {
	return (desired.Capacity.LightSleep > 0 || desired.IsSpare()) &&
		k3s.InputsOf(active.cluster).Equal(k3s.InputsOf(desired)) &&
		s.status.Load().Fault == keeperlink.Fault{} &&
		!s.installingContent.Load()
}

// awaitSettled returns once a slot that could be frozen has finished starting, or after maxSettleWait. It is safe to
// freeze at any moment from then on: its leases have no deadline, and it commits nothing itself.
func (s *session) awaitSettled(ctx context.Context, active *slot) {
	if active.settled || !s.canFreeze(active, s.cfg.Desired.Load()) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, maxSettleWait)
	defer cancel()
	if active.AwaitAllControllers(ctx) != nil {
		return
	}
	if active.leaderSince.IsZero() {
		s.reportReady(active)
	}
	active.settled = backoff.Sleep(ctx, time.Until(active.leaderSince.Add(settleTime)))
}

// sleepLightly takes a slot out of service, freezes it, and waits. It returns nil when the slot serves again. After an
// error, the slot has been drained, and has to be stopped. asSpare means that the reason for the sleep is that the
// cluster is a spare.
func (s *session) sleepLightly(ctx context.Context, active *slot, asSpare bool) error {
	s.router.routeStopped(s.cfg.Desired.Load(), false)
	if asSpare && !s.cfg.Desired.Load().IsSpare() { // the Wake that follows a claim may have come too early
		s.router.wake(causeClaimed)
	}
	defer s.cfg.Pause.Set(false)
	if drained := s.drainForSleep(active); !drained {
		return deepen(ctx, "a request has not finished", nil)
	}
	if s.state.ScaleUpPending { // for that, the provider wakes a cluster when its keeper has exited
		return deepen(ctx, "a pod waits for a node", nil)
	}

	if s.router.untilWoken().Err() != nil { // a request has come meanwhile
		s.sleeps.answerWoken()
	} else if err := s.runFrozen(ctx, active); err != nil {
		return err
	}
	s.resume(ctx, active)
	return nil
}

// deepen returns the error that ends a light sleep for a reason, unless the session is ending anyway.
func deepen(ctx context.Context, reason string, cause error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	log := slog.Default()
	if cause != nil {
		log = log.With("error", cause)
	}
	log.Info("sleeping deeply, because " + reason)
	return errSleep
}

// runFrozen freezes a slot. It returns nil once it has thawed the slot for a wake.
func (s *session) runFrozen(ctx context.Context, active *slot) error {
	if err := active.SetLoad(k3s.Frozen); err != nil {
		return deepen(ctx, "k3s does not answer", err)
	}
	thaw, err := s.cfg.Freezer.Freeze(active.PID())
	if err != nil {
		return deepen(ctx, "it cannot be frozen", err)
	}
	s.cfg.Pause.Set(true)
	resumeStore := active.store.PauseNotifications()
	defer resumeStore()
	defer s.status.update(func(status *keeperlink.Status) { status.Frozen, status.PagedOut = false, false })
	s.markFrozen()

	err = s.awaitThaw(ctx, active)
	if err != nil {
		s.launcher.stop(active) // so that it does nothing between the thaw and its end
	} else if s.status.Load().PagedOut {
		s.cfg.Freezer.PageIn(ctx)
	}
	if thawErr := thaw(); err == nil && thawErr != nil {
		return deepen(ctx, "it cannot be thawed", thawErr)
	}
	return err
}

func (s *session) markFrozen() {
	cluster := s.cfg.Desired.Load()
	slog.Info("froze the control plane")
	s.state.saveStopped(cluster, true)
	s.permit.suspend()
	s.idle.update(cluster, true) // a full host takes the memory of the cluster that has been idle longest
	s.status.update(func(status *keeperlink.Status) {
		status.State, status.Message, status.Frozen = keeperlink.Asleep, "", true
	})
	s.cfg.Metrics.Flush()
}

// awaitThaw returns nil when a frozen slot has to serve again, and may.
func (s *session) awaitThaw(ctx context.Context, active *slot) error {
	since := time.Now()
	for {
		cause, err := s.awaitWakeCause(ctx, active, since)
		if err != nil {
			return err
		}
		slog.Info("waking", "cause", cause)
		s.sleeps.answerWoken()
		s.wakeStart = time.Now()

		// Another host may have served the cluster meanwhile, or an operator may have replaced its data.
		checkCtx, cancel := context.WithTimeout(ctx, storeCheckTimeout)
		err = active.store.CheckUnchanged(checkCtx)
		cancel()
		if err != nil {
			s.router.wake(cause) // so that a boot follows
			return deepen(ctx, "its datastore may have changed", err)
		}
		if err := s.permit.acquire(ctx, true); !errors.Is(err, errNoPermit) {
			return err
		}
		s.router.routeStopped(s.cfg.Desired.Load(), false)
	}
}

// awaitWakeCause is the event loop of a frozen cluster. It returns why the cluster has to wake, or else why the slot
// has to end. The causes are those of waitForWake.
func (s *session) awaitWakeCause(ctx context.Context, active *slot, frozenSince time.Time) (string, error) {
	pagedOut, stopPaging := s.startPageOut(ctx)
	defer stopPaging()
	for {
		desired, changed := s.cfg.Desired.Get()
		switch {
		case !desired.JustClaimed(s.state.KeeperState) && !s.canFreeze(active, desired):
			return "", deepen(ctx, "its settings have changed", nil)
		case desired.ShouldRun(s.state.KeeperState):
			return causeInRecord(desired, s.state.KeeperState), nil
		}
		// Paging out is the only way in which a frozen cluster can give its permit to another.
		switch pending := s.sleeps.pending; {
		case pending == nil:
		case pending.goal == freeze, pending.goal == yield && !s.permit.isHeld():
			s.sleeps.answer(nil)
		case pending.goal == stop:
			return "", deepen(ctx, "it has been told to", nil)
		case pagedOut == nil:
			return "", deepen(ctx, reasonEvicted, nil)
		}

		var cronJobDue <-chan time.Time
		if at := s.state.WakeAt; !at.IsZero() {
			cronJobDue = time.After(max(time.Until(at), 0))
		}
		woken := s.router.untilWoken()
		select {
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case <-active.Done():
			return "", deepen(ctx, "the frozen k3s has ended", active.Err())
		case <-time.After(time.Until(endOfLightSleep(active, desired, frozenSince))):
			return "", deepen(ctx, "its light sleep has expired", nil)
		case <-woken.Done():
			return context.Cause(woken).Error(), nil
		case <-cronJobDue:
			return causeCronJob, nil
		case <-changed:
		case request := <-s.sleeps.next():
			s.sleeps.pending = &request
		case err := <-pagedOut:
			pagedOut = nil
			s.finishPageOut(err)
		}
	}
}

// endOfLightSleep returns when a frozen slot is stopped. A spare has no time limit, but no slot is kept once its
// certificates are due for renewal.
func endOfLightSleep(active *slot, desired *state.Cluster, frozenSince time.Time) time.Time {
	end := frozenSince.Add(desired.Capacity.LightSleep)
	if renewal := pki.RenewAt(active.startTime, desired.CertificateLifetime); desired.IsSpare() ||
		renewal.Before(end) {
		return renewal
	}
	return end
}

// startPageOut pages the cluster out in the background. The channel is nil if there is no need or no room for that.
func (s *session) startPageOut(ctx context.Context) (result <-chan error, stop func()) {
	if !s.permit.isHeld() || !s.cfg.Freezer.CanPageOut() {
		return nil, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- s.cfg.Freezer.PageOut(ctx) }()
	return done, cancel
}

func (s *session) finishPageOut(err error) {
	if err != nil {
		slog.Warn("the frozen cluster stays in memory", "error", err)
		return
	}
	s.permit.release()
	s.status.update(func(status *keeperlink.Status) { status.PagedOut = true })
}

// resume routes requests to a slot that was drained for a light sleep.
func (s *session) resume(ctx context.Context, active *slot) {
	active.upstream, active.thawed = upstream.New(active.process), true
	s.gateOverdueSecrets(ctx, active.store)
	s.router.routeTo(active)
	s.idle.reset()

	if s.cfg.Desired.Load().JustClaimed(s.state.KeeperState) { // its tenant is waiting for Ready
		s.wakeStart = time.Time{}
		s.status.setState(keeperlink.Ready, "")
	}
	s.recordWake()
	backoff.Sleep(ctx, headStart)
	connectForWatches(ctx, active.upstream)
	s.router.internal.Set(active.upstream)
	s.state.saveRunning()
	s.status.setState(keeperlink.Ready, "")
}
