package lifecycle

import (
	"net/http"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
)

// settleTimeout covers a first boot that hangs, and then a roll that hangs.
const settleTimeout = bootTimeout + rollTimeout + 5*time.Minute

// checkInvariants checks what has to hold whenever all of the keeper's goroutines are blocked.
func checkInvariants(w *world) {
	w.mu.Lock()
	violations := slices.Clone(w.violations)
	w.mu.Unlock()
	require.Empty(w.t, violations)

	slots, status := w.slots(), w.status()
	var pids []int
	for _, p := range slots {
		pids = append(pids, p.pid)
	}
	require.ElementsMatch(w.t, pids, status.SlotPIDs, "the status lists the slots")
	require.LessOrEqual(w.t, len(slots), 2)
	if len(slots) == 2 {
		require.NotEmpty(w.t, status.Roll, "two slots run only during a roll")
	}

	if slices.ContainsFunc(slots, func(p *fakeProcess) bool { return p.frozen.Load() }) {
		route, _ := w.keeper.Route()
		require.Len(w.t, slots, 1, "no roll goes on in light sleep")
		require.Nil(w.t, route.Upstream, "no request goes to a frozen slot")
		require.True(w.t, status.Frozen && !status.CountsAsAwake, "the status is %+v", status)
		require.True(w.t, w.gone || w.keeperState().Asleep, "killing the keeper leaves the cluster asleep")
	}

	isOff := w.cluster.Power == v1alpha1.PowerOff && time.Since(w.offSince) > sleepDrainTimeout
	if isOff || w.cluster.Lifecycle == state.Deleting {
		require.Empty(w.t, slots, "a cluster that is deleted or off has no slot")
	}
	if status.Failure.Revision == w.cluster.Revision() && !w.gone {
		require.False(w.t, settingsWork(w), "settings that work are said to have failed: %s", status.Failure.Message)
	}
	if !w.hasKeeper() {
		pools := []func(state.Dir, state.Capacity) permits.Pool{permits.Awake, permits.Boots, permits.Rolls}
		for _, pool := range pools {
			require.Empty(w.t, pool(w.host, w.cluster.Capacity).Holders(), "a keeper gives its permits back")
		}
	}
}

func settingsWork(w *world) bool {
	return behaviorOf(&w.cluster) == works && !w.disruptedRevisions[w.cluster.Revision()]
}

// isServing reports whether the route leads to a slot, and the test has disrupted none of the slots.
func isServing(w *world) bool {
	if !w.hasKeeper() || w.gone {
		return false
	}
	route, _ := w.keeper.Route()
	return route.Upstream != nil && !slices.ContainsFunc(w.slots(), func(p *fakeProcess) bool {
		return !p.healthy() && behaviorOf(p.config.Cluster) == works
	})
}

// settle lets time pass until the cluster is as its spec asks.
func settle(w *world) {
	w.advance(0)
	// A keeper cannot recover from bad settings if none have ever served, or from a host that cannot start k3s.
	if b := behaviorOf(&w.cluster); b == cannotStart || (b != works && w.keeperState().LastKnownGood == nil) {
		w.roll(works)
	}

	start := time.Now()
	for w.advance(0); !isSettled(w); w.advance(0) {
		checkInvariants(w)
		require.Less(w.t, time.Since(start), settleTimeout,
			"power %s does not settle, with %d slots and %+v", w.cluster.Power, len(w.slots()), w.status())
		w.advance(checkInterval)
	}
	checkInvariants(w)

	if slots := w.slots(); settingsWork(w) { // other settings are retried
		w.advance(2 * checkInterval)
		require.True(w.t, isSettled(w) && slices.Equal(slots, w.slots()), "a settled cluster stays settled")
	}
}

func isSettled(w *world) bool {
	slots, status := w.slots(), w.status()
	switch {
	case w.gone || w.cluster.Power == v1alpha1.PowerOff:
		return len(slots) == 0 && !w.hasKeeper()
	case w.cluster.Power == v1alpha1.PowerAuto:
		return len(slots) == 0 && !w.hasKeeper() && w.keeperState().Asleep
	case len(slots) != 1 || !slots[0].healthy() || status.State != keeperlink.Ready || status.Roll != "":
		return false
	}
	running, desired := slots[0].config.Cluster.Revision(), w.cluster.Revision()
	return running == status.Served.Revision && (running == desired || status.Failure.Revision == desired)
}

// checkRequest checks the response of a settled cluster to a request.
func checkRequest(w *world) {
	code := w.request()
	if w.cluster.Power == v1alpha1.PowerOff {
		require.Equal(w.t, http.StatusServiceUnavailable, code)
		return
	}
	// A wake has to wait for settings that hang to time out, which takes longer than a request is held.
	start := time.Now()
	for code != http.StatusOK && behaviorOf(&w.cluster) == hangs && time.Since(start) <= rollTimeout {
		code = w.request()
		w.advance(time.Second)
	}
	require.Equal(w.t, http.StatusOK, code)
}
