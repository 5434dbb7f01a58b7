package front

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"

	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
)

// servePeer answers one request of another host, and never forwards it to a third host. It calls authenticated once
// the other host has shown its certificate.
func servePeer(ctx context.Context, host *host, keepers keeperlink.Client, raw net.Conn, authenticated func()) {
	defer raw.Close()
	self, err := host.config.Get()
	if err != nil || self.identity == nil {
		return
	}
	conn, request, err := self.identity.Accept(raw)
	if err != nil {
		return
	}
	defer conn.Close()
	authenticated()

	switch request.Op {
	case peer.OpFetch:
		err = peer.SendFolder(conn, host.dir.Cluster(request.ID), request.Epoch)
	case peer.OpVaultAudit:
		if err := sendAuditLog(ctx, conn, host.dir); err != nil {
			slog.Warn("send another host a part of a Vault's audit log", "error", err)
		}
	case keeperlink.OpDirect, keeperlink.OpNode, keeperlink.OpAuthProxy:
		err = proxyToKeeper(ctx, keepers, conn, request)
	default:
		err = peer.Reply(conn, errors.New("this release does not know the operation"))
	}
	if err != nil && !errors.Is(err, peer.ErrNotHere) {
		slog.Warn("answer another host", "op", request.Op, host.dir.LogAttr(request.ID), "error", err)
	}
}

// proxyToKeeper connects another host to a keeper on this host, until either disconnects.
func proxyToKeeper(ctx context.Context, keepers keeperlink.Client, conn net.Conn, request peer.Request) error {
	ctx, cancel := context.WithTimeout(ctx, peer.ReplyTimeout)
	defer cancel()
	keeper, err := keepers.Dial(ctx, request.ID, request.Op, request.Client)
	if isNotLocal(err) {
		err = peer.ErrNotHere
	}
	if err != nil {
		return peer.Reply(conn, err)
	}
	defer keeper.Close()

	if err := peer.Reply(conn, nil); err != nil {
		return err
	}
	splice(conn, keeper)
	return nil
}

// splice copies both ways until either end closes. It carries only TLS and HTTP, which need no half-close.
func splice(a, b net.Conn) {
	pipe := func(to, from net.Conn) {
		defer a.Close()
		defer b.Close()
		buffer := relay.BufferPool.Get()
		defer relay.BufferPool.Put(buffer)
		// The wrappers hide ReadFrom and WriteTo, which would bypass the buffer. An error is a disconnect.
		_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buffer)
	}
	go pipe(a, b)
	pipe(b, a)
}
