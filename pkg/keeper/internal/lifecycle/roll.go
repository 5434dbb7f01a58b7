package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/network/watchend"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
	"slipway.dev/slipway/pkg/keeper/internal/hosterror"
)

const (
	// rollTimeout is how long the new slot of a roll has to become ready, from its start.
	rollTimeout = 2 * time.Minute
	// rollDrainTimeout is how long the old slot has to finish. It is above the apiserver's own timeout for a request.
	rollDrainTimeout = watchend.MaxWait + 2*time.Second
	// A failed roll is retried with an exponential backoff between these delays.
	minRollRetryDelay = time.Minute
	maxRollRetryDelay = 6 * time.Hour
)

// rollout replaces the active slot by one with new settings, without failing a request. A roll has three steps: begin
// starts the new slot as a standby, switchSlots routes new requests to it, and finish drains and stops the old slot.
type rollout struct {
	cfg      *Config
	launcher *launcher
	status   *statusReporter
	state    *stateFile

	// current is the roll that has begun and has not switched yet, or nil.
	current *roll
	// retryDelay and retryAt pace the rolls after a failure.
	retryDelay time.Duration
	retryAt    time.Time
}

// roll is one attempt to replace the active slot.
type roll struct {
	revision string
	cancel   context.CancelFunc
	// prepared is closed when the new slot is ready or has failed. Until then, the roll's own goroutine owns the
	// fields below.
	prepared chan struct{}

	startTime time.Time
	slot      *slot
	err       error
	// release lets another cluster on the host roll.
	release func()
}

// reconcile begins a roll if the active slot is out of date, and aborts a roll to settings that are no longer desired.
func (r *rollout) reconcile(ctx context.Context, active *slot, desired *state.Cluster) {
	revision := desired.Revision()
	if r.status.Load().Revision != revision {
		r.resetFor(revision)
	}
	hasFailed := r.state.Failure.Revision != ""
	if hasFailed && r.retryDelay == 0 { // the failure is from an earlier session
		r.backOff()
	}
	now := time.Now()
	if r.current != nil || now.Before(r.retryAt) {
		return
	}

	// k3s issues its certificates when it starts, so a roll renews them.
	renew := now.After(pki.RenewAt(active.startTime, active.cluster.CertificateLifetime)) ||
		now.After(pki.RenewAt(active.startTime, desired.CertificateLifetime))
	// k3s advertises the node endpoint that it was started with, and the revision does not cover that endpoint.
	from, to := active.cluster.Nodes.Endpoint, desired.Nodes.Endpoint
	endpointMoved := from.IsValid() && to.IsValid() && from != to
	needsRestart := renew || endpointMoved
	switch {
	case needsRestart && hasFailed:
		r.begin(ctx, active, desired.WithSettings(active.cluster.Settings()))
	case needsRestart || revision != active.cluster.Revision():
		r.begin(ctx, active, desired)
	}
}

// resetFor forgets the failures of earlier settings, and aborts a roll to them.
func (r *rollout) resetFor(revision string) {
	r.retryDelay = 0
	r.retryAt = time.Time{}
	r.status.update(func(status *keeperlink.Status) { status.Revision = revision })
	if r.state.Failure.Revision != "" {
		r.state.Failure = state.Failure{}
		r.state.save()
	}
	if r.current != nil && r.current.revision != revision {
		r.abort()
	}
}

// begin starts the other slot in the background, with the settings of target.
func (r *rollout) begin(ctx context.Context, active *slot, target *state.Cluster) {
	ctx, cancel := context.WithCancel(ctx)
	r.current = &roll{revision: target.Revision(), cancel: cancel, prepared: make(chan struct{}), release: func() {}}
	r.status.setRollStep("waiting for its turn to roll on the host")
	go r.current.prepare(ctx, r.launcher, active, target)
}

// prepare waits for one of the host's roll permits, starts the new slot, and waits until it is ready.
func (r *roll) prepare(ctx context.Context, l *launcher, active *slot, target *state.Cluster) {
	defer close(r.prepared)
	releasePermit, err := permits.Rolls(l.cfg.Host, target.Capacity).Acquire(ctx, target.ID, func() {})
	if err != nil {
		r.err = hosterror.Wrap("queue the roll", err)
		return
	}
	r.startTime = time.Now()
	l.cfg.Limiter.SetSlots(2)
	r.release = func() {
		l.cfg.Limiter.SetSlots(1)
		releasePermit()
	}

	name := "a"
	if active.name == name {
		name = "b"
	}
	l.status.setRollStep(fmt.Sprintf("starting k3s %s in slot %s", target.Release.Version, name))
	// The new slot of an aborted roll may have taken a lease that the tenant had deleted.
	if err := k3s.DeleteLeases(ctx, active.store, name); err != nil {
		r.err = hosterror.Wrap("use the datastore", err)
		return
	}
	r.slot, r.err = l.start(ctx, active.store, target, name, true)
	if r.err == nil {
		r.err = l.cfg.Limiter.WrapOOMError(waitForStandby(ctx, r.slot))
	}
}

// waitForStandby returns when the new slot can take every request that the active slot can.
func waitForStandby(ctx context.Context, s *slot) error {
	ctx, cancel := context.WithTimeout(ctx, rollTimeout)
	defer cancel()
	err := s.AwaitStandby(ctx)
	if err == nil {
		err = k3s.WarmCRDCaches(ctx, keeperRESTConfig(trustedTransport(s.upstream)))
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New(s.withLastError(fmt.Sprintf("k3s was not ready after %s", rollTimeout)))
	}
	return err
}

// prepared returns a channel that is closed when switchSlots can be called. It is nil if there is no roll.
func (r *rollout) prepared() <-chan struct{} {
	if r.current == nil {
		return nil
	}
	return r.current.prepared
}

// switchSlots makes the new slot the active one, and returns the roll, which the caller must then finish. If the new
// slot has failed or cannot be activated, it aborts the roll and returns nil.
func (r *rollout) switchSlots(activate func(*slot) error) *roll {
	roll := r.current
	roll.cancel()
	err := roll.err
	if err == nil {
		err = activate(roll.slot)
	}
	if err != nil {
		r.recordFailure(roll.revision, err)
		r.abort()
		return nil
	}

	if r.state.Failure.Revision == "" {
		r.retryDelay = 0
	}
	r.current = nil
	return roll
}

// finish drains and stops the old slot, and hands its leader leases to the new slot. The old slot's controllers run
// until then.
func (r *rollout) finish(ctx context.Context, old *slot, roll *roll) {
	release := sync.OnceFunc(roll.release)
	defer release()
	next := roll.slot
	r.status.setRollStep(
		fmt.Sprintf("slot %s serves, and slot %s finishes its requests and watches", next.name, old.name))
	old.upstream.Watches.HandOver()
	select {
	case <-old.upstream.Retire():
	case <-time.After(rollDrainTimeout):
	case <-old.Done():
	case <-next.Done():
	case <-ctx.Done():
	}

	// Pause the new slot's next attempt at leader election while the leases are cleared, so that the attempt succeeds.
	resumeElection := func() {}
	select {
	case <-old.Done(): // there is no leader, so clear the leases at once
	default:
		resumeElection = next.HoldLeaseAttempt(ctx)
	}
	r.launcher.stop(old)
	err := k3s.DeleteLeases(ctx, old.store, old.name)
	resumeElection()

	r.cfg.Metrics.RecordEvent(keeperlink.Rolled, time.Since(roll.startTime))
	if err != nil {
		release() // the retries can take long
		retryDeleteLeases(ctx, old, next, err)
	}
	r.status.setRollStep(fmt.Sprintf("slot %s's controllers take the lead", next.name))
}

// retryDeleteLeases retries after an error for as long as the next slot runs, because leases do not expire.
func retryDeleteLeases(ctx context.Context, old, next *slot, err error) {
	for ; err != nil; err = k3s.DeleteLeases(ctx, old.store, old.name) {
		select {
		case <-ctx.Done():
			return
		case <-next.Done():
			return
		case <-time.After(checkInterval):
			slog.Warn("delete the old slot's leases", "error", err)
		}
	}
}

// abort undoes the current roll, if there is one.
func (r *rollout) abort() {
	roll := r.current
	if roll == nil {
		return
	}
	roll.cancel()
	<-roll.prepared
	if roll.slot != nil {
		r.launcher.stop(roll.slot)
	}
	roll.release()
	r.status.setRollStep("")
	r.current = nil
}

// recordFailure backs off after a failed roll or boot. It saves the failure only if the revision is the desired one,
// so that a failed restart of the fallback does not hide why the desired settings have failed.
func (r *rollout) recordFailure(revision string, err error) {
	r.backOff()
	r.cfg.Metrics.RecordEvent(keeperlink.RollFailed, 0)
	if revision != r.cfg.Desired.Load().Revision() {
		slog.Error("earlier settings did not come up", "revision", revision, "error", err, "retryIn", r.retryDelay)
		return
	}
	slog.Error("new settings did not come up", "revision", revision, "error", err, "retryIn", r.retryDelay)
	_, message := hosterror.Describe(err)
	r.state.Failure = state.Failure{Revision: revision, Message: message, HostFault: hosterror.Is(err)}
	r.state.save()
}

func (r *rollout) backOff() {
	r.retryDelay = min(max(4*r.retryDelay, minRollRetryDelay), maxRollRetryDelay)
	r.retryAt = time.Now().Add(r.retryDelay)
}
