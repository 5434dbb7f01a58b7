package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"slipway.dev/slipway/pkg/internal/fdpass"
	"slipway.dev/slipway/pkg/internal/keeperlink"
)

// serveControl answers the keeper's socket until ctx ends.
func (k *keeper) serveControl(ctx context.Context, l *net.UnixListener) error {
	defer context.AfterFunc(ctx, func() { l.Close() })()
	for {
		conn, err := l.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			slog.Error("accept on the keeper's socket", "error", err)
			time.Sleep(100 * time.Millisecond) // out of descriptors, until some client leaves
			continue
		}
		go k.answer(ctx, fdpass.Conn{UnixConn: conn})
	}
}

func (k *keeper) answer(ctx context.Context, conn fdpass.Conn) {
	defer conn.Close()
	var request keeperlink.Request
	files, err := conn.Receive(&request)
	if err != nil {
		_ = conn.Send(keeperlink.Reply{Error: err.Error()}) // the caller may have gone
		return
	}
	defer files.Close()
	switch {
	case request.Protocol != keeperlink.Protocol:
		err = fmt.Errorf("this keeper speaks protocol %d, not %d", keeperlink.Protocol, request.Protocol)
	case request.Op == keeperlink.OpWatch:
		k.streamStatus(ctx, conn)
		return
	case request.Op == keeperlink.OpReload:
		err = k.reload()
	case request.Op == keeperlink.OpDirect:
		var client net.Conn
		if client, err = files.Conn(); err == nil {
			k.takeDirect(client, request.Consumed)
		}
	case request.Op == keeperlink.OpVouched:
		var front net.Conn
		if front, err = files.Conn(); err == nil {
			k.vouched.Deliver(front)
		}
	default:
		err = fmt.Errorf("this keeper does not know the operation %q", request.Op)
	}
	var reply keeperlink.Reply
	if err != nil {
		reply.Error = err.Error()
	}
	_ = conn.Send(reply) // the caller may have gone
}

func (k *keeper) streamStatus(ctx context.Context, conn fdpass.Conn) {
	ctx, gone := context.WithCancel(ctx)
	defer gone()
	go func() {
		_, _ = conn.Read(make([]byte, 1)) // the caller sends nothing more, so this waits for it to leave
		gone()
	}()
	for {
		status, replaced := k.status.Get()
		var bridged <-chan struct{}
		status.Secrets, bridged = k.bridge.Status.Get()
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
