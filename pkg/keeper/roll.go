package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/network/watchend"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const (
	// rollTimeout is how long a second slot has to come up, from its start.
	rollTimeout = 2 * time.Minute
	// drainTimeout is above the apiserver's own minute for a request.
	drainTimeout = watchend.Patience + 2*time.Second
	// A failed roll is tried again after the first of these, and then less and less often.
	firstRetry, lastRetry = time.Minute, 6 * time.Hour
)

// roll is a second slot on its way up. Its fields are set once finished is closed.
type roll struct {
	revision string
	cancel   context.CancelFunc
	finished chan struct{}

	// began is when its turn came.
	began time.Time
	slot  *slot
	err   error
	// release lets another cluster roll.
	release func()
}

// done never delivers for no roll.
func (r *roll) done() <-chan struct{} {
	if r == nil {
		return nil
	}
	return r.finished
}

// steer returns the roll that should be under way, if any.
func (w *waking) steer(ctx context.Context, store *datastore.Store, active *slot, wanted *state.Cluster, under *roll) *roll {
	status, _ := w.status.Get()
	if status.Revision != wanted.Revision() {
		w.retries, w.nextRoll = 0, time.Time{}
		w.change(func(status *keeperlink.Status) { status.Revision = wanted.Revision() })
		if w.standing.Failure.Revision != "" {
			w.remember(func(n *state.KeeperState) { n.Failure = state.Failure{} })
		}
		if under != nil && under.revision != wanted.Revision() {
			w.callOff(under)
			under = nil
		}
	}
	if w.standing.Failure.Revision != "" && w.retries == 0 { // it failed before this spell of being awake
		w.retries, w.nextRoll = firstRetry, time.Now().Add(firstRetry)
	}
	// k3s makes its certificates as it starts, so a roll renews them.
	renew := time.Now().After(pki.RenewAt(active.started, active.cluster.CertificateLifetime)) || time.Now().After(pki.RenewAt(active.started, wanted.CertificateLifetime))
	switch {
	case under != nil || time.Now().Before(w.nextRoll):
		return under
	case renew && w.standing.Failure.Revision != "":
		return w.beginRoll(ctx, store, active, wanted.WithSettings(active.cluster.Settings()))
	case renew || wanted.Revision() != active.cluster.Revision():
		return w.beginRoll(ctx, store, active, wanted)
	}
	return nil
}

func (w *waking) beginRoll(ctx context.Context, store *datastore.Store, active *slot, next *state.Cluster) *roll {
	r := &roll{revision: next.Revision(), finished: make(chan struct{}), release: func() {}}
	ctx, r.cancel = context.WithCancel(ctx)
	name := "a"
	if active.name == name {
		name = "b"
	}
	w.sayRolling("waiting for its turn to roll on the host")
	go func() {
		defer close(r.finished)
		release, err := permits.Rolls(w.host, next.Capacity).Take(ctx, next.ID, func() {})
		if err != nil {
			r.err = hostError{"queue the roll", err}
			return
		}
		r.began = time.Now()
		w.memory.limit(2)
		r.release = func() {
			w.memory.limit(1)
			release()
		}
		w.sayRolling(fmt.Sprintf("starting k3s %s in slot %s", next.Release.Version, name))
		if r.slot, r.err = w.start(ctx, store, next, name, true); r.err == nil {
			r.err = w.memory.explain(prepare(ctx, r.slot))
		}
	}()
	return r
}

// prepare returns when a second slot can take every request that the first can.
func prepare(ctx context.Context, s *slot) error {
	ctx, cancel := context.WithTimeout(ctx, rollTimeout)
	defer cancel()
	err := s.AwaitStandby(ctx)
	if err == nil {
		err = k3s.OpenKinds(ctx, asKeeper(way{upstream: s.to, vouch: true}))
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New(s.withLastError(fmt.Sprintf("k3s was not ready after %s", rollTimeout)))
	}
	return err
}

// callOff undoes a roll that has not switched.
func (w *waking) callOff(r *roll) {
	if r == nil {
		return
	}
	r.cancel()
	<-r.finished
	if r.slot != nil {
		w.stop(r.slot)
	}
	r.release()
	w.sayRolling("")
}

// switchTo reports whether a roll's slot has taken over. If not, the roll is undone.
func (w *waking) switchTo(r *roll) bool {
	r.cancel()
	if r.err == nil {
		r.err = w.open(r.slot)
	}
	if r.err != nil {
		w.noteFailure(r.revision, r.err)
		w.callOff(r)
		return false
	}
	if w.standing.Failure.Revision == "" {
		w.retries = 0
	}
	return true
}

func (w *waking) noteFailure(revision string, err error) {
	w.retries = min(max(4*w.retries, firstRetry), lastRetry)
	w.nextRoll = time.Now().Add(w.retries)
	slog.Error("new settings did not come up", "revision", revision, "error", err, "retryIn", w.retries)
	w.tally.note(keeperlink.RollFailed, 0)
	_, message := describe(err)
	_, ofHost := errors.AsType[hostError](err)
	w.remember(func(n *state.KeeperState) {
		n.Failure = state.Failure{Revision: revision, Message: message, HostFault: ofHost}
	})
}

// finishRoll ends the old slot, whose controllers act until then.
func (w *waking) finishRoll(ctx context.Context, store *datastore.Store, old *slot, r *roll) {
	defer r.release()
	w.sayRolling(fmt.Sprintf("slot %s serves, and slot %s finishes its requests and watches", r.slot.name, old.name))
	old.to.watches.HandOver()
	select {
	case <-old.to.retire():
	case <-time.After(drainTimeout):
	case <-old.Done():
	case <-r.slot.Done():
	case <-ctx.Done():
	}
	answer := func() {}
	select {
	case <-old.Done(): // none leads, so the leases go at once
	default:
		answer = r.slot.CatchTry(ctx)
	}
	w.stop(old)
	err := k3s.ClearLeases(ctx, store, old.name)
	answer()
	w.tally.note(keeperlink.Rolled, time.Since(r.began))
	if err := errors.Join(err, os.RemoveAll(w.dir.SlotDir(old.name))); err != nil && ctx.Err() == nil {
		slog.Warn("clear what the old slot left", "error", err)
	}
	w.sayRolling(fmt.Sprintf("slot %s's controllers take the lead", r.slot.name))
}

func (w *waking) sayRolling(step string) {
	w.change(func(status *keeperlink.Status) { status.Roll = step })
}
