package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"runtime/debug"
	"time"

	"slipway.dev/slipway/pkg/internal/backoff"
	"slipway.dev/slipway/pkg/internal/datastore"
	"slipway.dev/slipway/pkg/internal/egress"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/roles"
)

const (
	slotName = "a"
	// startTimeout is generous, as a host that boots many clusters at once boots each slowly.
	startTimeout = 5 * time.Minute
	stepPatience = 30 * time.Second
	// checkInterval is how often the datastore's file and the apiserver are checked.
	checkInterval = 5 * time.Second
	// hungAfter is how long the apiserver may go without answering before k3s is killed.
	hungAfter = time.Minute
)

var (
	errOutdated    = errors.New("the slot no longer matches the cluster")
	errKeysMissing = errors.New("the keys are missing")
	errForgotten   = errors.New("the cluster's folder has been removed")
)

// supervisor keeps one slot running. Its goroutine alone sets the keeper's status and route.
type supervisor struct {
	*keeper
	lock *os.File

	current keeperlink.Status
}

func newSupervisor(k *keeper, lock *os.File) *supervisor {
	s := &supervisor{keeper: k, lock: lock}
	s.current, _ = k.status.Get()
	return s
}

func (s *supervisor) run(ctx context.Context) error {
	pauses := backoff.Backoff{Max: 30 * time.Second}
	for {
		cluster, changed := s.desired.Get()
		if s.current.Revision != cluster.Revision() {
			s.current.Revision = cluster.Revision()
			s.report(keeperlink.Starting, "")
		}
		began := time.Now()
		err := s.attempt(ctx, cluster)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // the slot ended because the keeper does
		}
		if _, gone := s.dir.Load(); errors.Is(gone, os.ErrNotExist) {
			return errForgotten
		}
		if errors.Is(err, errOutdated) {
			pauses.Reset()
			continue
		}
		pause := pauses.After(time.Since(began))
		slog.Error("the control plane is down", "error", err, "retryIn", pause)
		s.reportFailure(err, pause)
		if s.current.State == keeperlink.DataMissing {
			pause = min(pause, checkInterval) // looking again costs nothing
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-time.After(pause):
		}
	}
}

// attempt runs one slot from start to end, and says why that came.
func (s *supervisor) attempt(ctx context.Context, cluster *state.Cluster) error {
	keys, err := s.dir.Keys()
	if errors.Is(err, os.ErrNotExist) {
		return errKeysMissing
	} else if err != nil {
		return hostError{"read the keys", err}
	}
	s.keys.Set(keys)
	served, err := s.dir.Served()
	if err != nil {
		return hostError{"read the cluster's state", err}
	}
	// The provider checks this too, but may have read the file just before an upgrade first served.
	if why := k3s.UnsafeStep(served.Version, cluster.Release.Version); why != "" {
		return fmt.Errorf("cannot go from %s to %s: %s", served.Version, cluster.Release.Version, why)
	}
	store, err := s.openStore(ctx, served)
	if err != nil {
		return err
	}
	defer store.Close()

	slot, err := k3s.Start(k3s.Config{
		Name: slotName, Dir: s.dir.Slot(slotName), Cluster: cluster, Keys: keys, Store: store, Hold: s.lock,
		Log: s.k3sLog, Audit: s.audit, Egress: egress.Proxy{Allow: s.egressAllow, Local: s.bridge.Local()}.Serve,
	})
	if err != nil {
		return hostError{"start k3s", err}
	}
	slog.Info("started k3s", "version", cluster.Release.Version, "pid", slot.PID())
	s.route.Set(route{})
	s.current.SlotPIDs = []int{slot.PID()}
	if s.current.State == keeperlink.Failed {
		s.report(keeperlink.Failed, s.current.Message) // the reason stays in view during a crash loop
	} else {
		s.report(keeperlink.Starting, "")
	}
	to := newUpstream(slot)
	defer func() {
		s.route.Set(route{})
		s.own.Set(nil)
		slot.Stop()
		to.close()
		s.current.SlotPIDs = nil
	}()

	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() { end(s.monitor(ctx, cluster, slot, store)) }()
	if err := s.bringUp(ctx, cluster, slot, to, served); err != nil {
		return err
	}
	debug.FreeOSMemory() // what the start needed is far more than an idle keeper does
	end(ping(ctx, slot))
	return context.Cause(ctx)
}

func (s *supervisor) openStore(ctx context.Context, served state.Served) (*datastore.Store, error) {
	isNew := served.Version == ""
	store, err := datastore.Open(ctx, s.dir.Datastore(), isNew)
	if err != nil {
		return nil, hostError{"open the datastore", err}
	}
	holdsCluster, err := k3s.ClearLeftovers(ctx, store)
	if err == nil && !holdsCluster && !isNew {
		err = datastore.ErrMissing
	}
	if err != nil {
		store.Close()
		return nil, hostError{"read the datastore", err}
	}
	return store, nil
}

// bringUp starts what runs beside the slot until ctx ends, and returns when the cluster is ready.
func (s *supervisor) bringUp(ctx context.Context, cluster *state.Cluster, slot *k3s.Slot, to *upstream, served state.Served) error {
	starting, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("k3s was not ready after %s", startTimeout))
	defer cancel()
	if err := s.await(starting, slot, "the API does not answer yet", slot.AwaitAPI); err != nil {
		return err
	}
	s.own.Set(to)
	bound, err := roles.Keep(ctx, to.asKeeper())
	if err != nil {
		return err
	}
	// A new cluster takes no request until it is whole. One that returns takes them at once: its
	// tenant may have to remove a webhook that stands in the way.
	firstStart := served.Version == ""
	if firstStart {
		if err := s.await(starting, slot, "the controllers do not run yet", slot.AwaitFirstWork); err != nil {
			return err
		}
		select {
		case <-bound:
		case <-starting.Done():
			return context.Cause(starting)
		}
	}
	if err := s.open(cluster, to, served); err != nil {
		return err
	}
	// With no limit: a restart would take away the API, which serves.
	const leaderless = "the API answers, but the controllers do not run: check that no webhook or policy refuses their leases in kube-system"
	if err := s.await(ctx, slot, leaderless, slot.AwaitControllers); err != nil {
		return err
	}
	slog.Info("ready")
	s.report(keeperlink.Ready, "")
	return nil
}

// await runs one step of a start. If that takes long, it reports what stalls, in k3s's words too.
func (s *supervisor) await(ctx context.Context, slot *k3s.Slot, stalled string, step func(context.Context) error) error {
	brief, cancel := context.WithTimeout(ctx, stepPatience)
	defer cancel()
	if err := step(brief); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if last := slot.LastError(); last != "" {
		stalled += "; k3s's last error is: " + last
	}
	s.report(keeperlink.Starting, stalled)
	return step(ctx)
}

// open lets requests through. It first records that, because from then on an empty datastore is a
// lost one, and an older k3s may not read it.
func (s *supervisor) open(cluster *state.Cluster, to *upstream, served state.Served) error {
	now := state.Served{Version: cluster.Release.Version, Revision: cluster.Revision()}
	if now != served {
		if err := s.dir.SaveServed(now); err != nil {
			return hostError{"save the cluster's state", err}
		}
	}
	s.current.Served = now
	s.route.Set(route{upstream: to})
	return nil
}

func (k *keeper) egressAllow() []netip.Prefix {
	cluster, _ := k.desired.Get()
	return cluster.EgressAllow
}

// monitor returns when the slot has ended, or has to.
func (s *supervisor) monitor(ctx context.Context, running *state.Cluster, slot *k3s.Slot, store *datastore.Store) error {
	tick := time.NewTicker(checkInterval)
	defer tick.Stop()
	for {
		cluster, changed := s.desired.Get()
		if cluster.Revision() != running.Revision() {
			return errOutdated
		}
		select {
		case <-ctx.Done():
			return nil
		case <-slot.Done():
			return slot.Err()
		case <-changed:
		case <-tick.C:
			if err := store.Check(); err != nil {
				return err
			}
		}
	}
}

// ping returns when ctx ends, or when the apiserver hangs.
func ping(ctx context.Context, slot *k3s.Slot) error {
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
		if misses++; slot.Ping(attempt) == nil {
			misses = 0
		}
		cancel()
	}
	return fmt.Errorf("k3s did not answer for %s", hungAfter)
}

func (s *supervisor) report(now keeperlink.State, message string) {
	s.current.State, s.current.Message = now, message
	s.status.Set(s.current)
}

func (s *supervisor) reportFailure(err error, pause time.Duration) {
	now, message := describe(err)
	// After a single crash, requests wait for the next slot.
	if now == keeperlink.DataMissing || pause > checkInterval {
		s.route.Set(route{refusal: "the control plane is down: " + message})
	}
	s.report(now, message)
}
