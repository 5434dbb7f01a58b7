package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/hosterror"
)

// bootTimeout is generous, because a busy host boots slowly.
const bootTimeout = 5 * time.Minute

// bootProgress is how far a boot has got with its slot.
type bootProgress int

const (
	slotNotStarted bootProgress = iota
	slotStarted
	slotActivated
)

// runControlPlane opens the datastore, boots a slot, and serves from that slot and its successors until there is none.
// The slot runs the settings of cluster. If desiredRevision has failed before, those are the last good settings.
func (s *session) runControlPlane(
	ctx context.Context, cluster *state.Cluster, desiredRevision string,
) (reached bootProgress, err error) {
	s.status.update(func(status *keeperlink.Status) {
		waitedForPermit := status.State == keeperlink.HostFull || status.State == keeperlink.PolicyLimit
		otherSettingsFailed := status.State == keeperlink.Failed && status.Revision != desiredRevision
		if waitedForPermit || otherSettingsFailed {
			status.State, status.Message = keeperlink.Starting, ""
		}
		status.Revision = desiredRevision
	})

	served, err := s.cfg.Dir.Served()
	if err != nil {
		err = errors.Join(startcheck.ErrStateUnreadable, err)
		return slotNotStarted, hosterror.Wrap("read the cluster's state", err)
	}
	keys, err := startcheck.Keys(s.cfg.Dir)
	if err != nil {
		return slotNotStarted, hosterror.Wrap("read the keys", err)
	}
	s.launcher.keys.Set(keys)
	store, err := openStore(ctx, s.cfg.Dir, served.Version == "")
	if err != nil {
		return slotNotStarted, err
	}
	defer store.Close()
	defer func() { err = preferStoreError(store, err) }()

	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	defer func() { s.stopGate() }()
	s.status.setFault(keeperlink.Fault{})
	tasks.Go(func() {
		s.cfg.Pause.Run(ctx, func(ctx context.Context) {
			if err := checkStore(ctx, store, s.cfg.Lease, s.status); ctx.Err() == nil {
				abort(err)
			}
		})
	})
	s.maintainStore(ctx, store, &tasks)

	outdated := func(desired *state.Cluster) bool { return desired.Revision() != desiredRevision }
	bootCtx, cancelBoot := s.cfg.Desired.CancelWhen(ctx, outdated, errOutdated)
	defer cancelBoot()
	first, err := s.launcher.start(bootCtx, store, cluster, cmp.Or(s.state.Slot, "a"), false)
	if err != nil {
		return slotNotStarted, err
	}
	if err = s.waitForBoot(bootCtx, first, served); err == nil {
		s.gateOverdueSecrets(ctx, store)
		err = s.activate(first)
	}
	if err != nil {
		s.router.internal.Set(nil)
		s.launcher.stop(first)
		return slotStarted, err
	}

	debug.FreeOSMemory() // a boot needs far more memory than an idle keeper does
	return slotActivated, s.serve(ctx, first)
}

// waitForBoot holds new requests, and returns when the first slot can take them.
func (s *session) waitForBoot(ctx context.Context, first *slot, served state.Served) error {
	s.router.hold()
	s.status.update(func(status *keeperlink.Status) {
		// The datastore works again. The state Failed is kept, so that its reason stays visible in a crash loop.
		if status.State == keeperlink.DataMissing || status.State == keeperlink.DatastoreUnavailable {
			status.State, status.Message = keeperlink.Starting, ""
		}
	})

	awaitAPI, timeout := first.AwaitAPI, bootTimeout
	switch {
	case served.Revision == first.cluster.Revision():
		awaitAPI = first.AwaitRestartedAPI
	case s.state.LastKnownGood != nil: // new settings have to pass the same checks as in a roll
		awaitAPI, timeout = first.AwaitStandby, rollTimeout
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("k3s was not ready after %s", timeout))
	defer cancel()
	if err := s.launcher.waitForStep(ctx, first, awaitAPI, "the API does not answer yet"); err != nil {
		return err
	}
	s.router.internal.Set(first.upstream)

	// A new cluster takes no request until it is fully set up. A cluster that has served before takes requests at
	// once, because its tenant may have to remove a webhook that blocks the controllers.
	if served.Version == "" {
		err := s.launcher.waitForStep(ctx, first, first.AwaitDefaults, "the controllers do not run yet")
		if err != nil {
			return err
		}
		select {
		case <-s.rolesBound:
		case <-first.Done():
			return first.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}

	if s.cfg.Lease != nil {
		if err := s.cfg.Lease.AwaitPredecessor(ctx); err != nil {
			return hosterror.Wrap("read the cluster's state", err)
		}
	}
	return nil
}

// activate routes all new requests to a slot, at the end of a boot or at the switch of a roll. It first records that
// the slot's version has served. From then on, an empty datastore means that data has been lost, and a downgrade of k3s
// is refused.
func (s *session) activate(next *slot) error {
	served := state.Served{Version: next.cluster.Release.Version, Revision: next.cluster.Revision()}
	if served != s.status.Load().Served {
		if err := s.cfg.Dir.SaveServed(served); err != nil {
			return hosterror.Wrap("save the cluster's state", err)
		}
	}
	if err := s.state.replicate(); err != nil {
		return hosterror.Wrap("save the cluster's state", err)
	}

	s.router.internal.Set(next.upstream)
	s.router.routeTo(next)
	s.recordWake()
	next.releaseBootPermit()

	s.state.Slot = next.name
	s.state.LastKnownGood = new(next.cluster.Settings())
	// A failure is kept only while the slot is a fallback for the desired settings.
	if failed := s.state.Failure.Revision; failed != s.cfg.Desired.Load().Revision() || failed == served.Revision {
		s.state.Failure = state.Failure{}
	}
	s.state.save()
	s.status.update(func(status *keeperlink.Status) { status.Served = served })
	return nil
}
