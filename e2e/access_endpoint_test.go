//go:build e2e

package e2e

import (
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// withoutServerName returns a login as a client sees it that ignores tls-server-name.
func withoutServerName(t *testing.T, login stack.Login) stack.Login {
	t.Helper()
	return login.WithConfig(t, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		server.TLSServerName = ""
	})
}

func TestEveryClient(t *testing.T) {
	parallel(t, 60*time.Second)
	in := stack.Start(t)
	w := in.Demo()
	c := w.CreateMinimal(t, "dev")
	plain := withoutServerName(t, c.Login)

	t.Run("each cluster has its own URL, and takes only its own logins there", func(t *testing.T) {
		other := w.CreateMinimal(t, "other", "--power=Off")
		assert.NotEqual(t, c.Status.Endpoint, other.Status.Endpoint)
		requireUnauthorized(t, withoutServerName(t, withCertificateOf(t, c, other)))
		requireUnauthorized(t, plain.WithToken(t, ""))
		requireUnauthorized(t, plain.WithToken(t, "not-a-token"))
		requireAuthenticated(t, withoutServerName(t, serviceAccountLogin(t, c, "default")))

		mixed := c.Config(t)
		mixed.Host = other.Status.Endpoint
		stack.Contains(t, assertStatus(t, http.StatusBadRequest, mixed, "/version"), "different clusters")
	})
	t.Run("no header names a user", func(t *testing.T) {
		caller := base64.StdEncoding.EncodeToString([]byte(`{"user":"mallory","groups":["system:masters"]}`))
		forged := http.Header{"Slipway-Caller": {caller}, "X-Remote-User": {"mallory"}}
		code, body := whoAmI(t, plain.WithToken(t, ""), forged)
		assert.Equal(t, http.StatusUnauthorized, code, body)
	})
	t.Run("a revocation ends a watch", func(t *testing.T) {
		reader := withoutServerName(t, newCredential(t, w, "reader", "dev", "role: view"))
		watch := watchNamespaces(t, reader)
		w.Kubectl("delete", "credential", "reader").Run(t)
		requireEndsWithin(t, watch, 5*time.Second)
		requireUnauthorized(t, reader)
	})
	t.Run("a kubeconfig from the first release works", func(t *testing.T) {
		requireAuthenticated(t, c.WithConfig(t, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
			server.Server = strings.TrimSuffix(server.Server, v1alpha1.EndpointPath(c.ID()))
		}))
	})
	t.Run("a certificate from the CSR API logs in until revoked", func(t *testing.T) { testSignedLogin(t, w, c) })
	t.Run("the discovery document leads to the keys", func(t *testing.T) {
		token := newToken(t, c.Login, "default")
		for _, login := range []stack.Login{c.Login, plain, c.WithToken(t, token), w.Virtual(t, c)} {
			verifyToken(t, login.Config(t), token)
		}
		assertStatus(t, http.StatusUnauthorized, plain.WithToken(t, "").Config(t), v1alpha1.IssuerDiscoveryPath)
	})
	t.Run("a published issuer needs no login, and wakes nothing", func(t *testing.T) { testPublishedIssuer(t, w, c) })
	t.Run("real clients work while kcp is down", func(t *testing.T) {
		resume := stack.Freeze(t, in.PID(t, "kcp", ""))
		defer resume()
		for name, login := range map[string]stack.Login{"named": c.Login, "unnamed": plain} {
			useKubectl(t, login)
			useHelm(t, login, name)
		}
		python := stack.Command{Path: "/usr/bin/python3", Args: []string{"testdata/client.py", "python"}, Env: c.Env()}
		assert.Equal(t, "ADDED python python\n", python.Run(t))
		useCurl(t, c)
	})
}

func useKubectl(t *testing.T, login stack.Login) {
	t.Helper()
	stack.Contains(t, login.Kubectl("get", "--raw", "/api/v1/namespaces/default").Run(t), `"name":"default"`)
	stack.Contains(t, login.Kubectl("explain", "configmap").Run(t), "binaryData")

	proxy := login.Kubectl("proxy", "--port=0").Cmd(t.Context())
	out, err := proxy.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, proxy.Start())
	t.Cleanup(func() { _ = proxy.Wait() })
	address := strings.TrimSpace(strings.TrimPrefix(readLine(t, out), "Starting to serve on "))
	assertStatus(t, http.StatusOK, &rest.Config{Host: "http://" + address}, "/api/v1/namespaces/default")
}

func useCurl(t *testing.T, c stack.Cluster) {
	t.Helper()
	config := c.Config(t)
	curl := stack.Command{Path: "curl", Args: []string{
		"--silent", "--show-error", "--fail", "--noproxy", "*",
		"--cacert", stack.File(t, "ca.pem", string(config.CAData)),
		"--cert", stack.File(t, "client.pem", string(config.CertData)+string(config.KeyData)),
		config.Host + "/api/v1/namespaces/default",
	}}
	stack.Contains(t, curl.Run(t), `"name": "default"`)
}

// signedLogin returns a login whose certificate the cluster has signed through its CSR API.
func signedLogin(t *testing.T, admin stack.Login, user, group string) stack.Login {
	t.Helper()
	keyPEM, err := keyutil.MakeEllipticPrivateKeyPEM()
	require.NoError(t, err)
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	require.NoError(t, err)
	request, err := certutil.MakeCSR(key, &pkix.Name{CommonName: user, Organization: []string{group}}, nil, nil)
	require.NoError(t, err)

	admin.Apply(t, fmt.Sprintf(`{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest,
  metadata: {name: %s}, spec: {signerName: kubernetes.io/kube-apiserver-client, usages: [client auth], request: %s}}`,
		user, base64.StdEncoding.EncodeToString(request)))
	admin.Kubectl("certificate", "approve", user).Run(t)
	admin.Wait(t, "jsonpath={.status.certificate}", "csr", user)
	certificate, err := base64.StdEncoding.DecodeString(jsonPath(t, admin, "{.status.certificate}", "csr", user))
	require.NoError(t, err)
	return admin.WithConfig(t, func(_ *clientcmdapi.Cluster, auth *clientcmdapi.AuthInfo) {
		*auth = clientcmdapi.AuthInfo{ClientCertificateData: certificate, ClientKeyData: keyPEM}
	})
}

// signedLoginAfterRevocation returns a certificate that works. A certificate's time is in whole seconds, so one from
// the second of a revocation counts as earlier.
func signedLoginAfterRevocation(t *testing.T, admin stack.Login) (login stack.Login) {
	t.Helper()
	attempt := 0
	stack.Eventually(t, "a later certificate to work", func() error {
		attempt++
		login = signedLogin(t, admin, fmt.Sprint("later-", attempt), v1alpha1.RoleAdmin.Group())
		return login.GetJSON(t, "/api", nil)
	})
	return login
}

func testSignedLogin(t *testing.T, w stack.Workspace, c stack.Cluster) {
	jane := signedLogin(t, c.Login, "jane", v1alpha1.RoleView.Group())
	for _, login := range []stack.Login{jane, withoutServerName(t, jane)} {
		_, user := whoAmI(t, login, nil)
		stack.Contains(t, user, `"jane"`, `"slipway:view"`)
	}
	jane.Kubectl("get", "secrets").Fails(t, `User "jane" cannot list`)

	watch := watchNamespaces(t, jane)
	w.Patch(t, c.Name, `{"certificatesRevokedAt":"once"}`)
	requireEndsWithin(t, watch, 10*time.Second)
	requireUnauthorized(t, jane)
	requireAuthenticated(t, c.Login)
	signedLoginAfterRevocation(t, c.Login)
}

// verifyToken checks a service account's token as an outside verifier does, and returns its issuer.
func verifyToken(t *testing.T, config *rest.Config, token string) string {
	t.Helper()
	var discovery struct {
		Issuer  string `json:"issuer"`
		KeysURL string `json:"jwks_uri"`
	}
	document := assertStatus(t, http.StatusOK, config, v1alpha1.IssuerDiscoveryPath)
	require.NoError(t, json.Unmarshal([]byte(document), &discovery))
	require.Equal(t, config.Host+v1alpha1.IssuerKeysPath, discovery.KeysURL)

	var keys jose.JSONWebKeySet
	require.NoError(t, json.Unmarshal([]byte(assertStatus(t, http.StatusOK, config, v1alpha1.IssuerKeysPath)), &keys))
	parsed, err := jwt.ParseSigned(strings.TrimSpace(token), []jose.SignatureAlgorithm{jose.RS256})
	require.NoError(t, err)
	var claims jwt.Claims
	require.NoError(t, parsed.Claims(keys, &claims))
	require.Equal(t, discovery.Issuer, claims.Issuer)
	return claims.Issuer
}

func testPublishedIssuer(t *testing.T, w stack.Workspace, c stack.Cluster) {
	earlier := serviceAccountLogin(t, c, "default")
	w.Patch(t, c.Name, `{"apiServer":{"publishIssuer":true}}`)
	w.WaitForUpToDate(t, c.Name, v1alpha1.ReasonCurrent)
	requireAuthenticated(t, earlier)
	token := newToken(t, c.Login, "default")

	sleepCluster(t, w, w.Instance, c)
	boots := bootCount(t, w.Instance, c.ID())
	w.Patch(t, c.Name, `{"adminAccess":["203.0.113.0/24"]}`)
	w.WaitForReady(t, c.Name, v1alpha1.ReasonAsleep)

	status := w.Get(t, c.Name).Status
	verifier := &rest.Config{Host: status.ServiceAccountIssuer}
	verifier.CAData = []byte(status.URLCertificateAuthority)
	assert.Equal(t, status.ServiceAccountIssuer, verifyToken(t, verifier, token))
	assertStatus(t, http.StatusForbidden, verifier, "/version")
	assert.Equal(t, boots, bootCount(t, w.Instance, c.ID()))

	w.Patch(t, c.Name, `{"adminAccess":null}`)
	w.WaitForReady(t, c.Name, v1alpha1.ReasonAsleep)
}
