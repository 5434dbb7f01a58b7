package front

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/protocol/handover"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestANodePortIsOpenWhileItIsLeased(t *testing.T) {
	r := newTestRouter(t)
	r.pass = func(_ context.Context, id state.ID, op keeperlink.Op, conn clientConn) (net.Conn, error) {
		_, err := fmt.Fprintf(conn.socket, "%s %s", op, id)
		return nil, err
	}
	listen := func() *net.TCPListener {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(t, err)
		t.Cleanup(func() { l.Close() })
		return l
	}
	portOf := func(l *net.TCPListener) uint16 { return l.Addr().(*net.TCPAddr).AddrPort().Port() }
	inherited, unleased, fresh := listen(), listen(), listen()
	fresh.Close()
	leases := map[*net.TCPListener]state.ID{inherited: state.NewID(), fresh: state.NewID()}
	require.NoError(t, os.MkdirAll(r.host.dir.NodePorts().Dir(), 0o700))
	for l, id := range leases {
		require.NoError(t, r.host.dir.NodePorts().Lease(portOf(l), id))
	}

	n := &nodePorts{dir: r.host.dir, router: r, sockets: handover.Sockets{
		Shared: listen(),
		Nodes:  map[uint16]*net.TCPListener{portOf(inherited): inherited, portOf(unleased): unleased},
	}}
	var running sync.WaitGroup
	running.Go(func() { n.run(t.Context()) })
	t.Cleanup(running.Wait)
	require.Eventually(t, func() bool {
		return n.currentSockets().Nodes[portOf(fresh)] != nil
	}, time.Minute, time.Millisecond)
	require.NotContains(t, n.currentSockets().Nodes, portOf(unleased))

	for l, id := range leases {
		conn, err := net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
		require.NoError(t, err)
		_, err = conn.Write(clientHello(t, "any.test"))
		require.NoError(t, err)
		got, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf("%s %s", keeperlink.OpNode, id), string(got))
		conn.Close()
	}
}
