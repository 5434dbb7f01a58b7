// Package egress is a sandbox's only way out: an HTTP CONNECT proxy that reaches the public internet,
// and the ranges that the operator opens.
package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/net/netutil"

	"slipway.dev/slipway/pkg/internal/relay"
)

const (
	maxTunnels  = 256
	dialTimeout = 10 * time.Second
)

var errClosed = errors.New("the address is closed")

// Proxy serves CONNECT requests.
type Proxy struct {
	// Allow returns the ranges that the operator opens. It is asked for each connection.
	Allow func() []netip.Prefix
}

// Serve returns when l is closed. Tunnels end with their clients.
func (p Proxy) Serve(l net.Listener) {
	server := &http.Server{Handler: p, ReadHeaderTimeout: dialTimeout, ErrorLog: relay.Quiet}
	_ = server.Serve(netutil.LimitListener(l, maxTunnels))
	server.Close()
}

func (p Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	// The apiserver shows a tenant the status line, and nothing of a body.
	answer := func(status string) { fmt.Fprintf(client, "HTTP/1.1 %s\r\n\r\n", status) }
	if r.Method != http.MethodConnect {
		answer("405 Only CONNECT is served")
		return
	}
	target, err := p.dial(context.WithoutCancel(r.Context()), r.URL.Host)
	if _, unknown := errors.AsType[*net.DNSError](err); unknown {
		answer("502 The name cannot be resolved")
		return
	} else if errors.Is(err, errClosed) {
		answer("403 Slipway's egress policy refuses this address: ask the operator for --egress-allow")
		return
	} else if err != nil {
		answer("502 The address does not answer")
		return
	}
	defer target.Close()
	answer("200 OK")
	go func() {
		_, _ = io.Copy(client, target)
		client.Close()
	}()
	_, _ = io.Copy(target, buffered)
}

// dial judges each address at the moment of connecting, so no second lookup can give another.
func (p Proxy) dial(ctx context.Context, address string) (net.Conn, error) {
	own, err := ownAddresses()
	if err != nil {
		return nil, err
	}
	policy := Policy{Allow: p.Allow(), Own: own}
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		if to, err := netip.ParseAddrPort(resolved); err != nil || !policy.Permits(to.Addr()) {
			return errClosed
		}
		return nil
	}}
	return dialer.DialContext(ctx, "tcp", address)
}

func ownAddresses() ([]netip.Addr, error) {
	all, err := net.InterfaceAddrs()
	var own []netip.Addr
	for _, addr := range all {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	return own, err
}
