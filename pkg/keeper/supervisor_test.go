package keeper

import (
	"flag"
	"io"
	"log/slog"
	"net/http"
	"os"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
	"pgregory.net/rapid"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
)

// event is one thing that happens to a cluster. None waits for its outcome.
type event struct {
	name string
	do   func(*world)
}

func (e event) GoString() string { return e.name }

func crash(p *fakeProcess)  { p.end() }
func freeze(p *fakeProcess) { p.frozen.Store(true) }

var (
	// rapid favours the start of a list.
	events = []event{
		{"a roll", func(w *world) { w.roll(works) }},
		{"a slow request", func(w *world) { w.request(sleepDrain - time.Second) }},
		{"a watch", (*world).watch},
		{"sleep", func(w *world) { w.askToSleep(false) }},
		{"a roll that hangs", func(w *world) { w.roll(hangs) }},
		{"a roll that exits", func(w *world) { w.roll(exits) }},
		{"the keeper is killed", (*world).killKeeper},
		{"the oldest slot crashes", func(w *world) { w.harm(false, crash) }},
		{"the newest slot crashes", func(w *world) { w.harm(true, crash) }},
		{"a request", func(w *world) { w.request(0) }},
		{"power Auto", func(w *world) { w.setPower(v1alpha1.PowerAuto) }},
		{"power On", func(w *world) { w.setPower(v1alpha1.PowerOn) }},
		{"power Off", func(w *world) { w.setPower(v1alpha1.PowerOff) }},
		{"the newest slot freezes", func(w *world) { w.harm(true, freeze) }},
		{"the oldest slot freezes", func(w *world) { w.harm(false, freeze) }},
		{"a roll that cannot start", func(w *world) { w.roll(cannotStart) }},
		{"sleep if idle", func(w *world) { w.askToSleep(true) }},
		{"the keeper is stopped", (*world).stopKeeper},
	}
	afterRest = event{"rest, and then deletion", func(w *world) { w.rest(); w.checkRequest(); w.remove() }}
	// The other endings come in the middle of whatever is under way.
	endings = []event{
		afterRest, afterRest, afterRest,
		{"deletion", (*world).remove},
		{"a move to another host", (*world).moveAway},
		{"the folder is removed", (*world).forget},
	}
	// The pauses end within each phase of a start and a roll, and just as one ends. With atOnce, the next event
	// races the keeper's goroutines.
	pauses = []time.Duration{time.Second, apiTime, 0, atOnce, apiTime + time.Second, leadTime + time.Second, 21 * time.Second, rollTimeout}
)

const atOnce time.Duration = -1

type step struct {
	event event
	pause time.Duration
}

func (s step) GoString() string { return s.event.name + ", and " + s.pause.String() }

var steps = rapid.Custom(func(t *rapid.T) step {
	return step{rapid.SampledFrom(events).Draw(t, "event"), rapid.SampledFrom(pauses).Draw(t, "pause")}
})

// orders is how many are tried, unless RAPID_CHECKS or -rapid.checks says otherwise.
const orders = "20"

func TestAnyOrderOfEventsEndsWithOneSlotOrNone(t *testing.T) {
	given := os.Getenv("RAPID_CHECKS") != ""
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == "rapid.checks" })
	if !given {
		require.NoError(t, flag.Set("rapid.checks", orders))
	}
	fitProcess(t)
	m := newMaterials(t)
	// A bubble fails if a goroutine is left in it, but does not say which.
	showLeaks := func(others goleak.Option) {
		if err := goleak.Find(others); err != nil {
			t.Log(err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		var (
			power  = rapid.SampledFrom([]v1alpha1.Power{v1alpha1.PowerAuto, v1alpha1.PowerOn}).Draw(t, "power")
			age    = rapid.SampledFrom([]time.Duration{leadTime + time.Second, apiTime + time.Second, time.Second}).Draw(t, "age")
			order  = rapid.SliceOfN(steps, 3, 12).Draw(t, "order")
			ending = rapid.SampledFrom(endings).Draw(t, "ending")
		)
		rapid.SyncTest(t, func(t *rapid.T) {
			defer showLeaks(goleak.IgnoreCurrent())
			w := newWorld(t, m, power)
			defer w.close()
			w.pass(age)
			for _, s := range order {
				if s.event.do(w); s.pause != atOnce {
					w.pass(s.pause)
					w.check()
				}
			}
			ending.do(w)
			w.request(0)
			w.rest()
			if w.cluster.Lifecycle != state.Moving {
				require.NoDirExists(t, string(w.dir))
			}
		})
	})
}

func TestASlotThatFreezesBeforeItLeadsIsReplaced(t *testing.T) {
	fitProcess(t)
	m := newMaterials(t)
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, m, v1alpha1.PowerOn)
		defer w.close()
		w.rest()
		w.roll(works)
		w.pass(leadTime - time.Second)
		require.Equal(t, w.cluster.Revision(), w.status().Served.Revision)
		w.harm(true, freeze)
		w.rest()
		w.checkRequest()
	})
}

func TestOnlyALiveLeaderIsKeptUntilItsSuccessorTries(t *testing.T) {
	fitProcess(t)
	m := newMaterials(t)
	for _, dies := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, m, v1alpha1.PowerOn)
			defer w.close()
			w.rest()
			w.request(leadTime) // which the old slot has to finish
			w.roll(works)
			w.pass(leadTime - time.Second)
			require.Equal(t, w.cluster.Revision(), w.status().Served.Revision)
			slots, held := w.slots(), make(chan bool, 1)
			require.Len(t, slots, 2)
			slots[0].onStop.Store(new(func() { held <- slots[1].holds.Load() }))
			if dies {
				w.upsets.Add(1)
				slots[0].end()
			}
			w.rest()
			require.Equal(t, !dies, <-held)
			require.False(t, slots[1].holds.Load())
		})
	}
}

// fitProcess changes, for one test, what the whole process shares and a world cannot run with.
func fitProcess(t *testing.T) {
	// In Go 1.26, a bubble's timers share one context of the race detector, which crashes if two threads run them at once.
	threads := runtime.GOMAXPROCS(1)
	before, handlers := slog.Default(), utilruntime.ErrorHandlers
	utilruntime.ErrorHandlers = nil // one of them would sleep from the bubble's clock to the real one
	slog.SetDefault(slog.New(slog.DiscardHandler))
	klog.SetSlogLogger(slog.Default())
	logrus.SetOutput(io.Discard)
	t.Cleanup(func() {
		runtime.GOMAXPROCS(threads)
		utilruntime.ErrorHandlers = handlers
		slog.SetDefault(before)
		klog.ClearLogger()
		logrus.SetOutput(os.Stderr)
	})
}

// check holds whenever the keeper waits for something.
func (w *world) check() {
	w.mu.Lock()
	faults := slices.Clone(w.faults)
	w.mu.Unlock()
	require.Empty(w.t, faults)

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
	if w.cluster.Lifecycle == state.Deleting || (w.cluster.Power == v1alpha1.PowerOff && time.Since(w.offSince) > sleepDrain) {
		require.Empty(w.t, slots, "a cluster that is deleted or off has no slot")
	}
	if failed := status.Failure.Revision; failed == w.cluster.Revision() && !w.gone {
		require.False(w.t, w.settingsWork(), "settings that work are said to have failed: %s", status.Failure.Message)
	}
	if !w.hasKeeper() {
		for _, pool := range []func(state.Dir, state.Capacity) permits.Pool{permits.Awake, permits.Boots, permits.Rolls} {
			require.Empty(w.t, pool(w.host, w.cluster.Capacity).Holders(), "a keeper gives its permits back")
		}
	}
}

func (w *world) status() (status keeperlink.Status) {
	if w.hasKeeper() {
		status, _ = w.last.status.Get()
	}
	return status
}

func (w *world) settingsWork() bool {
	return fateOf(w.cluster.RestartedAt) == works && !w.spoiled[w.cluster.Revision()]
}

// restPatience covers a first start that hangs, and then a roll that does.
const restPatience = startTimeout + rollTimeout + 5*time.Minute

// rest leaves the cluster alone until it is as its spec asks.
func (w *world) rest() {
	w.pass(0)
	// A keeper cannot mend settings with none to go back to, and waits for a host that cannot start k3s to be mended.
	if f := fateOf(w.cluster.RestartedAt); f == cannotStart || (f != works && w.standing().LastKnownGood == nil) {
		w.roll(works)
	}
	for began := time.Now(); ; w.pass(checkInterval) {
		if w.pass(0); w.isAtRest() {
			break
		}
		w.check()
		require.Less(w.t, time.Since(began), restPatience, "power %s does not come to rest, with %d slots and %+v", w.cluster.Power, len(w.slots()), w.status())
	}
	w.check()
	if slots := w.slots(); w.settingsWork() { // others are tried again
		w.pass(2 * checkInterval)
		require.True(w.t, w.isAtRest() && slices.Equal(slots, w.slots()), "a cluster at rest stays so")
	}
}

func (w *world) isAtRest() bool {
	slots, status := w.slots(), w.status()
	switch {
	case w.gone || w.cluster.Power == v1alpha1.PowerOff:
		return len(slots) == 0 && !w.hasKeeper()
	case w.cluster.Power == v1alpha1.PowerAuto:
		return len(slots) == 0 && !w.hasKeeper() && w.standing().Asleep
	case len(slots) != 1 || !slots[0].sound() || status.State != keeperlink.Ready || status.Roll != "":
		return false
	}
	runs := slots[0].config.Cluster.Revision()
	return runs == status.Served.Revision && (runs == w.cluster.Revision() || status.Failure.Revision == w.cluster.Revision())
}

// checkRequest is for a cluster at rest.
func (w *world) checkRequest() {
	code := w.answer()
	if w.cluster.Power == v1alpha1.PowerOff {
		require.Equal(w.t, http.StatusServiceUnavailable, code)
		return
	}
	// A wake has to wait out settings that hang, which takes longer than a request is held.
	for began := time.Now(); code != http.StatusOK && fateOf(w.cluster.RestartedAt) == hangs && time.Since(began) <= rollTimeout; w.pass(time.Second) {
		code = w.answer()
	}
	require.Equal(w.t, http.StatusOK, code)
}
