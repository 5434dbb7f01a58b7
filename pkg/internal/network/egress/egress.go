// Package egress is the HTTP proxy through which a sandbox makes all its outbound connections. It reaches the public
// internet, and the ranges that the operator allows.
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

var errDenied = errors.New("the egress policy denies the address: ask the operator for --egress-allow")

// A DialFunc is like net.Dialer.DialContext.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// Proxy tunnels CONNECT requests, and forwards plain HTTP requests.
type Proxy struct {
	// Allow returns the ranges that the operator allows. It is called for each connection.
	Allow func() []netip.Prefix
	// Local maps a host:port to a function that serves the tunnel in this process. Such an address is never dialed.
	Local map[string]func(net.Conn)
	// Route is optional. It returns the dialer for a tunnel that does not use the host's network, and otherwise nil.
	Route func(address string) DialFunc
}

// Serve returns when l is closed. An open tunnel lasts until its client closes it.
func (p Proxy) Serve(l net.Listener) {
	server := &http.Server{Handler: p, ReadHeaderTimeout: dialTimeout, ErrorLog: relay.DiscardLog}
	_ = server.Serve(netutil.LimitListener(l, maxTunnels))
	server.Close()
}

func (p Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodConnect {
		p.forward(w, r)
		return
	}
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	// The explanation goes in the status line, because the apiserver shows a tenant nothing of the body.
	writeStatus := func(code int, text string) { fmt.Fprintf(client, "HTTP/1.1 %d %s\r\n\r\n", code, text) }

	if handle := p.Local[r.URL.Host]; handle != nil {
		writeStatus(http.StatusOK, "OK")
		alreadyRead, _ := buffered.Peek(buffered.Reader.Buffered())
		handle(connlistener.Replay(client, alreadyRead))
		return
	}

	defer client.Close()
	target, err := p.dialerFor(r.URL.Host)(context.WithoutCancel(r.Context()), "tcp", r.URL.Host)
	if err != nil {
		writeStatus(statusFor(err))
		return
	}
	defer target.Close()
	writeStatus(http.StatusOK, "OK")
	go func() {
		_, _ = io.Copy(client, target)
		client.Close()
	}()
	_, _ = io.Copy(target, buffered)
}

func (p Proxy) dialerFor(address string) DialFunc {
	if p.Route != nil {
		if dial := p.Route(address); dial != nil {
			return dial
		}
	}
	return p.Dial
}

// forward proxies a request for an http:// URL. It reuses no connection, so the policy is checked for each request.
func (p Proxy) forward(w http.ResponseWriter, r *http.Request) {
	if r.URL.Scheme != "http" || r.URL.Host == "" {
		http.Error(w, "This is a proxy", http.StatusMethodNotAllowed)
		return
	}
	proxy := httputil.ReverseProxy{
		Rewrite:    func(out *httputil.ProxyRequest) { out.Out.URL.RawQuery = r.URL.RawQuery },
		Transport:  &http.Transport{DialContext: p.Dial, DisableKeepAlives: true, DisableCompression: true},
		BufferPool: relay.BufferPool,
		ErrorLog:   relay.DiscardLog,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			code, text := statusFor(err)
			http.Error(w, text, code)
		},
	}
	proxy.ServeHTTP(w, r)
}

// statusFor returns the response for an error of Dial.
func statusFor(err error) (code int, text string) {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return http.StatusBadGateway, "The name cannot be resolved"
	}
	if errors.Is(err, errDenied) {
		return http.StatusForbidden, "Slipway's egress policy refuses this address: ask the operator for --egress-allow"
	}
	return http.StatusBadGateway, "The address does not answer"
}

// Dial connects to an address that the policy permits. It checks each resolved address as it connects, so that DNS
// rebinding cannot bypass the check.
func (p Proxy) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	own, err := hostAddresses()
	if err != nil {
		return nil, err
	}
	policy := Policy{Allow: p.Allow(), Own: own}
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		if to, err := netip.ParseAddrPort(resolved); err != nil || !policy.Permits(to.Addr()) {
			return errDenied
		}
		return nil
	}}
	return dialer.DialContext(ctx, "tcp", address)
}

func hostAddresses() ([]netip.Addr, error) {
	all, err := net.InterfaceAddrs()
	var own []netip.Addr
	for _, addr := range all {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	return own, err
}
