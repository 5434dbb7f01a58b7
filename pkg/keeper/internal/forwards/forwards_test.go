package forwards

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/protocol/tunnel"
)

var (
	hook = tunnel.Target{Host: tunnel.Localhost, Port: 9443}
	web  = tunnel.Target{Namespace: "ns", Service: "web", Port: 80, PortName: "http"}
)

// fixture serves a Registry at a URL that has a path.
type fixture struct {
	*Registry
	config *rest.Config
}

func newFixture(t *testing.T) fixture {
	reg := NewRegistry()
	mux := http.NewServeMux()
	mux.HandleFunc("/prefix"+tunnel.Path, func(w http.ResponseWriter, r *http.Request) {
		if err := reg.Serve(w, r, "jane"); err != nil {
			apistatus.Write(w, err)
		}
	})
	server := httptest.NewUnstartedServer(mux)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	t.Cleanup(server.Close)
	config := &rest.Config{Host: server.URL + "/prefix", TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
	return fixture{reg, config}
}

// open opens a tunnel for the Offer "a", and has serve handle the local end of each connection. The channel is closed
// when the tunnel has ended.
func (f fixture) open(
	ctx context.Context, t *testing.T, serve func(net.Conn), targets ...tunnel.Target,
) <-chan struct{} {
	t.Helper()
	conn, err := tunnel.Open(ctx, f.config, tunnel.Offer{ID: "a", Targets: targets})
	require.NoError(t, err)
	server := tunnel.Server{OnReport: func(error) {}, Dial: func(context.Context, int) (net.Conn, error) {
		if serve == nil {
			return nil, net.ErrClosed
		}
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			serve(far)
		}()
		return near, nil
	}}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		server.Serve(ctx, conn)
	}()
	return ended
}

func (f fixture) dial(t *testing.T) (net.Conn, error) {
	return f.Route(hook.String())(t.Context(), "tcp", "")
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func TestBytesPassBothWays(t *testing.T) {
	f := newFixture(t)
	sent := bytes.Repeat([]byte(rand.Text()), 50_000) // many flow-control windows
	f.open(t.Context(), t, func(conn net.Conn) { _, _ = io.CopyN(conn, conn, int64(len(sent))) }, hook)

	stalled, err := f.dial(t)
	require.NoError(t, err)
	defer stalled.Close()
	go func() { _, _ = stalled.Write(sent) }() // and nobody reads the answer

	conn, err := f.dial(t)
	require.NoError(t, err)
	defer conn.Close()
	go func() { _, _ = conn.Write(sent) }()
	received, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(sent, received), "received %d of %d bytes", len(received), len(sent))
}

func TestClosingReachesTheLocalServer(t *testing.T) {
	f := newFixture(t)
	closed := make(chan struct{})
	f.open(t.Context(), t, func(conn net.Conn) {
		echo(conn)
		close(closed)
	}, hook)
	conn, err := f.dial(t)
	require.NoError(t, err)
	conn.Close()
	<-closed
}

func TestOnlyOfferedAddressesHaveARoute(t *testing.T) {
	f := newFixture(t)
	ctx, stop := context.WithCancel(t.Context())
	f.open(ctx, t, nil, hook, web)
	for address, want := range map[string]bool{
		"localhost:9443": true, "LocalHost:9443": true, "127.0.0.1:9443": true, "[::1]:9443": true,
		"localhost:9444": false, "127.0.0.2:9443": false, "ns/web:80": false, ":80": false, "localhost": false,
	} {
		assert.Equal(t, want, f.Route(address) != nil, address)
	}
	_, err := f.dial(t)
	require.ErrorContains(t, err, "nothing listens")

	stop()
	_, err = f.routes.Await(t.Context(), func(routes table) bool { return len(routes) == 0 })
	require.NoError(t, err)
}

func TestOnlyTheSameOfferReplacesATunnel(t *testing.T) {
	f := newFixture(t)
	firstEnded := f.open(t.Context(), t, nil, hook)
	_, err := tunnel.Open(t.Context(), f.config, tunnel.Offer{ID: "b", Targets: []tunnel.Target{web, hook}})
	require.ErrorContains(t, err, "localhost:9443 is already forwarded by jane")
	assert.Len(t, f.routes.Load(), 1, "a refused offer has left a route")

	f.open(t.Context(), t, echo, hook)
	<-firstEnded
	conn, err := f.dial(t)
	require.NoError(t, err)
	conn.Close()
}

func TestInvalidOffers(t *testing.T) {
	f := newFixture(t)
	for want, targets := range map[string][]tunnel.Target{
		"needs an id and a target":  nil,
		"named twice":               {hook, hook},
		"no port":                   {{Host: "a"}},
		"is not a host name":        {{Host: "ns/web", Port: 80}},
		"is not a namespace's name": {{Namespace: "..", Service: "a", Port: 1}},
		"over the limit of 32":      make([]tunnel.Target, tunnel.MaxTargets+1),
	} {
		_, err := tunnel.Open(t.Context(), f.config, tunnel.Offer{ID: "a", Targets: targets})
		assert.ErrorContains(t, err, want)
	}
}

func TestLimitOfPorts(t *testing.T) {
	f := newFixture(t)
	var targets []tunnel.Target
	for n := range tunnel.MaxTargets {
		targets = append(targets, tunnel.Target{Namespace: "ns", Service: fmt.Sprint("s", n), Port: 443})
	}
	f.open(t.Context(), t, nil, targets...)
	addresses := sets.New[netip.Addr]()
	for _, r := range f.routes.Load() {
		assert.True(t, k3s.ForwardRange.Contains(r.address), r.address)
		addresses.Insert(r.address)
	}
	assert.Len(t, addresses, tunnel.MaxTargets)

	_, err := tunnel.Open(t.Context(), f.config, tunnel.Offer{ID: "b", Targets: []tunnel.Target{hook}})
	assert.ErrorContains(t, err, "its limit is 32")
}

func TestLimitOfConnections(t *testing.T) {
	f := newFixture(t)
	f.open(t.Context(), t, echo, hook)
	var last net.Conn
	for range tunnel.MaxConnections {
		conn, err := f.dial(t)
		require.NoError(t, err)
		defer conn.Close()
		last = conn
	}
	_, err := f.dial(t)
	require.ErrorIs(t, err, errTooManyConnections)

	last.Close()
	conn, err := f.dial(t)
	require.NoError(t, err)
	conn.Close()
}

func TestParseProxyCall(t *testing.T) {
	routes := table{web.String(): {Target: web}, hook.String(): {Target: hook}}
	const services = "/api/v1/namespaces/ns/services/"
	for path, want := range map[string]string{
		services + "web:80/proxy":                    "http /",
		services + "https:web:http/proxy/a/b/":       "https /a/b/",
		services + "web/proxy":                       "",
		services + "web:81/proxy":                    "",
		services + "ftp:web:80/proxy":                "",
		services + "web:80/proxyx":                   "",
		services + "web:80":                          "",
		"/api/v1/namespaces/b/services/web:80/proxy": "",
		"/api/v1/namespaces/ns/pods/web:80/proxy":    "",
	} {
		var got string
		r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil)
		if call, ok := routes.parseProxyCall(r); ok {
			got = call.scheme + " " + call.path
		}
		assert.Equal(t, want, got, path)
	}
}
