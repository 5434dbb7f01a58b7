package front

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// rerouteInterval is how often the route of a cluster that is between two hosts is tried again.
	rerouteInterval = 200 * time.Millisecond
	// broadcastInterval is how often all hosts are asked for such a cluster, in case this host's routes are stale.
	broadcastInterval = 2 * time.Second
)

// locator reaches a cluster's keeper, on this host or another.
type locator struct {
	keepers keeperlink.Client
	host    *host
}

// isNotLocal reports whether an error of keeperlink means that this host does not serve the cluster.
func isNotLocal(err error) bool {
	return errors.Is(err, os.ErrNotExist) || errors.Is(err, keeperlink.ErrInactive)
}

// pass passes a client's socket to the cluster's keeper if that is on this host, and then returns no connection. For a
// cluster on another host, it returns a connection to that host, to which the caller proxies the client.
func (l *locator) pass(ctx context.Context, id state.ID, op keeperlink.Op, conn clientConn) (net.Conn, error) {
	request := peer.Request{Op: op, ID: id, Client: conn.socket.RemoteAddr().(*net.TCPAddr).AddrPort()}
	return l.locate(ctx, request, func() (net.Conn, error) {
		return nil, l.keepers.PassSocket(ctx, id, op, conn.socket, conn.consumed)
	})
}

// dialAuthProxy is keeperlink.Client.DialAuthProxy, for a cluster on any host.
func (l *locator) dialAuthProxy(ctx context.Context, id state.ID) (net.Conn, error) {
	return l.locate(ctx, peer.Request{Op: keeperlink.OpAuthProxy, ID: id}, func() (net.Conn, error) {
		return l.keepers.DialAuthProxy(ctx, id)
	})
}

// locate returns the result of local if the cluster is on this host, and otherwise a connection to the host that has
// the cluster. While the cluster moves or fails over, it retries until ctx ends.
func (l *locator) locate(ctx context.Context, request peer.Request, local func() (net.Conn, error)) (net.Conn, error) {
	lastBroadcast := time.Now()
	for {
		routedHost := l.host.dir.Routes().HostOf(request.ID)
		if routedHost == "" {
			return local()
		}
		self, err := l.host.config.Get()
		if err != nil {
			return nil, err
		}

		fenced := false
		if routedHost == self.Name {
			if conn, err := local(); !isNotLocal(err) {
				return conn, err
			}
			fenced = l.host.dir.Cluster(request.ID).Fenced()
		}

		broadcast := fenced || time.Since(lastBroadcast) > broadcastInterval
		if conn := l.dialPeers(ctx, self.identity, request, routedHost, broadcast); conn != nil {
			return conn, nil
		}
		if broadcast {
			lastBroadcast = time.Now()
		}
		if !backoff.Sleep(ctx, rerouteInterval) {
			return nil, fmt.Errorf("the host %s does not serve the cluster: %w", routedHost, ctx.Err())
		}
	}
}

// dialPeers sends a request to the routed host or, with broadcast, to all other hosts at once. It returns the first
// connection that is granted, or nil.
func (l *locator) dialPeers(
	ctx context.Context, self *peer.Identity, request peer.Request, routedHost string, broadcast bool,
) net.Conn {
	peers, err := l.host.peers.Get()
	if err != nil || self == nil {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	results := make(chan net.Conn) // a failed dial sends nil
	pending := 0
	for name, address := range *peers {
		if name != routedHost && !broadcast {
			continue
		}
		pending++
		go func() {
			conn, err := self.Dial(ctx, address, request)
			if err == nil {
				conn = l.closeWhenRerouted(conn, request.ID, routedHost, name)
			}
			select {
			case results <- conn:
			case <-ctx.Done():
				if conn != nil {
					conn.Close()
				}
			}
		}()
	}

	for range pending {
		select {
		case <-ctx.Done():
			return nil
		case conn := <-results:
			if conn != nil {
				return conn
			}
		}
	}
	return nil
}

// closeWhenRerouted closes conn once the cluster's route names none of the given hosts. Without that, a connection to a
// frozen host would stay open forever.
func (l *locator) closeWhenRerouted(conn net.Conn, id state.ID, hosts ...string) net.Conn {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer conn.Close()
		for slices.Contains(hosts, l.host.dir.Routes().HostOf(id)) {
			if !backoff.Sleep(ctx, broadcastInterval) {
				return
			}
		}
	}()
	return throttle.ReleaseOnClose(conn, cancel)
}
