package lifecycle

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
)

func TestAFreePermitIsLeftToAClusterThatIsAhead(t *testing.T) {
	f := setUpWorlds(t)
	bubble.Test(t, func(t *testing.T) {
		w := newWorld(t, f, v1alpha1.PowerAuto)
		defer w.close()
		settle(w)
		pool := permits.Awake(w.host, w.cluster.Capacity)
		release, err := pool.TryAcquire(state.NewID())
		require.NoError(t, err)
		defer release()

		neighbour := &state.Cluster{ID: state.NewID(), Owner: state.Owner{LogicalCluster: "neighbour"}}
		require.NoError(t, w.host.Create(neighbour, &state.Keys{}))
		ahead := pool.NewTicket(neighbour.ID)
		defer ahead.Leave()
		_, err = ahead.TryAcquire()
		require.ErrorIs(t, err, permits.ErrExhausted)

		w.advance(time.Second)
		w.setPower(v1alpha1.PowerOn)
		require.Equal(t, http.StatusServiceUnavailable, w.request())
		release()
		w.advance(2 * permitRetryInterval)
		require.Equal(t, keeperlink.HostFull, w.status().State)

		ahead.Leave()
		w.advance(permitRetryInterval)
		checkRequest(w)
	})
}

func TestAWorkspaceGetsOnlyItsShareOfTheHost(t *testing.T) {
	f := setUpWorlds(t)
	bubble.Test(t, func(t *testing.T) {
		w := newWorld(t, f, v1alpha1.PowerOn)
		defer w.close()
		settle(w)
		w.apply(func(c *state.Cluster) {
			c.Owner.LogicalCluster, c.Capacity.Awake = "team", 4
			c.Policy.AwakeShare = state.Limit{Max: 1, Description: "the share is one cluster"}
		})
		takePermit := func(workspace string) (release func()) {
			other := &state.Cluster{ID: state.NewID(), Owner: state.Owner{LogicalCluster: workspace}}
			require.NoError(t, w.host.Create(other, &state.Keys{}))
			release, err := permits.Awake(w.host, w.cluster.Capacity).TryAcquire(other.ID)
			require.NoError(t, err)
			return release
		}
		defer takePermit("neighbour")()
		releaseSibling := takePermit("team")
		defer releaseSibling()

		t.Log("a cluster that is already over the share comes back after a restart")
		w.stopKeeper()
		settle(w)
		checkRequest(w)

		w.setPower(v1alpha1.PowerOff)
		w.advance(time.Minute)
		w.setPower(v1alpha1.PowerOn)
		require.Equal(t, http.StatusServiceUnavailable, w.request())
		require.Equal(t, keeperlink.PolicyLimit, w.status().State)
		require.Equal(t,
			"the workspace has no idle cluster on this host, and the share is one cluster", w.status().Message)

		releaseSibling()
		w.advance(permitRetryInterval)
		checkRequest(w)
	})
}
