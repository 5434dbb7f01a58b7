package proxy

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestOnlyTheKeeperSetsIdentityHeaders(t *testing.T) {
	f := newFixture(t)
	forged := func(target string) *http.Request {
		r := newRequest(http.MethodGet, target)
		r.Header = http.Header{
			"X-Remote-User": {"root"}, "X-Remote-Group": {"system:masters"}, "X-Remote-Uid": {"0"},
			"X-Remote-Extra-A": {"b"}, "X-Forwarded-For": {"10.0.0.1"}, "X-Real-Ip": {"10.0.0.1"},
			"Connection": {"X-Remote-User"}, "Authorization": {"Bearer t"},
		}
		return withCaller(r, admin)
	}

	require.Equal(t, http.StatusOK, serve(f.proxy.Direct, withCertificate(forged("/a%2Fb?x=1;y=2"), "good")).Code)
	got := <-f.api.requests
	require.Equal(t, "/a%2Fb?x=1;y=2", got.RequestURI)
	require.Equal(t, http.Header{
		"X-Remote-User": {"user-good"}, "X-Remote-Group": {"a", "b"}, "X-Forwarded-For": {"192.0.2.1"},
	}, got.Header)
	require.NotEmpty(t, got.TLS.PeerCertificates)

	require.Equal(t, http.StatusOK, serve(f.proxy.Direct, forged("/")).Code)
	got = <-f.api.requests
	require.Equal(t, http.Header{"Authorization": {"Bearer t"}, "X-Forwarded-For": {"192.0.2.1"}}, got.Header)
	require.Empty(t, got.TLS.PeerCertificates)

	for _, serial := range []string{"old", "unknown"} {
		require.Equal(t, http.StatusUnauthorized, serve(f.proxy.Direct, withCertificate(forged("/"), serial)).Code)
	}
	require.Empty(t, f.api.requests)
}

func TestTheFrontHasToNameACaller(t *testing.T) {
	f := newFixture(t)
	for _, header := range []string{"", "not base64", keeperlink.Caller{IsProvider: true}.Encode()} {
		r := newRequest(http.MethodGet, "/")
		r.Header.Set(relay.CallerHeader, header)
		require.Equal(t, http.StatusInternalServerError, serve(f.proxy.AuthProxy, r).Code, header)
	}
	require.Empty(t, f.api.requests)
}

func TestRevocationCancelsAnOpenRequest(t *testing.T) {
	f := newFixture(t)
	request := func() *http.Request { return withCertificate(newRequest(http.MethodGet, "/"), "good") }
	waitForEnd := f.startBlocked(f.proxy.Direct, request())

	good := f.proxy.auth.credentials.find(newCertificate("good"))
	f.proxy.Configure(&state.Cluster{CredentialCertificates: []state.Credential{good.Credential}})
	require.NoError(t, good.untilRevoked.Err())

	f.proxy.Configure(&state.Cluster{})
	waitForEnd()
	require.Equal(t, http.StatusUnauthorized, serve(f.proxy.Direct, request()).Code)
}
