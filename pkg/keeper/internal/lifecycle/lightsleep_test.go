package lifecycle

import (
	"context"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// inWorld runs a test in a world with an Auto cluster, which has not started yet.
func inWorld(t *testing.T, f fixtures, name string, test func(*testing.T, *world)) {
	t.Run(name, func(t *testing.T) {
		bubble.Test(t, func(t *testing.T) {
			w := newWorld(t, f, v1alpha1.PowerAuto)
			defer w.close()
			test(t, w)
			checkInvariants(w)
		})
	})
}

// idleUntilFrozen returns the slot that the idle timeout has frozen.
func (w *world) idleUntilFrozen() *fakeProcess {
	w.advance(electionTime + w.cluster.IdleTimeout + time.Second)
	require.True(w.t, w.status().Frozen && w.status().State == keeperlink.Asleep, "the status is %+v", w.status())
	require.True(w.t, w.slots()[0].frozen.Load())
	return w.slots()[0]
}

func (w *world) holdsPermit() bool {
	return len(permits.Awake(w.host, w.cluster.Capacity).Holders()) > 0
}

func TestWhatEndsALightSleep(t *testing.T) {
	const stays, thaws, ends, reboots = "stays frozen", "thaws", "ends", "boots again"
	f := setUpWorlds(t)
	for _, tc := range []struct {
		name    string
		do      func(*world)
		outcome string
	}{
		{"a request", func(w *world) { require.Equal(w.t, http.StatusOK, w.request()) }, thaws},
		{"Wake", func(w *world) { w.connect((*keeperProcess).Wake) }, thaws},
		{"power On", func(w *world) { w.setPower(v1alpha1.PowerOn) }, thaws},

		{"a health check", func(w *world) { w.connect(func(k *keeperProcess) { k.get(k.alive, "/readyz") }) }, stays},
		{"sleep", func(w *world) { require.NoError(w.t, w.keeper.sleepFor(freeze)) }, stays},
		{"a new record", func(w *world) { w.apply(func(c *state.Cluster) { c.IdleTimeout = time.Hour }) }, stays},

		{"time", func(w *world) { w.advance(lightSleepTime) }, ends},
		{"deep sleep", func(w *world) {
			require.NoError(w.t, w.keeper.sleepFor(stop))
			require.Empty(w.t, w.slots())
		}, ends},
		{"another cluster's need", func(w *world) {
			require.NoError(w.t, w.keeper.sleepFor(yield))
			require.False(w.t, w.holdsPermit())
		}, ends},
		{"new settings", func(w *world) { w.roll(works) }, ends},
		{"another memory limit", func(w *world) { w.apply(func(c *state.Cluster) { c.Capacity.MemoryMB = 1 }) }, ends},
		{"no light sleep", func(w *world) { w.apply(func(c *state.Cluster) { c.Capacity.LightSleep = 0 }) }, ends},
		{"power Off", func(w *world) { w.setPower(v1alpha1.PowerOff) }, ends},
		{"the slot is killed", func(w *world) { w.disrupt(true, crash) }, ends},
		{"the keeper is killed", (*world).killKeeper, ends},

		{"a request after another's write", func(w *world) {
			put := func(put func(datastore.Entry) error) error {
				return put(datastore.Entry{Key: "/a", Value: []byte("b")})
			}
			keepAll := func(string) bool { return true }
			require.NoError(w.t, datastore.Replace(context.Background(), datastore.SourceFor(w.dir), keepAll, put))
			require.Equal(w.t, http.StatusOK, w.request())
		}, reboots},
	} {
		inWorld(t, f, tc.name+": it "+tc.outcome, func(t *testing.T, w *world) {
			slot := w.idleUntilFrozen()
			tc.do(w)
			w.advance(2 * electionTime)
			require.Equal(t, tc.outcome == ends || tc.outcome == reboots, slot.stopped.Load())
			require.Equal(t, tc.outcome == stays, w.status().Frozen)
			require.Equal(t, tc.outcome == thaws || tc.outcome == reboots, w.status().State == keeperlink.Ready)
			require.Equal(t, tc.outcome != ends, w.hasKeeper())
		})
	}
}

func TestLightSleep(t *testing.T) {
	f := setUpWorlds(t)
	inWorld(t, f, "a thaw takes no time", func(t *testing.T, w *world) {
		w.idleUntilFrozen()
		start := time.Now()
		require.Equal(t, http.StatusOK, w.request())
		require.Zero(t, time.Since(start))
		w.advance(w.cluster.IdleTimeout - time.Second)
		require.False(t, w.keeperState().Asleep)
	})
	inWorld(t, f, "a slot that is still starting is not frozen", func(t *testing.T, w *world) {
		w.advance(electionTime)
		start := time.Now()
		require.NoError(t, w.keeper.sleepFor(freeze))
		require.Equal(t, settleTime, time.Since(start))
		require.True(t, w.status().Frozen)
	})
	inWorld(t, f, "a slot with a request that does not end is stopped", func(t *testing.T, w *world) {
		w.advance(electionTime + settleTime)
		w.startRequest(time.Hour)
		w.disruptions.Add(1)
		require.NoError(t, w.keeper.sleepFor(freeze))
		require.Empty(t, w.slots())
	})
	inWorld(t, f, "a missing datastore is noticed at the thaw", func(t *testing.T, w *world) {
		w.idleUntilFrozen()
		require.NoError(t, os.Remove(w.dir.DatastoreFile()))
		require.Equal(t, http.StatusServiceUnavailable, w.request())
		w.advance(time.Second)
		require.Equal(t, keeperlink.DataMissing, w.status().State)
	})
	inWorld(t, f, "a CronJob's time thaws it", func(t *testing.T, w *world) {
		w.advance(electionTime)
		w.keeper.state.WakeAt = time.Now().Add(lightSleepTime / 2) // as the wakePlanner would
		require.NoError(t, w.keeper.sleepFor(freeze))
		w.advance(lightSleepTime / 2)
		require.Equal(t, keeperlink.Ready, w.status().State)
		require.Len(t, w.processes, 1)
	})
	inWorld(t, f, "it ends before the certificates are due", func(t *testing.T, w *world) {
		w.apply(func(c *state.Cluster) { c.CertificateLifetime = time.Minute })
		slot := w.idleUntilFrozen()
		w.advance(20 * time.Second)
		require.True(t, slot.stopped.Load())
	})
	inWorld(t, f, "a crowded host freezes an idle cluster early", func(t *testing.T, w *world) {
		for {
			release, err := permits.Processors(w.host).TryAcquire(state.NewID())
			if err != nil {
				break
			}
			defer release()
		}
		w.advance(electionTime + crowdedIdleTimeout + time.Second)
		require.True(t, w.status().Frozen)
	})
}

func TestPagingOut(t *testing.T) {
	f := setUpWorlds(t)
	inWorld(t, f, "a cluster keeps its permit until it has been paged out", func(t *testing.T, w *world) {
		w.hasSwap.Store(true)
		w.advance(electionTime + settleTime)
		require.NoError(t, w.keeper.sleepFor(freeze))
		require.True(t, w.holdsPermit())
		w.advance(pageOutTime)
		require.True(t, w.status().PagedOut)
		require.False(t, w.holdsPermit())

		t.Log("without a permit, it stays frozen")
		release, err := permits.Awake(w.host, w.cluster.Capacity).TryAcquire(state.NewID())
		require.NoError(t, err)
		require.Equal(t, http.StatusServiceUnavailable, w.request())
		release()
		w.advance(permitRetryInterval)
		require.True(t, w.status().Frozen)
		require.Equal(t, http.StatusOK, w.request())
		require.Len(t, w.processes, 1)
	})
	for name, succeeds := range map[string]bool{"an idle cluster yields by it": true, "it can fail": false} {
		inWorld(t, f, name, func(t *testing.T, w *world) {
			w.hasSwap.Store(true)
			w.advance(electionTime + minIdleForPreemption)
			time.AfterFunc(pageOutTime/2, func() { w.hasSwap.Store(succeeds) })
			require.NoError(t, w.keeper.sleepFor(yield))
			require.False(t, w.holdsPermit())
			require.Equal(t, succeeds, len(w.slots()) == 1)
		})
	}
}

func TestASpareFreezesItselfUntilItIsClaimed(t *testing.T) {
	inWorld(t, setUpWorlds(t), "with another memory limit", func(t *testing.T, w *world) {
		w.apply(func(c *state.Cluster) { c.Lifecycle, c.IdleTimeout, c.Capacity.LightSleep = state.Spare, 0, 0 })
		w.advance(24 * time.Hour)
		require.Equal(t, http.StatusForbidden, w.request())
		require.True(t, w.status().Frozen)
		w.apply(func(c *state.Cluster) { c.Lifecycle, c.Capacity.MemoryMB = state.Active, 4096 })
		w.advance(0)
		require.Equal(t, keeperlink.Ready, w.status().State)
		require.Equal(t, http.StatusOK, w.request())
		require.Len(t, w.processes, 1)
	})
}

func TestTheCollectorFollowsTheLoad(t *testing.T) {
	inWorld(t, setUpWorlds(t), "from the boot to a thaw", func(t *testing.T, w *world) {
		w.apply(func(c *state.Cluster) { c.IdleTimeout = time.Hour })
		w.advance(electionTime + time.Second)
		slot := w.slots()[0]
		expect := func(want k3s.Load, after time.Duration) {
			t.Helper()
			w.advance(after)
			require.EqualValues(t, want, slot.load.Load())
		}
		expect(k3s.Booting, 0)
		expect(k3s.Idle, idleAfter+time.Second)
		slot.cpuTime.Add(int64(loadInterval / 2))
		expect(k3s.Busy, loadInterval)
		expect(k3s.Busy, idleAfter/2)
		expect(k3s.Idle, idleAfter)

		require.NoError(t, w.keeper.sleepFor(freeze))
		expect(k3s.Frozen, time.Second)
		require.Equal(t, http.StatusOK, w.request())
		w.advance(time.Second)
		slot.cpuTime.Add(int64(time.Second)) // its timers
		expect(k3s.Frozen, 2*minIdleForPreemption)
		expect(k3s.Idle, idleAfterThaw)
	})
}
