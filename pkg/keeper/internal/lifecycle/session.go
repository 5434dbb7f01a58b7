package lifecycle

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/keeper/internal/hosterror"
)

// A session lasts from a cluster's boot to its next deep sleep. It outlasts the crashes, rolls and light sleeps of its
// slots, and runs on the supervisor's goroutine.
type session struct {
	cfg      *Config
	router   *router
	status   *statusReporter
	state    *stateFile
	wake     *wakePlanner
	sleeps   *sleepQueue
	permit   *awakePermit
	idle     *idleDetector
	launcher *launcher
	rollout  *rollout

	// stopControllers ends what startControllers has started.
	stopControllers context.CancelFunc
	// startAddons does nothing after its first call.
	startAddons func()
	// rolesBound is closed once the first bindings of Slipway's roles exist.
	rolesBound <-chan struct{}
	// installingContent is true while Helm runs for the cluster's template.
	installingContent atomic.Bool
	// stopGate ends what gateOverdueSecrets has last started, and waits for that.
	stopGate func()
	// wakeStart is when a tenant's sleeping cluster began to wake. It is zero once the cluster serves.
	wakeStart time.Time
}

func (s *Supervisor) newSession() *session {
	launcher := &launcher{cfg: s.cfg, keys: s.keys, status: s.status, startProcess: s.startProcess}
	return &session{
		cfg:      s.cfg,
		router:   s.router,
		status:   s.status,
		state:    s.state,
		wake:     s.wake,
		sleeps:   s.sleeps,
		permit:   &awakePermit{cfg: s.cfg, router: s.router, status: s.status, state: s.state},
		idle:     &idleDetector{activity: s.Activity, router: s.router, wake: s.wake},
		launcher: launcher,
		rollout:  &rollout{cfg: s.cfg, launcher: launcher, status: s.status, state: s.state},
		stopGate: func() {},
	}
}

// run keeps a slot running, and returns the reason why the session has ended.
func (s *session) run(ctx context.Context) error {
	ctx, cancel := s.cfg.Desired.CancelWhen(ctx, isHalted, errHalted)
	defer cancel()
	defer s.status.setFault(keeperlink.Fault{})

	start := time.Now()
	if err := s.permit.acquire(ctx, true); err != nil {
		return err
	}
	defer s.permit.release()

	var tasks sync.WaitGroup
	if s.cfg.Lease != nil {
		tasks.Go(func() { s.cfg.Pause.Run(ctx, s.cfg.Lease.KeepAlive) })
	}
	s.markAwake(start)

	s.cfg.Limiter.Reset()
	// ESO's sandboxes have to end before the permit is released.
	defer tasks.Wait()
	defer cancel()
	s.startControllers(ctx, &tasks)
	return s.keepRunning(ctx)
}

// isHalted reports whether a cluster has to stop even if it is in use.
func isHalted(c *state.Cluster) bool {
	return c.Power == v1alpha1.PowerOff || c.Lifecycle == state.Moving
}

func (s *session) markAwake(start time.Time) {
	s.router.hold()
	phase := keeperlink.Starting
	if s.state.Asleep {
		phase = keeperlink.Waking
		if !s.cfg.Desired.Load().IsSpare() {
			s.wakeStart = start
		}
	}
	s.status.setState(phase, "")
	s.state.saveRunning()
}

// recordWake counts a wake that has ended, if one is under way.
func (s *session) recordWake() {
	if !s.wakeStart.IsZero() {
		s.cfg.Metrics.RecordEvent(keeperlink.Woke, time.Since(s.wakeStart))
		s.wakeStart = time.Time{}
	}
}

// keepRunning restarts the control plane each time that it fails, until the session has to end.
func (s *session) keepRunning(ctx context.Context) error {
	restarts := backoff.Backoff{Max: 30 * time.Second}
	for {
		if err := s.permit.acquire(ctx, false); err != nil {
			return err
		}
		desired, changed := s.cfg.Desired.Get()
		cluster := desired
		if good := s.state.LastKnownGood; good != nil && s.state.Failure.Revision == desired.Revision() {
			cluster = desired.WithSettings(*good) // the desired settings have failed before
		}

		start := time.Now()
		reached, err := s.runControlPlane(ctx, cluster, desired.Revision())
		if _, loadErr := s.cfg.Dir.Load(); errors.Is(loadErr, os.ErrNotExist) {
			return errFolderRemoved
		}
		good := s.state.LastKnownGood
		hasNewSettings := good != nil && good.Revision() != cluster.Revision()
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, errSleep):
			return err
		case errors.Is(err, errOutdated):
			restarts.Reset()
			continue
		case hasNewSettings && reached != slotActivated && !hosterror.Is(err):
			s.rollout.recordFailure(cluster.Revision(), err) // the next boot falls back to the last good settings
			continue
		}

		delay := s.handleCrash(err, reached, restarts.After(time.Since(start)))
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-changed:
		case <-time.After(delay):
		}
	}
}

// handleCrash reports a control plane that is down, and frees the permit if it will stay down for a while. It takes
// the delay that the backoff proposes for the restart, and returns the one to use.
func (s *session) handleCrash(err error, reached bootProgress, delay time.Duration) time.Duration {
	slog.Error("the control plane is down", "error", err, "retryIn", delay)
	phase, message := hosterror.Describe(err)
	crashLooping := delay > checkInterval
	// After a single crash, requests wait for the next slot.
	if phase == keeperlink.DataMissing || crashLooping {
		s.router.refuse("the control plane is down: " + message)
	}
	s.status.update(func(status *keeperlink.Status) {
		status.State, status.Message = phase, message
		status.Fault = keeperlink.Fault{}
	})
	if phase == keeperlink.Failed {
		s.cfg.Metrics.RecordEvent(keeperlink.Crashed, 0)
	}

	switch {
	case phase == keeperlink.DatastoreUnavailable && reached == slotNotStarted:
		return min(delay, permitRetryInterval) // checking again is cheap
	case errors.Is(err, datastore.ErrDamaged): // checking again reads the whole file
		s.permit.release()
	case phase == keeperlink.DataMissing:
		s.permit.release()
		return min(delay, checkInterval) // checking again is cheap
	case crashLooping:
		s.permit.release()
	}
	return delay
}
