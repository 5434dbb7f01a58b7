package front

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/files/filecache"
	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/process/semaphores"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	passTimeout = 30 * time.Second
	// maxUnauthenticated limits how many unauthenticated connections one address may have open.
	maxUnauthenticated = 1024
)

// router accepts connections, and sends each to its destination. Its methods are in the order in which a connection
// meets them.
type router struct {
	host         *host
	locator      *locator
	metrics      *metrics
	helloTimeout time.Duration
	// virtual is the listener of the virtual apiserver.
	virtual         *connlistener.Listener
	unauthenticated semaphores.Keyed[netip.Addr]
	// pass is locator.pass. Tests replace it.
	pass func(context.Context, state.ID, keeperlink.Op, clientConn) (net.Conn, error)
}

func newRouter(keepers keeperlink.Client, operatorCert *filecache.Value[tls.Certificate]) *router {
	host := newHost(keepers.Dir, operatorCert)
	locator := &locator{keepers, host}
	return &router{
		host:         host,
		locator:      locator,
		metrics:      newMetrics(host),
		helloTimeout: throttle.HandshakeTimeout,
		virtual:      connlistener.New(),
		pass:         locator.pass,
	}
}

// clientConn is an accepted connection whose ClientHello has been read.
type clientConn struct {
	socket     *net.TCPConn
	serverName string
	// consumed holds the bytes that have been read from the socket.
	consumed []byte
	// release stops counting the connection against maxUnauthenticated. It may be called more than once.
	release func()
}

func (c clientConn) close() {
	c.release()
	c.socket.Close()
}

// replay returns the connection as it was before the ClientHello was read. Closing it calls release.
func (c clientConn) replay() net.Conn {
	return connlistener.Replay(throttle.ReleaseOnClose(c.socket, c.release), c.consumed)
}

// routeFunc takes ownership of a connection.
type routeFunc func(context.Context, clientConn)

// serve accepts connections until ctx ends or l is closed. It then waits up to newConnGrace for the connections that it
// has accepted and not yet routed.
func (r *router) serve(ctx context.Context, l *net.TCPListener, route routeFunc) {
	defer context.AfterFunc(ctx, func() { l.Close() })()
	connCtx, cancelConns := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelConns()

	var conns sync.WaitGroup
	for {
		socket, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			break
		}
		if err != nil {
			slog.Error("accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond) // out of file descriptors, until some client disconnects
			continue
		}
		conns.Go(func() { r.handle(connCtx, socket, route) })
	}
	defer time.AfterFunc(newConnGrace, cancelConns).Stop()
	conns.Wait()
}

// handle applies the limit on unauthenticated connections, reads the ClientHello, and calls route.
func (r *router) handle(ctx context.Context, socket *net.TCPConn, route routeFunc) {
	source := throttle.Source(throttle.RemoteIP(socket.RemoteAddr().String()))
	release := r.unauthenticated.TryAcquire(source, maxUnauthenticated)
	if release == nil {
		r.metrics.countConn(outcomeOverLimit)
		socket.Close()
		return
	}

	serverName, consumed, err := readClientHello(ctx, socket, r.helloTimeout)
	conn := clientConn{socket, serverName, consumed, release}
	if err != nil {
		r.metrics.countConn(outcomeNoHello)
		conn.close()
		return
	}
	route(ctx, conn)
}

// routeByServerName routes the connections of the shared port.
func (r *router) routeByServerName(ctx context.Context, conn clientConn) {
	switch id, isCluster := r.host.clusterForServerName(strings.ToLower(conn.serverName)); {
	case isCluster:
		r.passToKeeper(ctx, id, keeperlink.OpDirect, conn)
	case conn.serverName == peer.ServerName:
		r.metrics.countConn(outcomePeer)
		go servePeer(context.WithoutCancel(ctx), r.host, r.locator.keepers, conn.replay(), conn.release)
	default:
		r.metrics.countConn(outcomeVirtual)
		r.virtual.Deliver(throttle.Unauthenticated{Conn: conn.replay(), OnLogin: conn.release})
	}
}

// routeByPort routes the connections of a node port. It reads the lease for each connection, because the port may
// since have been leased to another cluster.
func (r *router) routeByPort(port uint16) routeFunc {
	return func(ctx context.Context, conn clientConn) {
		id, err := r.host.dir.NodePorts().Holder(port)
		if err != nil {
			conn.close()
			return
		}
		r.passToKeeper(ctx, id, keeperlink.OpNode, conn)
	}
}

// passToKeeper passes the socket to a keeper on this host, or proxies the connection to the host that has the cluster.
func (r *router) passToKeeper(ctx context.Context, id state.ID, op keeperlink.Op, conn clientConn) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	switch remote, err := r.pass(ctx, id, op, conn); {
	case remote != nil:
		r.metrics.countConn(outcomeProxied)
		conn.release() // the keeper counts the connection from here on
		go splice(connlistener.Replay(conn.socket, conn.consumed), remote)
		return
	case isNotLocal(err):
		r.metrics.countConn(outcomeUnknownCluster)
		_, _ = conn.socket.Write(unrecognizedNameAlert) // the client may have disconnected
	case err != nil:
		// Send no alert, because the keeper may have received the socket after all.
		slog.Error("pass a connection", r.host.dir.LogAttr(id), "error", err)
		r.metrics.countConn(outcomeFailed)
	default:
		r.metrics.countConn(outcomePassed)
	}
	conn.close()
}
