package keeper

import (
	"context"
	"fmt"
	"net"

	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
)

// serveControl answers the keeper's socket until ctx ends.
func (k *keeper) serveControl(ctx context.Context, l *net.UnixListener) {
	for conn := range fdpass.Accepted(ctx, l) {
		go k.answer(ctx, conn)
	}
}

func (k *keeper) answer(ctx context.Context, conn fdpass.Conn) {
	defer conn.Close()
	if k.isForSuccessor(ctx, conn) {
		return
	}
	leave := k.visitors.enter()
	if leave == nil {
		return // unread, so the caller asks the next keeper
	}
	defer leave()
	var request keeperlink.Request
	files, err := conn.Receive(&request)
	if err != nil {
		_ = conn.Send(replyOf(err)) // the caller may have gone
		return
	}
	defer files.Close()
	switch {
	case request.Protocol != keeperlink.Protocol:
		err = fmt.Errorf("this keeper speaks protocol %d, not %d", keeperlink.Protocol, request.Protocol)
	case request.Op == keeperlink.OpWatch:
		leave()
		k.streamStatus(ctx, conn)
		return
	case request.Op == keeperlink.OpReload:
		err = k.reload()
	case request.Op == keeperlink.OpDirect:
		var client net.Conn
		if client, err = files.Conn(); err == nil {
			take(&k.gate, k.direct, k.visiting(connlistener.From(client, request.Client)), request.Consumed)
		}
	case request.Op == keeperlink.OpNode:
		var node net.Conn
		if node, err = files.Conn(); err == nil {
			take(&k.nodeGate, k.nodes, k.visiting(connlistener.From(node, request.Client)), request.Consumed)
		}
	case request.Op == keeperlink.OpKeepAwake:
		k.hold(ctx, conn)
		return
	case request.Op == keeperlink.OpAuthProxy:
		var front net.Conn
		if front, err = files.Conn(); err == nil {
			k.vouched.Deliver(k.visiting(front))
		}
	case request.Op == keeperlink.OpSleep, request.Op == keeperlink.OpSleepIfIdle:
		err = k.askToSleep(ctx, request.Op == keeperlink.OpSleepIfIdle)
	case request.Op == keeperlink.OpScaled:
		_ = conn.Send(k.noteScaled(request.Revision)) // the caller may have gone
		return
	case request.Op == keeperlink.OpShutdown:
		k.beginLeaving()
	case request.Op == keeperlink.OpWake:
		if now, _ := k.route.Get(); now.wake != nil {
			k.visitors.touch()
			now.wake()
		}
	default:
		err = fmt.Errorf("this keeper does not know the operation %q", request.Op)
	}
	_ = conn.Send(replyOf(err)) // the caller may have gone
}

// replyOf cuts an error short: one that quotes the request may not fit into a message.
func replyOf(err error) keeperlink.Reply {
	if err == nil {
		return keeperlink.Reply{}
	}
	return keeperlink.Reply{Error: fmt.Sprintf("%.2000s", err)}
}

// visiting counts a client's connection. The one that it came over is still counted, so there is room.
func (k *keeper) visiting(conn net.Conn) net.Conn {
	k.visitors.touch()
	return throttle.Counted(conn, k.visitors.enter())
}

// whileThere ends when a caller that sends nothing more has left.
func whileThere(ctx context.Context, conn fdpass.Conn) (context.Context, context.CancelFunc) {
	ctx, gone := context.WithCancel(ctx)
	go func() {
		_, _ = conn.Read(make([]byte, 1))
		gone()
	}()
	return ctx, gone
}

func (k *keeper) hold(ctx context.Context, conn fdpass.Conn) {
	ctx, gone := whileThere(ctx, conn)
	defer gone()
	defer k.use.begin(keeperlink.ScalerUser)()
	_, _ = k.route.Await(ctx, func(now route) bool {
		if now.wake != nil {
			now.wake()
		}
		return false
	})
}

func (k *keeper) streamStatus(ctx context.Context, conn fdpass.Conn) {
	ctx, gone := whileThere(ctx, conn)
	defer gone()
	for {
		status, replaced := k.status.Get()
		var bridged <-chan struct{}
		status.Secrets, bridged = k.secrets.Get()
		status.IdleSince = k.idleSince()
		status.OpenRequests, status.DatabaseBytes = new(k.gate.open()+k.nodeGate.open()), k.databaseBytes.Load()
		if now, _ := k.route.Get(); now.upstream != nil {
			status.CertificatesExpire = now.certificatesExpire
		}
		if conn.Send(keeperlink.Reply{Status: status}) != nil {
			return
		}
		select {
		case <-replaced:
		case <-bridged:
		case <-ctx.Done():
			return
		}
	}
}
