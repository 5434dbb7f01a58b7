package front

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	passTimeout = 30 * time.Second
	// maxStrangers is how many connections one address may hold that have shown no credential yet.
	maxStrangers = 1024
)

// router takes a connection whose ClientHello has been read.
type router func(ctx context.Context, conn *net.TCPConn, hello greeting)

// greeting is what the front knows of a connection after its ClientHello.
type greeting struct {
	serverName string
	// consumed is all that has been read of it.
	consumed []byte
	// counted is the connection, which counts as a stranger's until this is closed or known is called.
	counted net.Conn
	known   func()
}

// accept accepts until ctx ends, and returns when it has routed what it accepted, or given up on that.
func (f *front) accept(ctx context.Context, l *net.TCPListener, route router) {
	var routing sync.WaitGroup
	finishing, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		defer giveUp()
		defer time.AfterFunc(newcomerGrace, giveUp).Stop()
		routing.Wait()
	}()
	defer context.AfterFunc(ctx, func() { l.Close() })()
	for {
		conn, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			slog.Error("accept", "error", err)
			time.Sleep(100 * time.Millisecond) // out of descriptors, until some client leaves
			continue
		}
		routing.Go(func() { f.greet(finishing, conn, route) })
	}
}

func (f *front) greet(ctx context.Context, conn *net.TCPConn, route router) {
	release := f.strangers.Take(throttle.Source(throttle.Peer(conn.RemoteAddr().String())), maxStrangers)
	if release == nil {
		f.meter.connection(overLimit)
		conn.Close()
		return
	}
	counted := throttle.Counted(conn, release)
	serverName, consumed, err := readHello(ctx, conn, f.helloTimeout)
	if err != nil {
		f.meter.connection(noHello)
		counted.Close()
		return
	}
	route(ctx, conn, greeting{serverName, consumed, counted, release})
}

func (f *front) route(ctx context.Context, conn *net.TCPConn, hello greeting) {
	switch id, direct := f.clusterOf(strings.ToLower(hello.serverName)); {
	case direct:
		f.handOver(ctx, id, keeperlink.OpDirect, conn, hello)
	case hello.serverName == peer.ServerName:
		f.meter.connection(servedPeer)
		go f.servePeer(context.WithoutCancel(ctx), connlistener.Replay(hello.counted, hello.consumed), hello.known)
	default:
		f.meter.connection(servedVirtual)
		f.virtual.Deliver(throttle.Unauthenticated{Conn: connlistener.Replay(hello.counted, hello.consumed), Known: hello.known})
	}
}

// passer hands a socket to a cluster's keeper, or returns a connection to the host that has that.
type passer func(ctx context.Context, id state.ID, op keeperlink.Op, socket *net.TCPConn, consumed []byte) (net.Conn, error)

func (f *front) handOver(ctx context.Context, id state.ID, op keeperlink.Op, conn *net.TCPConn, hello greeting) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	switch other, err := f.pass(ctx, id, op, conn, hello.consumed); {
	case other != nil:
		f.meter.connection(carried)
		hello.known() // its keeper counts it from here on
		go splice(connlistener.Replay(conn, hello.consumed), other)
		return
	case isAbsent(err):
		f.meter.connection(unknownCluster)
		sendAlert(conn, alertUnrecognizedName)
	case err != nil:
		// No alert: the keeper may have the socket after all.
		slog.Error("pass a connection", f.about(id), "error", err)
		f.meter.connection(passFailed)
	default:
		f.meter.connection(passed)
	}
	hello.counted.Close()
}

// clusterOf returns the cluster that a server name of the direct route stands for.
func (f *front) clusterOf(serverName string) (id state.ID, direct bool) {
	label, domain, _ := strings.Cut(serverName, ".")
	if id, err := state.ParseID(label); err == nil {
		if domain == state.DefaultDomain {
			return id, true
		}
		if h, err := f.host.Get(); err == nil && domain != "" && domain == h.Domain && serverName != h.PublicHost {
			return id, true
		}
	}
	// An underscore would make it the name of an object, which must not show whether it exists.
	if serverName == "" || strings.Contains(serverName, "_") || f.isOperators(serverName) {
		return "", false
	}
	id, err := f.resolve(state.Name(serverName))
	return id, err == nil
}
