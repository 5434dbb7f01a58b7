// Package control serves the keeper's socket, on which the provider, the front and other keepers send the operations
// of package keeperlink. It holds no state: it hands each operation to the proxy or to the lifecycle.
package control

import (
	"context"
	"fmt"
	"net"
	"slices"

	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/keeper/internal/conntrack"
	"slipway.dev/slipway/pkg/keeper/internal/lifecycle"
	"slipway.dev/slipway/pkg/keeper/internal/proxy"
)

// Server serves one keeper's socket.
type Server struct {
	Proxy      *proxy.Proxy
	Supervisor *lifecycle.Supervisor
	Conns      *conntrack.Tracker
	// Reload applies the cluster's record.
	Reload func() error
}

// opsWhileDraining are the operations that a draining keeper still handles. OpReload is one of them, so that a
// revocation applies at once.
var opsWhileDraining = []keeperlink.Op{keeperlink.OpReload, keeperlink.OpWatch, keeperlink.OpShutdown}

// Serve accepts connections until ctx ends.
func (s *Server) Serve(ctx context.Context, l *net.UnixListener) {
	for conn := range fdpass.Accepted(ctx, l) {
		go s.ServeConn(ctx, conn)
	}
}

// ServeConn handles the one request on a connection, and closes it. A keeper that is about to exit leaves the request
// unread, so that the caller retries against the next keeper.
func (s *Server) ServeConn(ctx context.Context, conn fdpass.Conn) {
	defer conn.Close()
	if s.isForNextKeeper(conn) {
		<-ctx.Done() // the retry would reach this keeper again
		return
	}
	untrack := s.Conns.Add()
	if untrack == nil {
		return
	}
	defer untrack()

	var request keeperlink.Request
	files, err := conn.Receive(&request)
	if err != nil {
		reply(conn, err)
		return
	}
	defer files.Close()
	if request.Protocol != keeperlink.Protocol {
		reply(conn, fmt.Errorf("this keeper speaks protocol %d, not %d", keeperlink.Protocol, request.Protocol))
		return
	}

	switch request.Op {
	case keeperlink.OpWatch:
		untrack() // a watcher does not keep the keeper of a sleeping cluster from exiting
		s.Supervisor.WatchStatus(untilHangup(ctx, conn), func(status keeperlink.Status) error {
			status.OpenRequests = new(s.Proxy.OpenRequests())
			return conn.Send(keeperlink.Reply{Status: status})
		})
	case keeperlink.OpKeepAwake:
		s.Supervisor.KeepAwake(untilHangup(ctx, conn))
	case keeperlink.OpScalerSync:
		asleep := s.Supervisor.RecordScalerSync(request.Revision)
		_ = conn.Send(keeperlink.Reply{Asleep: asleep}) // the caller may have gone
	default:
		reply(conn, s.execute(ctx, request, files))
	}
}

func (s *Server) isForNextKeeper(conn fdpass.Conn) bool {
	var request keeperlink.Request
	return s.Proxy.Draining() && conn.Peek(&request) == nil && !slices.Contains(opsWhileDraining, request.Op)
}

// execute runs an operation whose reply is only success or an error.
func (s *Server) execute(ctx context.Context, request keeperlink.Request, files fdpass.Files) error {
	switch request.Op {
	case keeperlink.OpDirect:
		return s.acceptSocket(s.Proxy.Direct, request, files)
	case keeperlink.OpNode:
		return s.acceptSocket(s.Proxy.Node, request, files)
	case keeperlink.OpAuthProxy:
		return s.acceptSocket(s.Proxy.AuthProxy, request, files)
	case keeperlink.OpReload:
		return s.Reload()
	case keeperlink.OpSleep:
		return s.Supervisor.Sleep(ctx, true)
	case keeperlink.OpYield:
		return s.Supervisor.Yield(ctx)
	case keeperlink.OpWake:
		s.Supervisor.Wake()
	case keeperlink.OpShutdown:
		s.Proxy.BeginDrain()
	default:
		return fmt.Errorf("this keeper does not know the operation %q", request.Op)
	}
	return nil
}

// acceptSocket gives the socket that came with a request to one of the proxy's entrypoints.
func (s *Server) acceptSocket(entrypoint *proxy.Entrypoint, request keeperlink.Request, files fdpass.Files) error {
	conn, err := files.Conn()
	if err != nil {
		return err
	}
	conn = s.Conns.Track(connlistener.WithRemoteAddr(conn, request.Client))
	entrypoint.Accept(connlistener.Replay(conn, request.Consumed))
	return nil
}

// reply sends the result of an operation. It truncates the error, because an error that quotes the request may not fit
// into a message.
func reply(conn fdpass.Conn, err error) {
	var message keeperlink.Reply
	if err != nil {
		message.Error = fmt.Sprintf("%.2000s", err)
	}
	_ = conn.Send(message) // the caller may have gone
}

// untilHangup returns a context that is canceled when either side closes conn. The caller sends nothing after its
// request, so a read returns only then.
func untilHangup(ctx context.Context, conn fdpass.Conn) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = conn.Read(make([]byte, 1))
	}()
	return ctx
}
