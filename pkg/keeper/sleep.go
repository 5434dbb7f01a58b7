package keeper

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/keeper/internal/bridge"
)

const (
	// sleepDrain is how long the requests under way have, when a cluster is told to stop.
	sleepDrain = 10 * time.Second
	// leavePatience is how long a keeper tries to leave before it says that its cluster sleeps. So that
	// is mostly said by its absence, when the cluster has no process.
	leavePatience = 6 * time.Second
	leaveInterval = 100 * time.Millisecond
)

const offMessage = `this cluster is switched off: in its workspace, run kubectl patch cluster NAME --type merge -p '{"spec":{"power":"Auto"}}'`

// sleepRequest is answered when the control plane has ended, or will not.
type sleepRequest struct {
	onlyIfIdle bool
	answer     chan<- error
}

var errNotIdle = errors.New("the cluster is not idle")

// spareSince makes a spare the first to give up its room.
var spareSince = time.Unix(1, 0)

// whenIdle delivers when the cluster may have been idle for long enough.
func (w *waking) whenIdle(cluster *state.Cluster) <-chan time.Time {
	if w.sleepable.Load() == nil || cluster.IdleTimeout == 0 {
		return nil
	}
	if since := w.idleSince(); !since.IsZero() {
		return time.After(time.Until(since.Add(cluster.IdleTimeout)))
	}
	return time.After(cluster.IdleTimeout)
}

// askToSleep returns when the control plane has ended.
func (k *keeper) askToSleep(ctx context.Context, onlyIfIdle bool) error {
	cluster, _ := k.desired.Get()
	switch now, _ := k.route.Get(); {
	case cluster.Power != v1alpha1.PowerAuto:
		return errors.New("only a cluster whose spec.power is Auto sleeps")
	case now.wake != nil && !onlyIfIdle:
		return nil
	case onlyIfIdle && k.idleSince().IsZero():
		return errNotIdle
	}
	answer := make(chan error, 1)
	select {
	case k.sleepRequests <- sleepRequest{onlyIfIdle, answer}:
		return <-answer
	case <-time.After(sleepDrain):
		return errors.New("the cluster does not serve yet, or finishes a roll: see its conditions, or set spec.power to Off")
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (k *keeper) serveSleep(w http.ResponseWriter, r *http.Request, who keeperlink.Caller) {
	if !adminOnly(w, r, who, "put it to sleep", "it takes a POST to put a cluster to sleep", http.MethodPost) {
		return
	}
	if err := k.askToSleep(r.Context(), false); err != nil {
		apistatus.Write(w, apistatus.New(http.StatusConflict, metav1.StatusReasonConflict, err.Error()))
	}
}

// closeRoute has new requests refused, or has them wake the cluster. It keeps a route that does so.
func (s *supervisor) closeRoute(off bool) {
	cluster, _ := s.desired.Get()
	switch now, _ := s.route.Get(); {
	case cluster.Lifecycle == state.Moving:
		s.route.Set(route{refusal: movingAway})
	case off:
		s.route.Set(route{refusal: offMessage})
	case now.wake == nil:
		woken, wake := context.WithCancel(context.Background())
		s.route.Set(route{wake: wake, woken: woken})
	}
}

func (w *waking) drainForSleep(s *slot) {
	w.stopHelpers()
	w.own.Set(nil)
	s.to.watches.EndAll()
	select {
	case <-s.to.retire():
	case <-s.Done():
		return
	case <-time.After(sleepDrain):
	}
	if err := w.recordWakeAfterDrain(s); err != nil {
		slog.Warn("look for pods and CronJobs before sleep", "error", err)
	}
}

// fallAsleep leaves as little as it can of a cluster whose slot has ended. A request cuts that short.
func (s *supervisor) fallAsleep(ctx context.Context, off bool) {
	s.closeRoute(off)
	slog.Info("stopped the control plane", "off", off)
	s.secrets.Set(bridge.Starting)
	// One that is switched on again starts by itself.
	cluster, _ := s.desired.Get()
	s.remember(func(n *state.KeeperState) { n.Asleep, n.SleptAsSpare = !off, cluster.Lifecycle == state.Spare })
	s.answerAskers(nil)
	if cluster.Lifecycle == state.Moving {
		return
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if now, _ := s.route.Get(); now.woken != nil {
		defer context.AfterFunc(now.woken, cancel)()
	}
	err := errors.Join(os.RemoveAll(s.dir.SlotDir("")), os.RemoveAll(s.dir.ESODir("")), datastore.Shrink(ctx, datastore.Of(s.dir)))
	if err != nil && ctx.Err() == nil && !errors.Is(err, datastore.ErrMissing) {
		slog.Warn("shrink the cluster's data", "error", err)
	}
}

func (s *supervisor) answerAskers(err error) {
	for _, asker := range s.askers {
		asker <- err
	}
	s.askers = nil
}

// doze returns true if the cluster has to run, and false when the keeper can leave.
func (s *supervisor) doze(ctx context.Context) (woken bool) {
	tick := time.NewTicker(leaveInterval)
	defer tick.Stop()
	for patience := time.After(leavePatience); ; {
		cluster, changed := s.desired.Get()
		if runs := cluster.ShouldRun(s.standing); runs || cluster.Lifecycle == state.Moving {
			return runs
		}
		s.closeRoute(cluster.Power == v1alpha1.PowerOff)
		var called <-chan struct{}
		if now, _ := s.route.Get(); now.woken != nil {
			called = now.woken.Done()
		}
		rest := keeperlink.StatusFromFiles(cluster, state.Served{}, s.standing).State
		if status, _ := s.status.Get(); patience == nil && status.State != rest {
			s.report(rest, "")
		}
		select {
		case <-ctx.Done():
			return false
		case <-called:
			return true
		case <-changed:
		case <-patience:
			patience = nil
		case now := <-tick.C:
			if cluster.Power == v1alpha1.PowerAuto && !s.standing.WakeAt.IsZero() && now.After(s.standing.WakeAt) {
				return true
			} else if s.visitors.dismiss() {
				return false
			}
		}
	}
}
