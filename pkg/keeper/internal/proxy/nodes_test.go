package proxy

import (
	"crypto/x509"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/images"
)

// addJoinToken gives the cluster a JoinToken.
func (f *fixture) addJoinToken(lifetime time.Duration) join.Token {
	token := join.NewToken()
	listed := state.JoinToken{SHA256: token.SHA256(), Expires: time.Now().Add(lifetime)}
	f.cluster.Nodes.Tokens = append(f.cluster.Nodes.Tokens, listed)
	return token
}

func withToken(r *http.Request, token join.Token) *http.Request {
	r.Header.Set("Authorization", "Bearer "+string(token))
	return r
}

func TestWhoReachesTheSupervisor(t *testing.T) {
	f := newFixture(t)
	f.cluster.ServerNames = []string{"api.example"}
	keys, err := testKeys()
	require.NoError(t, err)
	valid := f.addJoinToken(time.Hour)
	expired := f.addJoinToken(0)
	ofMachine := join.NewToken()
	require.NoError(t, f.proxy.cfg.Host.Machines().Save(&state.Machine{
		Name:    "own",
		Cluster: f.cluster.ID,
		Token:   state.JoinToken{SHA256: ofMachine.SHA256(), Expires: time.Now().Add(time.Hour)},
	}))

	for _, tc := range []struct {
		name     string
		token    join.Token
		signer   *pki.Pair
		nodeName string
		// wantUser is empty if the request must not arrive.
		wantUser string
	}{
		{"a JoinToken", valid, nil, "any", valid.User()},
		{"a machine's token", ofMachine, nil, "own", ofMachine.User()},
		{"a node's certificate", expired, &keys.ClientCA, "n", "system:node:n"},
		{"another machine's token", ofMachine, nil, "other", ""},
		{"an expired token", expired, nil, "any", ""},
		{"the cluster's server name", valid, nil, "API.example", ""},
		{"a wildcard name", valid, nil, "*.example", ""},
		{"the apiserver's name", valid, nil, "kubernetes.default.svc", ""},
		{"k3s's own token", join.Token(keys.Token), nil, "any", ""},
		{"a certificate of the access CA", "", &keys.AccessCA, "n", ""},
		{"a certificate of the request header CA", "", &keys.RequestHeaderCA, "n", ""},
	} {
		r := withToken(newRequest(http.MethodPost, "/v1-k3s/serving-kubelet.crt"), tc.token)
		r.Header[k3s.NodeNameHeader] = []string{tc.nodeName}
		r.Header[k3s.UserHeader] = []string{"root"}
		if tc.signer != nil {
			cert, err := tc.signer.IssueTLS(pki.Leaf{Name: "system:node:n"})
			require.NoError(t, err)
			r.TLS.PeerCertificates = []*x509.Certificate{cert.Leaf}
		}

		serve(f.proxy.Node, r)
		if tc.wantUser == "" {
			require.Empty(t, f.api.requests, tc.name)
			continue
		}
		require.Len(t, f.api.requests, 1, tc.name)
		got := <-f.api.requests
		require.Empty(t, got.Header.Get("Authorization"), tc.name)
		require.Equal(t, tc.wantUser, got.Header.Get(k3s.UserHeader), tc.name)
		require.True(t, f.api.dialedSupervisor.Load())
	}
}

func TestNodePaths(t *testing.T) {
	f := newFixture(t)
	f.cluster.Nodes.Endpoint = netip.MustParseAddrPort("192.0.2.9:6443")
	f.cluster.APIServer.OIDC = &v1alpha1.OIDC{}
	f.proxy.Configure(&state.Cluster{AdminAccess: otherRanges})
	valid := f.addJoinToken(time.Hour)

	for _, tc := range []struct {
		name, path    string
		token         join.Token
		nodeAddresses string
		wantCode      int
		wantBody      string
	}{
		{"the server CA", k3s.CACertsPath, "", "", 200, "BEGIN CERTIFICATE"},
		{"the apiservers", k3s.APIServersPath, valid, "192.0.2.1", 200, `["192.0.2.9:6443"]`},
		{"the apiservers, without a token", k3s.APIServersPath, "", "", 401, "join token"},
		{"the cluster's address as a node's", k3s.ConfigPath, valid, "192.0.2.1,::ffff:192.0.2.9", 400, "address"},
		{"another of k3s's paths", k3s.SupervisorPrefix + "token", valid, "", 403, "join a node"},
		{"images, with only a join token", images.Prefix, valid, "", 401, "join token"},
		{"an ID token from outside adminAccess", "/api", "an.id.token", "", 403, "spec.adminAccess"},
	} {
		r := withToken(newRequest(http.MethodGet, tc.path), tc.token)
		r.Header.Set(k3s.NodeAddressHeader, tc.nodeAddresses)
		response := serve(f.proxy.Node, r)
		require.Equal(t, tc.wantCode, response.Code, tc.name)
		require.Contains(t, response.Body.String(), tc.wantBody, tc.name)
		require.Empty(t, f.api.requests, tc.name)
	}
}

func TestAnAgentsTunnelEndsWhenItsSlotIsRetired(t *testing.T) {
	f := newFixture(t)
	tunnel := withToken(newRequest(http.MethodGet, k3s.TunnelPath), f.addJoinToken(time.Hour))
	waitForEnd := f.startBlocked(f.proxy.Node, tunnel)
	<-f.upstream.Retire()
	waitForEnd()
	require.Zero(t, f.proxy.OpenRequests())
}
