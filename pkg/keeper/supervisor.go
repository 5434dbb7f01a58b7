package keeper

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/backoff"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/vault"
	"slipway.dev/slipway/pkg/keeper/internal/addons"
	"slipway.dev/slipway/pkg/keeper/internal/bridge"
	"slipway.dev/slipway/pkg/keeper/internal/roles"
)

// checkInterval is how often the datastore's file and the apiserver are checked.
const checkInterval = 5 * time.Second

var (
	errOutdated    = errors.New("the slot no longer matches the cluster")
	errSleep       = errors.New("the cluster goes to sleep")
	errOff         = errors.New("the cluster is switched off")
	errKeysMissing = errors.New("the keys are missing")
	errForgotten   = errors.New("the cluster's folder has been removed")
)

// supervisor takes a cluster through its life: asleep, awake with one slot, or rolling with two. Its
// goroutine alone sets the keeper's route, and writes its files.
//
// Nothing of a roll is stored. A keeper's sandboxes end with it, so the next one starts one slot: with
// the newest settings, or with those that last served if the newest fail.
type supervisor struct {
	*keeper
	lock     *os.File
	standing state.Standing
	// askers wait to hear that the cluster sleeps.
	askers []chan<- error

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
}

func newSupervisor(k *keeper, lock *os.File) *supervisor {
	s := &supervisor{keeper: k, lock: lock}
	served, _ := k.dir.Served() // a start reports a file that cannot be read
	var err error
	if s.standing, err = k.dir.Standing(); err != nil {
		slog.Error("going on without the last keeper's notes", "error", err)
	}
	k.use.last = s.standing.LastUse
	cluster, _ := k.desired.Get()
	k.status.Set(keeperlink.AtRest(cluster, served, s.standing))
	if !cluster.Runs(s.standing) {
		s.closeRoute(cluster.Power == v1alpha1.PowerOff)
	}
	return s
}

func (s *supervisor) run(ctx context.Context) error {
	defer s.answerAskers(errors.New("the keeper has ended"))
	for ctx.Err() == nil {
		if cluster, _ := s.desired.Get(); !cluster.Runs(s.standing) && !s.doze(ctx) {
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

// stayAwake keeps a slot running, and says why it no longer does.
func (s *supervisor) stayAwake(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	running.Go(func() {
		_, _ = s.desired.Await(ctx, func(c *state.Cluster) bool { return c.Power == v1alpha1.PowerOff })
		end(errOff)
	})
	release, err := s.findRoom(ctx, true)
	if err != nil {
		return err
	}
	w := &waking{supervisor: s, leaveRoom: release}
	defer w.giveUpRoom()
	s.route.Set(route{})
	now := keeperlink.Starting
	if s.standing.Asleep {
		now = keeperlink.Waking
	}
	s.report(now, "")
	s.remember(func(n *state.Standing) { n.Asleep, n.AsSpare, n.WakeAt = false, false, time.Time{} })

	w.memory = s.boundMemory()
	defer w.memory.Remove()
	defer running.Wait()
	helping, stopHelpers := context.WithCancel(ctx)
	defer end(nil)
	w.stopHelpers = stopHelpers
	own := ownTransport{s.own}
	w.bridge = bridge.New(bridge.Config{
		Dir: s.dir, Desired: s.desired, Keys: s.keys, Status: s.secrets, API: own, AsKeeper: asKeeper(own), Vault: vault.Follow(s.host).Get,
		Egress: s.egress(), Hold: s.lock, Confine: w.memory.confine, Log: s.esoLog,
	})
	running.Go(func() {
		if err := w.bridge.Run(helping); err != nil {
			slog.Error("the bridge to the vault has ended", "error", err)
		}
	})
	w.startAddons = sync.OnceFunc(func() {
		running.Go(func() {
			report := func(now keeperlink.Addons) {
				if status, _ := s.status.Get(); status.Addons != now {
					s.change(func(status *keeperlink.Status) { status.Addons = now })
				}
			}
			defer report(keeperlink.Addons{})
			if err := addons.Run(helping, addons.Config{Dir: s.dir, Desired: s.desired, AsKeeper: asKeeper(own), Report: report}); err != nil {
				slog.Error("the add-ons are no longer kept", "error", err)
			}
		})
	})
	if w.bound, err = roles.Keep(helping, asKeeper(own)); err != nil {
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
		opened, err := w.attempt(ctx, cluster, wanted.Revision())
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
		case !opened && !ofHost && !errors.Is(err, errKeysMissing) && w.standing.Good != nil && w.standing.Good.Revision() != cluster.Revision():
			w.noteFailure(cluster.Revision(), err)
			continue
		}
		pause := pauses.After(time.Since(began))
		slog.Error("the control plane is down", "error", err, "retryIn", pause)
		missing := w.reportFailure(err, pause) == keeperlink.DataMissing
		if missing || pause > checkInterval {
			w.giveUpRoom()
		}
		if missing {
			pause = min(pause, checkInterval) // looking again costs nothing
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
	if good := w.standing.Good; good != nil && w.standing.Failure.Revision == wanted.Revision() {
		return wanted.With(*good)
	}
	return wanted
}

// remember goes on after a failure: none of this is needed to keep the cluster's data.
func (s *supervisor) remember(change func(*state.Standing)) {
	next := s.standing
	next.LastUse, _ = s.use.latest()
	change(&next)
	s.standing = next
	if err := s.dir.SaveStanding(next); err != nil {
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

func (s *supervisor) reportFailure(err error, pause time.Duration) keeperlink.State {
	now, message := describe(err)
	// After a single crash, requests wait for the next slot.
	if now == keeperlink.DataMissing || pause > checkInterval {
		s.route.Set(route{refusal: "the control plane is down: " + message})
	}
	s.report(now, message)
	return now
}
