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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes/scheme"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/front/internal/kcpauth"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

type everyoneIsEditor struct{}

func (everyoneIsEditor) Review(context.Context, string, kcpauth.Target) (kcpauth.Access, error) {
	who := &user.DefaultInfo{Name: "zoë\n", Groups: []string{"system:masters"}}
	return kcpauth.Access{
		User: who, Verbs: []string{"edit", "view"}, CanReadVault: true, Expires: time.Now().Add(time.Hour),
	}, nil
}

func newHandlerFor(keeper *httptest.Server) *Handler {
	return New(Config{
		Reviewer: everyoneIsEditor{},
		Resolve:  func(name state.Name) (state.ID, error) { return state.ID(name), nil },
		Dial: func(ctx context.Context, _ state.ID) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "tcp", keeper.Listener.Addr().String())
		},
	})
}

func TestWhatTheKeeperGets(t *testing.T) {
	requests := make(chan *http.Request, 1)
	keeper := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { requests <- r }))
	defer keeper.Close()
	h := newHandlerFor(keeper)
	call := func(path string) int {
		r, w := httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil), httptest.NewRecorder()
		r.Header = http.Header{
			"Authorization":  {"Bearer one"},
			"X-Remote-User":  {"root"},
			"Slipway-Caller": {"forged"},
			"Connection":     {"Slipway-Caller"},
			"Sec-Websocket-Protocol": {"base64url.bearer.authorization.k8s.io." +
				base64.RawURLEncoding.EncodeToString([]byte("two")) + ", v5.channel.k8s.io"},
		}
		h.ServeHTTP(w, r)
		return w.Code
	}

	require.Equal(t, http.StatusOK, call(v1alpha1.ClusterURLPath("ws", "dev")+"/api/a%2Fb?x=1;y"))
	got := <-requests
	require.Equal(t, "/api/a%2Fb?x=1;y", got.RequestURI)
	caller, err := keeperlink.DecodeCaller(got.Header.Get(relay.CallerHeader))
	require.NoError(t, err)
	require.Equal(t, keeperlink.Caller{
		User:    "kcp:zoë\n",
		Groups:  []string{"slipway:edit", "slipway:edit-with-vault", "kcp:system:masters"},
		Address: netip.MustParseAddr("192.0.2.1"),
	}, caller)
	got.Header.Del(relay.CallerHeader)
	require.Equal(t, http.Header{"Sec-Websocket-Protocol": {"v5.channel.k8s.io"}}, got.Header)

	for _, path := range []string{
		"/api", v1alpha1.ClusterURLPath("root:ws", "dev"), v1alpha1.ClusterURLPath("ws", ".."),
		v1alpha1.ClusterURLPath("ws%2F..", "dev"), v1alpha1.ClusterURLPath("ws", ""),
	} {
		require.Equal(t, http.StatusNotFound, call(path), path)
	}
}

func TestNoRedirectTakesTheTokenElsewhere(t *testing.T) {
	keeper := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", r.Header.Get("To"))
		w.WriteHeader(http.StatusFound)
	}))
	defer keeper.Close()
	h := newHandlerFor(keeper)
	for to, want := range map[string]int{
		"/next": 302, "https://front.invalid/next": 302,
		"http://front.invalid/next": 502, "https://tenant.invalid": 502, "//tenant.invalid": 502,
	} {
		url := "https://front.invalid" + v1alpha1.ClusterURLPath("ws", "dev")
		r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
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

func TestOnlyALostRightRevokesARequest(t *testing.T) {
	access := func(role string, canReadVault bool, groups ...string) kcpauth.Access {
		return kcpauth.Access{
			User: &user.DefaultInfo{Groups: groups}, Verbs: []string{role}, CanReadVault: canReadVault,
		}
	}
	for name, c := range map[string]struct {
		admitted, latest kcpauth.Access
		revoked          bool
	}{
		"no change":         {access("edit", true, "a"), access("edit", true, "a"), false},
		"gained rights":     {access("edit", false, "a"), access("edit", true, "a", "b"), false},
		"lost a group":      {access("edit", true, "a", "b"), access("edit", true, "a"), true},
		"lost the vault":    {access("edit", true), access("edit", false), true},
		"has another role":  {access("edit", false), access("view", false), true},
		"the token expired": {access("edit", false), kcpauth.Access{}, true},
	} {
		require.Equal(t, c.revoked, (&login{access: c.admitted}).isRevoked(c.latest), name)
	}
}

func TestAnErrorIsAStatusInTheClientsEncoding(t *testing.T) {
	for _, accept := range []string{"application/json", "application/vnd.kubernetes.protobuf"} {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, v1alpha1.ClusterURLPath("ws", "dev"), nil)
		r.Header.Set("Accept", accept)
		w := httptest.NewRecorder()
		New(Config{}).ServeHTTP(w, r)
		require.Equal(t, accept, w.Header().Get("Content-Type"))

		var status metav1.Status
		_, kind, err := scheme.Codecs.UniversalDeserializer().Decode(w.Body.Bytes(), nil, &status)
		require.NoError(t, err)
		require.Equal(t, metav1.Unversioned.WithKind("Status"), *kind)
		require.Equal(t, metav1.StatusReasonUnauthorized, status.Reason)
	}
}
