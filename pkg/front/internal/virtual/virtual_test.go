package virtual

import (
	"context"
	"encoding/base64"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/authentication/user"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/front/internal/kcpauth"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

type editors struct{}

func (editors) Review(context.Context, string, kcpauth.Target) (kcpauth.Verdict, error) {
	who := &user.DefaultInfo{Name: "zoë\n", Groups: []string{"system:masters"}}
	return kcpauth.Verdict{User: who, Verbs: []string{"edit", "view"}, CanReadVault: true, Expires: time.Now().Add(time.Hour)}, nil
}

func TestWhatTheKeeperGets(t *testing.T) {
	requests := make(chan *http.Request, 1)
	keeper := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { requests <- r }))
	defer keeper.Close()
	h := New(Config{
		Reviewer: editors{},
		Resolve:  func(name state.Name) (state.ID, error) { return state.ID(name), nil },
		Dial: func(ctx context.Context, _ state.ID) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "tcp", keeper.Listener.Addr().String())
		},
	})
	call := func(path string) int {
		r, w := httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil), httptest.NewRecorder()
		r.Header = http.Header{
			"Authorization": {"Bearer one"}, "X-Remote-User": {"root"}, "Slipway-Caller": {"forged"}, "Connection": {"Slipway-Caller"},
			"Sec-Websocket-Protocol": {"base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte("two")) + ", v5.channel.k8s.io"},
		}
		h.ServeHTTP(w, r)
		return w.Code
	}

	require.Equal(t, http.StatusOK, call(v1alpha1.ClusterURLPath("ws", "dev")+"/api/a%2Fb?x=1;y"))
	got := <-requests
	require.Equal(t, "/api/a%2Fb?x=1;y", got.RequestURI)
	caller, err := keeperlink.DecodeCaller(got.Header.Get(relay.CallerHeader))
	require.NoError(t, err)
	require.Equal(t, keeperlink.Caller{User: "kcp:zoë\n", Groups: []string{"slipway:edit", "slipway:edit-with-vault", "kcp:system:masters"}, Address: netip.MustParseAddr("192.0.2.1")}, caller)
	got.Header.Del(relay.CallerHeader)
	require.Equal(t, http.Header{"Sec-Websocket-Protocol": {"v5.channel.k8s.io"}}, got.Header)

	for _, path := range []string{"/api", v1alpha1.ClusterURLPath("root:ws", "dev"), v1alpha1.ClusterURLPath("ws", ".."), v1alpha1.ClusterURLPath("ws%2F..", "dev"), v1alpha1.ClusterURLPath("ws", "")} {
		require.Equal(t, http.StatusNotFound, call(path), path)
	}
}

func TestNoRedirectTakesTheTokenElsewhere(t *testing.T) {
	keeper := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", r.Header.Get("To"))
		w.WriteHeader(http.StatusFound)
	}))
	defer keeper.Close()
	h := New(Config{
		Reviewer: editors{},
		Resolve:  func(name state.Name) (state.ID, error) { return state.ID(name), nil },
		Dial: func(ctx context.Context, _ state.ID) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "tcp", keeper.Listener.Addr().String())
		},
	})
	for to, want := range map[string]int{
		"/next": 302, "https://front.invalid/next": 302,
		"http://front.invalid/next": 502, "https://tenant.invalid": 502, "//tenant.invalid": 502,
	} {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "https://front.invalid"+v1alpha1.ClusterURLPath("ws", "dev"), nil)
		r.Header = http.Header{"Authorization": {"Bearer one"}, "To": {to}}
		w := httptest.NewRecorder()
		h.ServeHTTP(w, r)
		require.Equal(t, want, w.Code, to)
	}
}

func TestAForwardedAddressCountsOnlyFromANamedProxy(t *testing.T) {
	proxies := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}
	for _, c := range []struct {
		peer      string
		forwarded []string
		trusted   []netip.Prefix
		want      string
	}{
		{"10.0.0.1", []string{"192.0.2.7"}, nil, "10.0.0.1"},
		{"192.0.2.1", []string{"192.0.2.7"}, proxies, "192.0.2.1"},
		{"10.0.0.1", nil, proxies, "10.0.0.1"},
		{"10.0.0.1", []string{"192.0.2.66, 192.0.2.7"}, proxies, "192.0.2.7"},
		{"10.0.0.1", []string{"192.0.2.66", "192.0.2.7:443, 10.0.0.2"}, proxies, "192.0.2.7"},
		{"10.0.0.1", []string{"10.0.0.3, rubbish"}, proxies, "invalid IP"},
	} {
		r := &http.Request{RemoteAddr: c.peer + ":1", Header: http.Header{"X-Forwarded-For": c.forwarded}}
		require.Equal(t, c.want, clientAddress(r, c.trusted).String(), c)
	}
}
