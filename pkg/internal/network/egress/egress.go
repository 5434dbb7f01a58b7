// Package egress is a sandbox's only way out: an HTTP proxy that reaches the public internet,
// and the ranges that the operator opens.
package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/net/netutil"

	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/relay"
)

const (
	maxTunnels  = 256
	dialTimeout = 10 * time.Second
)

var errClosed = errors.New("the address is closed")

// Proxy serves CONNECT requests, and passes plain HTTP on.
type Proxy struct {
	// Allow returns the ranges that the operator opens. It is asked for each connection.
	Allow func() []netip.Prefix
	// Local holds, by host:port, what takes a tunnel in place of an address outside.
	Local map[string]func(net.Conn)
}

// Serve returns when l is closed. Tunnels end with their clients.
func (p Proxy) Serve(l net.Listener) {
	server := &http.Server{Handler: p, ReadHeaderTimeout: dialTimeout, ErrorLog: relay.DiscardLog}
	_ = server.Serve(netutil.LimitListener(l, maxTunnels))
	server.Close()
}

func (p Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodConnect {
		p.pass(w, r)
		return
	}
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	// The apiserver shows a tenant the status line, and nothing of a body.
	answer := func(code int, text string) { fmt.Fprintf(client, "HTTP/1.1 %d %s\r\n\r\n", code, text) }
	if take := p.Local[r.URL.Host]; take != nil {
		answer(http.StatusOK, "OK")
		early, _ := buffered.Peek(buffered.Reader.Buffered())
		take(connlistener.Replay(client, early))
		return
	}
	defer client.Close()
	target, err := p.Dial(context.WithoutCancel(r.Context()), "tcp", r.URL.Host)
	if err != nil {
		answer(explain(err))
		return
	}
	defer target.Close()
	answer(http.StatusOK, "OK")
	go func() {
		_, _ = io.Copy(client, target)
		client.Close()
	}()
	_, _ = io.Copy(target, buffered)
}

// pass sends a request for an http:// URL on, over a connection of its own.
func (p Proxy) pass(w http.ResponseWriter, r *http.Request) {
	if r.URL.Scheme != "http" || r.URL.Host == "" {
		http.Error(w, "This is a proxy", http.StatusMethodNotAllowed)
		return
	}
	proxy := httputil.ReverseProxy{
		Rewrite:    func(out *httputil.ProxyRequest) { out.Out.URL.RawQuery = r.URL.RawQuery },
		Transport:  &http.Transport{DialContext: p.Dial, DisableKeepAlives: true, DisableCompression: true},
		BufferPool: relay.BufferPool, ErrorLog: relay.DiscardLog,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			code, text := explain(err)
			http.Error(w, text, code)
		},
	}
	proxy.ServeHTTP(w, r)
}

func explain(err error) (code int, text string) {
	if _, unknown := errors.AsType[*net.DNSError](err); unknown {
		return http.StatusBadGateway, "The name cannot be resolved"
	} else if errors.Is(err, errClosed) {
		return http.StatusForbidden, "Slipway's egress policy refuses this address: ask the operator for --egress-allow"
	}
	return http.StatusBadGateway, "The address does not answer"
}

// Dial judges each address at the moment of connecting, so no second lookup can give another.
func (p Proxy) Dial(ctx context.Context, _, address string) (net.Conn, error) {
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
