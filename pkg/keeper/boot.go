package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const (
	// startTimeout is generous, as a host that is busy boots slowly.
	startTimeout = 5 * time.Minute
	// stepPatience is how long a step may take before that is reported, and holds up no other boot.
	stepPatience = 30 * time.Second
)

// slot is a running k3s, and the way to it.
type slot struct {
	process
	name    string
	cluster *state.Cluster
	to      *upstream
	started time.Time
	// booted lets the next cluster's slot start.
	booted func()
}

// progress is how far an attempt has got with its first slot.
type progress int

const (
	notLaunched progress = iota
	slotLaunched
	slotOpened
)

// attempt runs the cluster from a first slot, until it has none.
func (w *waking) attempt(ctx context.Context, cluster *state.Cluster, wanted string) (reached progress, err error) {
	w.change(func(status *keeperlink.Status) {
		if status.State == keeperlink.HostFull || status.State == keeperlink.PolicyLimit || (status.Revision != wanted && status.State == keeperlink.Failed) {
			status.State, status.Message = keeperlink.Starting, ""
		}
		status.Revision = wanted
	})
	served, err := w.dir.Served()
	if err != nil {
		return notLaunched, hostError{"read the cluster's state", errors.Join(startcheck.ErrStateUnreadable, err)}
	}
	store, err := w.openStore(ctx, served)
	if err != nil {
		return notLaunched, err
	}
	defer store.Close()
	defer func() {
		if !errors.Is(err, errSleep) && !errors.Is(err, errOutdated) {
			err = preferStoreError(store, err)
		}
	}()
	var tidying sync.WaitGroup
	defer tidying.Wait()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	w.reportFault(keeperlink.Fault{})
	tidying.Go(func() { abort(watchStore(ctx, store, w.reportFault)) })
	tidying.Go(func() { store.Tidy(ctx) })
	tidying.Go(func() { w.boundSize(ctx, store) })
	if cluster.OnPostgres() {
		tidying.Go(func() { w.measureDatabase(ctx, store) })
	}

	booting, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		_, _ = w.desired.Await(booting, func(now *state.Cluster) bool { return now.Revision() != wanted })
		end(errOutdated)
	}()
	first, err := w.start(booting, store, cluster, cmp.Or(w.standing.Slot, "a"), false)
	if err != nil {
		return notLaunched, err
	}
	w.route.Set(route{})
	w.change(func(status *keeperlink.Status) {
		if status.State == keeperlink.DataMissing || status.State == keeperlink.DatastoreDown { // a failure's reason stays in view during a crash loop
			status.State, status.Message = keeperlink.Starting, ""
		}
	})
	if err = w.bringUp(booting, first, served); err == nil {
		w.holdOverdueSecrets(ctx, store, &tidying)
		err = w.open(first)
	}
	if err != nil {
		w.own.Set(nil)
		w.stop(first)
		return slotLaunched, err
	}
	debug.FreeOSMemory() // what the start needed is far more than an idle keeper does
	return slotOpened, w.serve(ctx, store, first)
}

func (w *waking) openStore(ctx context.Context, served state.Served) (*datastore.Store, error) {
	keys, err := startcheck.Keys(w.dir)
	if err != nil {
		return nil, hostError{"read the keys", err}
	}
	w.keys.Set(keys)
	isNew := served.Version == ""
	store, err := datastore.Open(ctx, datastore.Of(w.dir), isNew)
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

// start waits for its turn among the host's boots, and not for the slot to serve.
func (w *waking) start(ctx context.Context, store *datastore.Store, cluster *state.Cluster, name string, standby bool) (*slot, error) {
	// The provider checks this too, but may have read the file just before an upgrade first served.
	status, _ := w.status.Get()
	if why := k3s.UnsafeStep(status.Served.Version, cluster.Release.Version); why != "" {
		return nil, fmt.Errorf("cannot go from %s to %s: %s", status.Served.Version, cluster.Release.Version, why)
	}
	const queued = "waiting for its turn to start on the host"
	release, err := permits.Boots(w.host, cluster.Capacity).Take(ctx, cluster.ID, func() { w.explain("", queued) })
	w.explain(queued, "")
	if ctx.Err() != nil && err != nil {
		return nil, err
	} else if err != nil {
		slog.Error("starting out of turn", "error", err)
		release = func() {}
	}
	time.AfterFunc(stepPatience, release)

	keys, _ := w.keys.Get()
	egress := w.egress()
	egress.Local = w.bridge.Local()
	process, err := w.startProcess(k3s.Config{
		Name: name, Dir: w.dir.SlotDir(name), Cluster: cluster, Keys: keys, Store: store, Hold: w.lock, Confine: w.memory.confine,
		Standby: standby, Log: w.k3sLog, Audit: w.audit, Egress: egress.Serve,
	})
	if err != nil {
		release()
		return nil, hostError{"start k3s", err}
	}
	slog.Info("started k3s", "slot", name, "version", cluster.Release.Version, "pid", process.PID())
	w.change(func(status *keeperlink.Status) {
		status.SlotPIDs = append(slices.Clone(status.SlotPIDs), process.PID())
	})
	return &slot{process: process, name: name, cluster: cluster, to: newUpstream(process), started: time.Now(), booted: release}, nil
}

// explain replaces one message of a start by another.
func (w *waking) explain(old, message string) {
	w.change(func(status *keeperlink.Status) {
		if status.Message == old && (status.State == keeperlink.Starting || status.State == keeperlink.Waking) {
			status.Message = message
		}
	})
}

func (w *waking) stop(s *slot) {
	s.to.retire()
	s.Stop()
	s.to.close()
	s.booted()
	w.change(func(status *keeperlink.Status) {
		status.SlotPIDs = slices.DeleteFunc(slices.Clone(status.SlotPIDs), func(pid int) bool { return pid == s.PID() })
	})
}

// bringUp returns when a first slot can take requests.
func (w *waking) bringUp(ctx context.Context, s *slot, served state.Served) error {
	awaitAPI, limit := s.AwaitAPI, startTimeout
	if served.Revision == s.cluster.Revision() {
		awaitAPI = s.AwaitAPIAgain
	} else if w.standing.LastKnownGood != nil { // new settings have to prove as much as in a roll
		awaitAPI, limit = s.AwaitStandby, rollTimeout
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("k3s was not ready after %s", limit))
	defer cancel()
	if err := w.await(ctx, s, "the API does not answer yet", awaitAPI); err != nil {
		return err
	}
	w.own.Set(s.to)
	// A new cluster takes no request until it is whole. One that returns takes them at once: its
	// tenant may have to remove a webhook that stands in the way.
	if served.Version == "" {
		if err := w.await(ctx, s, "the controllers do not run yet", s.AwaitFirstWork); err != nil {
			return err
		}
		select {
		case <-w.bound:
		case <-s.Done():
			return s.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if w.tenure != nil {
		if err := w.tenure.AwaitPredecessor(ctx); err != nil {
			return hostError{"read the cluster's state", err}
		}
	}
	return nil
}

// await runs one step of a start. If that takes long, it reports what stalls, in k3s's words too.
func (w *waking) await(ctx context.Context, s *slot, stalled string, step func(context.Context) error) error {
	brief, cancel := context.WithTimeout(ctx, stepPatience)
	defer cancel()
	if err := step(brief); !errors.Is(err, context.DeadlineExceeded) {
		return w.memory.explain(err)
	}
	w.report(keeperlink.Starting, s.withLastError(stalled))
	return w.memory.explain(step(ctx))
}

func (s *slot) withLastError(message string) string {
	if last := s.LastError(); last != "" {
		return message + "; k3s's last error is: " + last
	}
	return message
}

// open sends all new requests to a slot. It first records that, because from then on an empty datastore
// is a lost one, and an older k3s may not read it.
func (w *waking) open(s *slot) error {
	now := state.Served{Version: s.cluster.Release.Version, Revision: s.cluster.Revision()}
	if status, _ := w.status.Get(); now != status.Served {
		if err := w.dir.SaveServed(now); err != nil {
			return hostError{"save the cluster's state", err}
		}
	}
	if err := w.pushFiles(); err != nil {
		return hostError{"save the cluster's state", err}
	}
	w.own.Set(s.to)
	w.route.Set(route{upstream: s.to, certificatesExpire: s.started.Add(cmp.Or(s.cluster.CertificateLifetime, pki.Year))})
	if !w.called.IsZero() {
		w.tally.note(keeperlink.Woke, time.Since(w.called))
		w.called = time.Time{}
	}
	s.booted()
	w.remember(func(n *state.KeeperState) {
		n.Slot, n.LastKnownGood = s.name, new(s.cluster.Settings())
		if wanted, _ := w.desired.Get(); n.Failure.Revision != wanted.Revision() || n.Failure.Revision == now.Revision {
			n.Failure = state.Failure{}
		}
	})
	w.change(func(status *keeperlink.Status) { status.Served = now })
	return nil
}
