package up

import (
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/protocol/handover"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestTheFrontsPortIsBoundOrSharedWithARunningFront(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	bound, err := newSocketStore(t.Context(), dir, 0)
	require.NoError(t, err)
	defer bound.close()
	address := bound.sockets.Shared.Addr().(*net.TCPAddr).AddrPort()
	_, err = newSocketStore(t.Context(), dir, address.Port())
	require.ErrorIs(t, err, syscall.EADDRINUSE, "no front offers the port")

	lock, err := dir.AcquireRole(state.RoleFront)
	require.NoError(t, err)
	defer lock.Close()
	go func() { _ = handover.Offer(t.Context(), dir, func() handover.Sockets { return bound.sockets }, lock) }()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		offered, err := handover.Share(dir)
		require.NoError(c, err)
		offered.Shared.Close()
	}, time.Minute, 10*time.Millisecond)
	shared, err := newSocketStore(t.Context(), dir, address.Port())
	require.NoError(t, err)
	defer shared.close()
	require.Equal(t, address.String(), shared.sockets.Shared.Addr().String())
}
