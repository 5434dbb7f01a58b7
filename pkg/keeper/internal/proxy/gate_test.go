package proxy

import (
	"net"
	"net/http"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/conntrack"
)

func TestAdmission(t *testing.T) {
	adminRanges := state.Cluster{AdminAccess: otherRanges}
	nodeRanges := state.Cluster{Nodes: state.Nodes{Access: otherRanges}}
	direct := func(p *Proxy) *Entrypoint { return p.Direct }
	authProxy := func(p *Proxy) *Entrypoint { return p.AuthProxy }
	node := func(p *Proxy) *Entrypoint { return p.Node }

	for _, tc := range []struct {
		name       string
		entrypoint func(*Proxy) *Entrypoint
		caller     keeperlink.Caller
		method     string
		cluster    state.Cluster
		draining   bool
		wantCode   int
		wantClose  bool
	}{
		{"direct, outside adminAccess", direct, user, "GET", adminRanges, false, 403, true},
		{"direct, outside nodeAccess", direct, user, "GET", nodeRanges, false, 200, false},
		{"direct, CONNECT", direct, user, "CONNECT", state.Cluster{}, false, 405, false},
		{"direct, draining", direct, user, "GET", state.Cluster{}, true, 200, true},
		{"front, outside adminAccess", authProxy, user, "GET", adminRanges, false, 403, true},
		{"front, CONNECT", authProxy, user, "CONNECT", state.Cluster{}, false, 405, false},
		{"front, draining", authProxy, user, "GET", state.Cluster{}, true, 200, true},
		{"provider, outside adminAccess", authProxy, provider, "GET", adminRanges, false, 200, false},
		{"a client that claims to be the provider", direct, provider, "GET", adminRanges, false, 403, true},
		{"node, outside nodeAccess", node, user, "GET", nodeRanges, false, 403, true},
		{"node, outside adminAccess", node, user, "GET", adminRanges, false, 200, false},
		{"node, CONNECT", node, user, "CONNECT", state.Cluster{}, false, 405, false},
		{"node, draining", node, user, "GET", state.Cluster{}, true, 200, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f := newFixture(t)
			f.proxy.Configure(&tc.cluster)
			if tc.draining {
				f.proxy.BeginDrain()
			}
			response := serve(tc.entrypoint(f.proxy), withCaller(newRequest(tc.method, "/api"), tc.caller))
			require.Equal(t, tc.wantCode, response.Code)
			require.Equal(t, tc.wantClose, response.Header().Get("Connection") == "close")
			require.Equal(t, tc.wantCode == http.StatusOK, len(f.api.requests) == 1)
			require.Zero(t, f.proxy.OpenRequests())
		})
	}
}

func TestAnOpenRequestCountsUntilItsAddressIsNoLongerAllowed(t *testing.T) {
	f := newFixture(t)
	f.proxy.Configure(&state.Cluster{Limits: state.Limits{Requests: 1}})
	waitForEnd := f.startBlocked(f.proxy.Direct, newRequest(http.MethodGet, "/"))
	require.Equal(t, 1, f.proxy.OpenRequests())
	require.Equal(t, http.StatusTooManyRequests, f.get(user, "/api").Code)
	require.Equal(t, http.StatusOK, f.get(provider, "/api").Code)

	f.proxy.Configure(&state.Cluster{AdminAccess: otherRanges})
	waitForEnd()
	require.Zero(t, f.proxy.OpenRequests())
}

func TestConnectionLimits(t *testing.T) {
	g := newGate("adminAccess", conntrack.NewTracker())
	g.configure(otherRanges, state.Limits{Connections: 3})
	connect := func(addr string) net.Conn {
		conn, _ := net.Pipe()
		return g.admitConn(connlistener.WithRemoteAddr(conn, netip.MustParseAddrPort(addr+":1")))
	}

	first := connect("10.0.0.1")
	require.NotNil(t, first)
	require.Nil(t, connect("10.0.0.1"), "the address has used its share of unauthenticated connections")
	first.(throttle.Unauthenticated).OnLogin()
	require.NotNil(t, connect("10.0.0.1"))

	require.NotNil(t, connect("10.0.0.2"))
	require.Nil(t, connect("10.0.0.3"), "the cluster is at its limit")
	require.NoError(t, first.Close())
	require.NotNil(t, connect("10.0.0.3"))

	for range maxDeniedConns {
		require.NotNil(t, connect("192.0.2.1"))
	}
	require.Nil(t, connect("192.0.2.2"))
}
