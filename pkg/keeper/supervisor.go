package keeper

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/keeper/internal/bridge"
)

// checkInterval is how often the datastore's file and the apiserver are checked.
const checkInterval = 5 * time.Second

var (
	errOutdated  = errors.New("the slot no longer matches the cluster")
	errSleep     = errors.New("the cluster goes to sleep")
	errOff       = errors.New("the cluster is switched off")
	errForgotten = errors.New("the cluster's folder has been removed")
)

// supervisor takes a cluster through its life: asleep, awake with one slot, or rolling with two. Its
// goroutine alone sets the keeper's route, and writes its files.
//
// Nothing of a roll is stored. A keeper's sandboxes end with it, so the next one starts one slot: with
// the newest settings, or with those that last served if the newest fail.
type supervisor struct {
	*keeper
	lock     *os.File
	standing state.KeeperState
	// askers wait to hear that the cluster sleeps.
	askers []chan<- error
	// startProcess is a test seam.
	startProcess func(k3s.Config) (process, error)

	reporting sync.Mutex
}

// waking is one spell of being awake.
type waking struct {
	*supervisor
	bridge *bridge.Bridge
	memory memory
	// stopHelpers ends the bridge, and the keeping of the roles and the add-ons.
	stopHelpers context.CancelFunc
	// startAddons does nothing after its first call.
	startAddons func()
	// bound is closed once the roles' first bindings exist.
	bound <-chan struct{}
	// retries paces the rolls after a failed one, and nextRoll is when the next may begin.
	retries  time.Duration
	nextRoll time.Time
	// leaveRoom gives up the permit to be awake. It is nil while the cluster has none.
	leaveRoom func()
	// autoSince is since when the cluster has been one that sleeps by itself.
	autoSince *time.Time
	// called is when a tenant's sleeping cluster was called for. It is zero once that serves.
	called time.Time
}

func newSupervisor(k *keeper, lock *os.File) *supervisor {
	s := &supervisor{keeper: k, lock: lock, startProcess: startK3s}
	served, _ := k.dir.Served() // a start reports a file that cannot be read
	var err error
	if s.standing, err = k.dir.KeeperState(); err != nil {
		slog.Error("going on without the last keeper's notes", "error", err)
	}
	k.use.last = s.standing.LastUse
	k.databaseBytes.Store(s.standing.DatabaseBytes)
	cluster, _ := k.desired.Get()
	k.status.Set(keeperlink.StatusFromFiles(cluster, served, s.standing))
	if !cluster.ShouldRun(s.standing) {
		s.closeRoute(cluster.Power == v1alpha1.PowerOff)
	}
	return s
}

func (s *supervisor) run(ctx context.Context) error {
	defer s.answerAskers(errors.New("the keeper has ended"))
	for ctx.Err() == nil {
		if cluster, _ := s.desired.Get(); cluster.Lifecycle == state.Moving || (!cluster.ShouldRun(s.standing) && !s.doze(ctx)) {
			return nil
		}
		switch err := s.stayAwake(ctx); {
		case ctx.Err() != nil:
		case errors.Is(err, errSleep), errors.Is(err, errOff):
			s.fallAsleep(ctx, errors.Is(err, errOff))
		case errors.Is(err, errNoRoom):
		default:
			return err
		}
	}
	return nil
}

// isHalted reports whether a cluster has to stop, whoever uses it.
func isHalted(c *state.Cluster) bool {
	return c.Power == v1alpha1.PowerOff || c.Lifecycle == state.Moving
}

// stayAwake keeps a slot running, and says why it no longer does.
func (s *supervisor) stayAwake(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	running.Go(func() {
		_, _ = s.desired.Await(ctx, isHalted)
		end(errOff)
	})
	defer s.reportFault(keeperlink.Fault{})
	began := time.Now()
	release, err := s.findRoom(ctx, true)
	if err != nil {
		return err
	}
	w := &waking{supervisor: s, leaveRoom: release}
	defer w.giveUpRoom()
	if s.tenure != nil {
		running.Go(func() { s.tenure.Keep(ctx) })
	}
	s.route.Set(route{})
	now := keeperlink.Starting
	if s.standing.Asleep {
		now = keeperlink.Waking
		if cluster, _ := s.desired.Get(); cluster.Lifecycle != state.Spare {
			w.called = began
		}
	}
	s.report(now, "")
	s.remember(func(n *state.KeeperState) { n.Asleep, n.SleptAsSpare, n.WakeAt = false, false, time.Time{} })

	w.memory = s.boundMemory()
	defer w.memory.Remove()
	// Once more, so that the helpers' sandboxes have ended before their cgroup and their room go.
	defer running.Wait()
	defer end(nil)
	if err := w.startHelpers(ctx, &running); err != nil {
		return err
	}
	return w.keepRunning(ctx)
}

func (w *waking) keepRunning(ctx context.Context) error {
	pauses := backoff.Backoff{Max: 30 * time.Second}
	for {
		if w.leaveRoom == nil {
			var err error
			if w.leaveRoom, err = w.findRoom(ctx, false); err != nil {
				return err
			}
		}
		wanted, changed := w.desired.Get()
		began, cluster := time.Now(), w.bootable(wanted)
		reached, err := w.attempt(ctx, cluster, wanted.Revision())
		if _, gone := w.dir.Load(); errors.Is(gone, os.ErrNotExist) {
			return errForgotten
		}
		switch _, ofHost := errors.AsType[hostError](err); {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, errSleep):
			return err
		case errors.Is(err, errOutdated):
			pauses.Reset()
			continue
		case reached != slotOpened && !ofHost && w.standing.LastKnownGood != nil && w.standing.LastKnownGood.Revision() != cluster.Revision():
			w.noteFailure(cluster.Revision(), err)
			continue
		}
		pause := pauses.After(time.Since(began))
		slog.Error("the control plane is down", "error", err, "retryIn", pause)
		now := w.reportFailure(err, pause)
		if now == keeperlink.Failed {
			w.tally.note(keeperlink.Crashed, 0)
		}
		switch {
		case now == keeperlink.DatastoreDown && reached == notLaunched:
			pause = min(pause, roomInterval) // checking again is cheap
		case errors.Is(err, datastore.ErrDamaged): // checking again reads the whole file
			w.giveUpRoom()
		case now == keeperlink.DataMissing:
			w.giveUpRoom()
			pause = min(pause, checkInterval) // checking again is cheap
		case pause > checkInterval:
			w.giveUpRoom()
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-changed:
		case <-time.After(pause):
		}
	}
}

// bootable returns the cluster as it can be started: not with settings that have failed.
func (w *waking) bootable(wanted *state.Cluster) *state.Cluster {
	if good := w.standing.LastKnownGood; good != nil && w.standing.Failure.Revision == wanted.Revision() {
		return wanted.WithSettings(*good)
	}
	return wanted
}

// remember goes on after a failure: none of this is needed to keep the cluster's data.
func (s *supervisor) remember(change func(*state.KeeperState)) {
	next := s.standing
	next.LastUse, _ = s.use.latest()
	next.DatabaseBytes = s.databaseBytes.Load()
	change(&next)
	s.standing = next
	if err := errors.Join(s.dir.SaveKeeperState(next), s.pushFiles()); err != nil {
		slog.Error("save the keeper's notes", "error", err)
	}
	s.change(func(status *keeperlink.Status) {
		status.Slot, status.Failure, status.LastUse = next.Slot, next.Failure, next.LastUse
	})
}

func (s *supervisor) change(edit func(*keeperlink.Status)) {
	s.reporting.Lock()
	defer s.reporting.Unlock()
	status, _ := s.status.Get()
	edit(&status)
	s.status.Set(status)
}

func (s *supervisor) report(now keeperlink.State, message string) {
	s.change(func(status *keeperlink.Status) { status.State, status.Message = now, message })
}

func (s *supervisor) reportFault(fault keeperlink.Fault) {
	s.change(func(status *keeperlink.Status) { status.Fault = fault })
}

func (s *supervisor) reportFailure(err error, pause time.Duration) keeperlink.State {
	now, message := describe(err)
	// After a single crash, requests wait for the next slot.
	if now == keeperlink.DataMissing || pause > checkInterval {
		s.route.Set(route{refusal: "the control plane is down: " + message})
	}
	s.change(func(status *keeperlink.Status) {
		status.State, status.Message, status.Fault = now, message, keeperlink.Fault{}
	})
	return now
}
