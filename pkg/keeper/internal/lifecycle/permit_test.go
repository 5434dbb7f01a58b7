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
