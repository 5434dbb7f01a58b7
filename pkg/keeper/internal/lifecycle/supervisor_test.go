package lifecycle

import (
	"flag"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/files/logfile"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
)

// event is one thing that happens to a cluster. It does not wait for its outcome.
type event struct {
	name string
	do   func(*world)
}

func (e event) GoString() string { return e.name }

func crash(p *fakeProcess) { p.exit() }
func hang(p *fakeProcess)  { p.hung.Store(true) }

// noPause makes the next event race the keeper's goroutines.
const noPause time.Duration = -1

var (
	// rapid favours the start of a list.
	events = []event{
		{"a roll", func(w *world) { w.roll(works) }},
		{"a slow request", func(w *world) { w.startRequest(sleepDrainTimeout - time.Second) }},
		{"a watch", (*world).startWatch},
		{"light sleep", func(w *world) { w.requestSleep(freeze) }},
		{"deep sleep", func(w *world) { w.requestSleep(stop) }},
		{"a roll that hangs", func(w *world) { w.roll(hangs) }},
		{"a roll that exits", func(w *world) { w.roll(exits) }},
		{"the keeper is killed", (*world).killKeeper},
		{"the oldest slot crashes", func(w *world) { w.disrupt(false, crash) }},
		{"the newest slot crashes", func(w *world) { w.disrupt(true, crash) }},
		{"a request", func(w *world) { w.startRequest(0) }},
		{"power Auto", func(w *world) { w.setPower(v1alpha1.PowerAuto) }},
		{"power On", func(w *world) { w.setPower(v1alpha1.PowerOn) }},
		{"power Off", func(w *world) { w.setPower(v1alpha1.PowerOff) }},
		{"the newest slot hangs", func(w *world) { w.disrupt(true, hang) }},
		{"the oldest slot hangs", func(w *world) { w.disrupt(false, hang) }},
		{"a roll that cannot start", func(w *world) { w.roll(cannotStart) }},
		{"another cluster wants the permit", func(w *world) { w.requestSleep(yield) }},
		{"swap space comes or goes", func(w *world) { w.hasSwap.Store(!w.hasSwap.Load()) }},
		{"the keeper is stopped", (*world).stopKeeper},
	}

	settleAndDelete = event{"deletion of the settled cluster", func(w *world) {
		settle(w)
		checkRequest(w)
		w.deleteCluster()
	}}
	// The other endings come in the middle of whatever is in progress.
	endings = []event{
		settleAndDelete, settleAndDelete, settleAndDelete,
		{"deletion", (*world).deleteCluster},
		{"a move to another host", (*world).moveAway},
		{"the folder is removed", (*world).removeFolder},
	}

	// The pauses end within each phase of a boot and of a roll, and just as a phase ends.
	pauses = []time.Duration{
		time.Second, apiTime, 0, noPause, apiTime + time.Second, electionTime + time.Second, 21 * time.Second,
		rollTimeout,
	}
	initialPowers = []v1alpha1.Power{v1alpha1.PowerAuto, v1alpha1.PowerOn}
	initialAges   = []time.Duration{electionTime + time.Second, apiTime + time.Second, time.Second}
)

type step struct {
	event event
	pause time.Duration
}

func (s step) GoString() string { return s.event.name + ", and " + s.pause.String() }

var steps = rapid.Custom(func(t *rapid.T) step {
	return step{rapid.SampledFrom(events).Draw(t, "event"), rapid.SampledFrom(pauses).Draw(t, "pause")}
})

// defaultChecks is how many orders are tried, unless RAPID_CHECKS or -rapid.checks says otherwise.
const defaultChecks = "20"

func TestAnyOrderOfEventsEndsWithOneSlotOrNone(t *testing.T) {
	overridden := os.Getenv("RAPID_CHECKS") != ""
	flag.Visit(func(f *flag.Flag) { overridden = overridden || f.Name == "rapid.checks" })
	if !overridden {
		require.NoError(t, flag.Set("rapid.checks", defaultChecks))
	}
	f := setUpWorlds(t)
	// A bubble fails if a goroutine is left in it, but does not say which.
	logLeaks := func(others goleak.Option) {
		if err := goleak.Find(others); err != nil {
			t.Log(err)
		}
	}

	rapid.Check(t, func(t *rapid.T) {
		var (
			power  = rapid.SampledFrom(initialPowers).Draw(t, "power")
			age    = rapid.SampledFrom(initialAges).Draw(t, "age")
			order  = rapid.SliceOfN(steps, 3, 12).Draw(t, "order")
			ending = rapid.SampledFrom(endings).Draw(t, "ending")
		)
		rapid.SyncTest(t, func(t *rapid.T) {
			defer logLeaks(goleak.IgnoreCurrent())
			w := newWorld(t, f, power)
			defer w.close()
			w.advance(age)
			for _, s := range order {
				s.event.do(w)
				if s.pause != noPause {
					w.advance(s.pause)
					checkInvariants(w)
				}
			}
			ending.do(w)
			w.startRequest(0)
			settle(w)
			if w.cluster.Lifecycle != state.Moving {
				require.NoDirExists(t, string(w.dir))
			}
		})
	})
}

func TestASlotThatHangsBeforeItLeadsIsReplaced(t *testing.T) {
	f := setUpWorlds(t)
	bubble.Test(t, func(t *testing.T) {
		w := newWorld(t, f, v1alpha1.PowerOn)
		defer w.close()
		settle(w)
		w.roll(works)
		w.advance(electionTime - time.Second)
		require.Equal(t, w.cluster.Revision(), w.status().Served.Revision)
		w.disrupt(true, hang)
		settle(w)
		checkRequest(w)
	})
}

func TestARollPausesTheElectionOnlyWhileTheOldLeaderLives(t *testing.T) {
	f := setUpWorlds(t)
	for _, oldSlotDies := range []bool{false, true} {
		bubble.Test(t, func(t *testing.T) {
			w := newWorld(t, f, v1alpha1.PowerOn)
			defer w.close()
			settle(w)
			w.startRequest(electionTime) // the old slot has to finish it
			w.roll(works)
			w.advance(electionTime - time.Second)
			require.Equal(t, w.cluster.Revision(), w.status().Served.Revision)

			slots := w.slots()
			require.Len(t, slots, 2)
			pausedAtStop := make(chan bool, 1)
			slots[0].onStop.Store(new(func() { pausedAtStop <- slots[1].electionPaused.Load() }))
			if oldSlotDies {
				w.disruptions.Add(1)
				slots[0].exit()
			}
			settle(w)
			require.Equal(t, !oldSlotDies, <-pausedAtStop)
			require.False(t, slots[1].electionPaused.Load())
		})
	}
}

func TestAMovedNodeEndpointCausesOneRoll(t *testing.T) {
	f := setUpWorlds(t)
	first, second := netip.MustParseAddrPort("192.0.2.1:7000"), netip.MustParseAddrPort("192.0.2.2:7000")
	for _, tc := range []struct {
		name     string
		from, to netip.AddrPort
		starts   []netip.AddrPort
	}{
		{"moved", first, second, []netip.AddrPort{first, second}},
		{"unchanged", first, first, []netip.AddrPort{first}},
		{"added", netip.AddrPort{}, first, []netip.AddrPort{{}}},
		{"removed", first, netip.AddrPort{}, []netip.AddrPort{first}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				w := newWorld(t, f, v1alpha1.PowerOn)
				defer w.close()
				w.apply(func(c *state.Cluster) { c.Nodes.Endpoint = tc.from })
				settle(w)
				w.apply(func(c *state.Cluster) { c.Nodes.Endpoint = tc.to })
				w.startRequest(time.Second)
				w.advance(rollTimeout)
				settle(w)

				var starts []netip.AddrPort
				for _, p := range w.processes {
					starts = append(starts, p.config.Cluster.Nodes.Endpoint)
				}
				require.Equal(t, tc.starts, starts)
			})
		})
	}
}

func TestAFailedFallbackRestartKeepsTheRollFailure(t *testing.T) {
	f := setUpWorlds(t)
	bubble.Test(t, func(t *testing.T) {
		w := newWorld(t, f, v1alpha1.PowerOn)
		defer w.close()
		w.apply(func(c *state.Cluster) { c.Nodes.Endpoint = netip.MustParseAddrPort("192.0.2.1:7000") })
		settle(w)
		w.roll(exits)
		settle(w)
		rollFailure := w.status().Failure
		require.Equal(t, w.cluster.Revision(), rollFailure.Revision)

		w.apply(func(c *state.Cluster) { c.Nodes.Endpoint = netip.MustParseAddrPort("192.0.2.2:7000") })
		for start := time.Now(); len(w.slots()) < 2; w.advance(time.Second) {
			require.Less(t, time.Since(start), 2*minRollRetryDelay, "timed out waiting for the fallback to restart")
		}
		require.Equal(t, works, behaviorOf(w.slots()[1].config.Cluster))
		w.disrupt(true, crash)
		w.advance(time.Second)

		require.Len(t, w.slots(), 1)
		require.Equal(t, rollFailure, w.status().Failure)
	})
}

func TestWhatWakesASleepingCluster(t *testing.T) {
	f := setUpWorlds(t)
	keepAwake := func(k *keeperProcess) { k.KeepAwake(k.alive) }
	for _, tc := range []struct {
		name string
		do   func(*world)
		// cause is part of the logged cause, or empty if the cluster sleeps on.
		cause string
	}{
		{"a request", func(w *world) { w.startRequest(0) }, "a request by user"},
		{"Wake", func(w *world) { w.connect((*keeperProcess).Wake) }, "the provider has asked"},
		{"KeepAwake", func(w *world) { w.connect(keepAwake) }, "the scaler"},
		{"power On", func(w *world) { w.setPower(v1alpha1.PowerOn) }, "spec.power is On"},
		{"a CronJob's time", func(w *world) {
			saved := w.keeperState()
			saved.WakeAt = time.Now().Add(time.Second)
			require.NoError(w.t, w.dir.SaveKeeperState(saved))
			w.ensureKeeper()
		}, "a CronJob is due"},
		{"a health check", func(w *world) { w.connect(func(k *keeperProcess) { k.get(k.alive, "/readyz") }) }, ""},
		{"the scaler's sync", func(w *world) { w.connect(func(k *keeperProcess) { k.RecordScalerSync(1) }) }, ""},
		{"new settings", func(w *world) {
			w.ensureKeeper()
			w.roll(works)
		}, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				w := newWorld(t, f, v1alpha1.PowerAuto)
				defer w.close()
				require.NoError(t, w.dir.SaveKeeperState(state.KeeperState{Asleep: true}))
				logPath := filepath.Join(t.TempDir(), "keeper.log")
				log := logfile.New(logPath, logfile.Retention{})
				defer log.Close()
				defer slog.SetDefault(slog.Default())
				slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))

				tc.do(w)
				w.advance(2 * electionTime)
				checkInvariants(w)
				wakes := tc.cause != ""
				logged, _ := os.ReadFile(logPath)
				require.Equal(t, wakes, strings.Contains(string(logged), `msg=waking cause="`+tc.cause), "%s", logged)
				require.Equal(t, wakes, w.status().State == keeperlink.Ready)
				require.Equal(t, wakes, len(w.slots()) == 1)
			})
		})
	}
}

func TestAClusterWithoutAPermit(t *testing.T) {
	f := setUpWorlds(t)
	for power, want := range map[v1alpha1.Power]keeperlink.State{
		v1alpha1.PowerAuto: keeperlink.Asleep,
		v1alpha1.PowerOn:   keeperlink.HostFull,
	} {
		bubble.Test(t, func(t *testing.T) {
			w := newWorld(t, f, v1alpha1.PowerAuto)
			defer w.close()
			settle(w)
			releaseOther, err := permits.Awake(w.host, w.cluster.Capacity).TryAcquire(state.NewID())
			require.NoError(t, err)
			defer releaseOther()

			w.setPower(power)
			require.Equal(t, http.StatusServiceUnavailable, w.request())
			w.advance(time.Second)
			require.Equal(t, want, w.status().State)
			require.Empty(t, w.slots())

			releaseOther()
			w.advance(permitRetryInterval)
			checkRequest(w)
			require.True(t, w.status().CountsAsAwake)
		})
	}
}

func TestAKeeperUsesKeysThatHaveBeenRepaired(t *testing.T) {
	f := setUpWorlds(t)
	bubble.Test(t, func(t *testing.T) {
		w := newWorld(t, f, v1alpha1.PowerAuto)
		defer w.close()
		settle(w)
		path := w.dir.File("keys.json")
		good, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, good[:len(good)/2], 0o600))
		w.ensureKeeper()
		getCertificate := w.keeper.proxy.Direct.NewServer().TLSConfig.GetCertificate
		_, err = getCertificate(nil)
		require.Error(t, err)

		require.NoError(t, os.WriteFile(path, good, 0o600))
		_, err = getCertificate(nil)
		require.NoError(t, err)
	})
}
