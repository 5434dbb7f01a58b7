package policies

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

var (
	loneHost = fakeHost{name: "a"}
	hostA    = fakeHost{name: "a", shared: true}
	hostB    = fakeHost{name: "b", shared: true}

	inTeam    = kcpwatch.Key{LogicalCluster: "team", Name: "dev"}
	elsewhere = kcpwatch.Key{LogicalCluster: "other", Name: "dev"}
)

func mustReserve(ctx context.Context, t *testing.T, c *Controller, r Resource, key kcpwatch.Key, holder string) (done func()) {
	t.Helper()
	done, err := c.Reserve(ctx, r, key, holder)
	require.NoError(t, err)
	require.Contains(t, c.held(r), holder)
	return done
}

func TestAReservationIsRetriedAfterAConflict(t *testing.T) {
	kcp := newFakeKCP(t)
	var writes atomic.Int64
	kcp.beforeWrite = func() bool { return writes.Add(1) > 2 }
	c := kcp.controller(t, hostA)
	done := mustReserve(t.Context(), t, c, Clusters, inTeam, "uid")
	require.EqualValues(t, 3, writes.Load())
	require.EqualValues(t, 1, kcp.policy().Status.Used.Clusters)
	done()
	require.Empty(t, c.held(Clusters))
}

func TestEndlessConflictsDoNotFloodKCP(t *testing.T) {
	kcp := newFakeKCP(t)
	var writes atomic.Int64
	kcp.beforeWrite = func() bool {
		writes.Add(1)
		return false
	}
	c := kcp.controller(t, hostA)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	_, err := c.Reserve(ctx, Clusters, inTeam, "uid")
	require.Less(t, writes.Load(), int64(20))
	require.ErrorIs(t, err, errStale)
	require.Empty(t, c.held(Clusters))
}

func TestASlowKCPDoesNotDelayALoneHost(t *testing.T) {
	kcp := newFakeKCP(t)
	c := kcp.controller(t, loneHost)
	kcp.holdFirstWrite(t, func() { c.recount(t.Context()) })
	start := time.Now()
	mustReserve(t.Context(), t, c, Awake, inTeam, "uid")
	require.Less(t, time.Since(start), writeTimeout/2)
}

func TestASlowWriteDelaysOnlyTheWorkspacesOfItsPolicy(t *testing.T) {
	kcp := newFakeKCP(t)
	c := kcp.controller(t, hostA)
	kcp.holdFirstWrite(t, func() { _, _ = c.Reserve(t.Context(), Clusters, inTeam, "first") })
	start := time.Now()
	mustReserve(t.Context(), t, c, Clusters, elsewhere, "second")

	// Under the same Policy, a wake waits only until its context ends, and then goes ahead.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	mustReserve(ended, t, c, Awake, inTeam, "wake")
	require.Less(t, time.Since(start), writeTimeout/2)
}

// A reservation that raises the count back to its stored value changes nothing in kcp, so no conflict would stop the lower
// count from being stored after it.
func TestAnEarlierCountDoesNotOverwriteAReservation(t *testing.T) {
	kcp := newFakeKCP(t)
	c := kcp.controller(t, hostA)
	done := mustReserve(t.Context(), t, c, Clusters, inTeam, "deleted")
	done()
	finish := kcp.holdFirstWrite(t, func() { c.recount(t.Context()) })

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := c.Reserve(ctx, Clusters, inTeam, "new")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Empty(t, c.held(Clusters))

	finish()
	require.Zero(t, kcp.policy().Status.Used.Clusters)
	mustReserve(t.Context(), t, c, Clusters, inTeam, "new")
	require.EqualValues(t, 1, kcp.policy().Status.Used.Clusters)
}

func TestRacingReservationsStayWithinTheLimit(t *testing.T) {
	for name, installation := range map[string][]fakeHost{"one host": {loneHost}, "two hosts": {hostA, hostB}} {
		t.Run(name, func(t *testing.T) {
			kcp := newFakeKCP(t)
			var controllers []*Controller
			for _, host := range installation {
				controllers = append(controllers, kcp.controller(t, host))
			}
			var (
				running sync.WaitGroup
				granted atomic.Int64
			)
			for i := range 20 {
				c := controllers[i%len(controllers)]
				running.Go(func() { c.recount(t.Context()) })
				running.Go(func() {
					_, err := c.Reserve(t.Context(), Clusters, inTeam, strconv.Itoa(i))
					if !IsRefusal(err) && assert.NoError(t, err) {
						granted.Add(1)
					}
				})
			}
			running.Wait()
			require.EqualValues(t, 3, granted.Load())
		})
	}
}
