//go:build e2e

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"

	"slipway.dev/slipway/e2e/internal/stack"
)

const configMapsPath = "/api/v1/namespaces/default/configmaps"

// send makes one request with client-go's transport, and without its retries. The body is closed when the test ends.
func send(t *testing.T, config *rest.Config, method, path, body string, header http.Header) *http.Response {
	t.Helper()
	client, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	req, err := http.NewRequestWithContext(t.Context(), method, config.Host+path, strings.NewReader(body))
	require.NoError(t, err)
	if header != nil {
		req.Header = header.Clone()
	}
	req.Header.Set("Content-Type", "application/json")

	resp, err := client.Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return resp
}

// request is send for a response that ends. It returns the status code and the body.
func request(t *testing.T, config *rest.Config, method, path, body string, header http.Header) (int, string) {
	t.Helper()
	resp := send(t, config, method, path, body, header)
	content, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, string(content)
}

// get is request for a plain GET.
func get(t *testing.T, config *rest.Config, path string) (int, string) {
	t.Helper()
	return request(t, config, http.MethodGet, path, "", nil)
}

// assertStatus checks the status code of a GET, and returns the body.
func assertStatus(t *testing.T, want int, config *rest.Config, path string) string {
	t.Helper()
	code, body := get(t, config, path)
	assert.Equal(t, want, code, "GET %s%s: %.300s", config.Host, path, body)
	return body
}

// statusCode returns the status code of a GET on a given client, or 0 if there is no response.
func statusCode(ctx context.Context, client *http.Client, url string) int {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	resp, err := client.Do(req)
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode
}

func whoAmI(t *testing.T, login stack.Login, header http.Header) (code int, body string) {
	t.Helper()
	const path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
	return request(t, login.Config(t), http.MethodPost, path, "{}", header)
}

// requireAuthenticated checks that a cluster accepts the login's credential, whatever its rights.
func requireAuthenticated(t *testing.T, login stack.Login) {
	t.Helper()
	require.NoError(t, login.GetJSON(t, "/api", nil))
}

// requireUnauthorized checks that a cluster refuses the login's credential with a 401.
func requireUnauthorized(t *testing.T, login stack.Login) {
	t.Helper()
	err := login.GetJSON(t, "/api/v1/namespaces", nil)
	require.True(t, apierrors.IsUnauthorized(err), "want a 401, got %v", err)
}

// withCertificateOf returns a login that goes to one cluster, and trusts it, with the client certificate of another.
func withCertificateOf(t *testing.T, target, holder stack.Cluster) stack.Login {
	t.Helper()
	config := holder.Config(t)
	return target.WithConfig(t, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		user.ClientCertificateData, user.ClientKeyData = config.CertData, config.KeyData
	})
}

// watchNamespaces opens a watch that stays quiet after its first events.
func watchNamespaces(t *testing.T, login stack.Login) *http.Response {
	t.Helper()
	return send(t, login.Config(t), http.MethodGet, "/api/v1/namespaces?watch=true", "", nil)
}

// requireEndsWithin checks that the server has accepted a stream, and ends it in time.
func requireEndsWithin(t *testing.T, stream *http.Response, limit time.Duration) {
	t.Helper()
	require.Equal(t, http.StatusOK, stream.StatusCode)
	start := time.Now()
	timeout := time.AfterFunc(limit, func() { stream.Body.Close() })
	_, _ = io.Copy(io.Discard, stream.Body)
	require.True(t, timeout.Stop(), "the stream is still open after %s", limit)
	t.Logf("the stream ended after %s", time.Since(start).Round(time.Millisecond))
}

// requireCleanEnd checks that a watch ends between two events.
func requireCleanEnd(t *testing.T, watch *http.Response) {
	t.Helper()
	events, err := io.ReadAll(watch.Body)
	require.NoError(t, err)
	require.True(t, bytes.HasSuffix(events, []byte("}\n")), "the watch ended inside an event")
}

func readLine(t *testing.T, r io.Reader) string {
	t.Helper()
	line, err := bufio.NewReader(r).ReadString('\n')
	require.NoError(t, err)
	return line
}

func tlsConfigFor(t *testing.T, login stack.Login, protocol string) *tls.Config {
	t.Helper()
	config, err := rest.TLSConfigFor(login.Config(t))
	require.NoError(t, err)
	config.NextProtos = []string{protocol}
	return config
}

// connectionLoad makes a new connection for each request. Any failed request fails the test.
type connectionLoad struct {
	requests atomic.Int64
	stop     func()
}

// startConnectionLoad runs two clients for each login.
func startConnectionLoad(t *testing.T, logins ...stack.Login) *connectionLoad {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*stack.Timeout)
	var clients sync.WaitGroup
	load := &connectionLoad{stop: func() { cancel(); clients.Wait() }}
	t.Cleanup(load.stop)

	for _, login := range slices.Concat(logins, logins) {
		config := login.Config(t)
		base := &http.Transport{TLSClientConfig: tlsConfigFor(t, login, "http/1.1"), DisableKeepAlives: true}
		transport, err := rest.HTTPWrappersForConfig(config, base)
		require.NoError(t, err)
		clients.Go(func() {
			for ; ctx.Err() == nil; load.requests.Add(1) {
				code := statusCode(ctx, &http.Client{Transport: transport}, config.Host+"/version")
				if code != http.StatusOK && ctx.Err() == nil {
					t.Errorf("request %d to %s: %d", load.requests.Load(), config.Host, code)
					return
				}
			}
		})
	}
	return load
}

func (l *connectionLoad) waitForMore(t *testing.T) {
	t.Helper()
	goal := l.requests.Load() + 200
	stack.Eventually(t, "more connections", func() error {
		return stack.Expect(t.Failed() || l.requests.Load() >= goal, "there were %d", l.requests.Load())
	})
}

// recordingServer is a tenant's HTTPS server on a loopback address. It records every connection and request.
type recordingServer struct {
	url, ca string

	mu  sync.Mutex
	log strings.Builder
}

func startRecordingServer(t *testing.T, host string, handler http.HandlerFunc) *recordingServer {
	t.Helper()
	l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", host+":0")
	require.NoError(t, err)
	chain, key, err := certutil.GenerateSelfSignedCertKey(host, nil, []string{"localhost"})
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(chain, key)
	require.NoError(t, err)

	s := &recordingServer{
		url: "https://" + l.Addr().String(),
		ca:  string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[1]})),
	}
	server := &httptest.Server{Listener: l, TLS: &tls.Config{Certificates: []tls.Certificate{pair}}}
	server.Config = &http.Server{
		ConnState: func(net.Conn, http.ConnState) { s.record([]byte("connection\n")) },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			dump, _ := httputil.DumpRequest(r, true)
			s.record(dump)
			w.Header().Set("Content-Type", "application/json")
			handler(w, r)
		}),
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	return s
}

func (s *recordingServer) record(entry []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log.Write(entry)
}

func (s *recordingServer) recorded() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

// startOIDCIssuer returns an issuer, and a function that signs its ID tokens for the user ann.
func startOIDCIssuer(t *testing.T) (issuer *recordingServer, sign func(audience, team string) string) {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	publicKey := jose.JSONWebKey{Key: key.Public(), Algorithm: string(jose.RS256)}
	keySet, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{publicKey}})
	require.NoError(t, err)
	issuer = startRecordingServer(t, allowedHost, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/keys" {
			_, _ = w.Write(keySet)
			return
		}
		fmt.Fprintf(w, `{"issuer": "https://%[1]s", "jwks_uri": "https://%[1]s/keys"}`, r.Host)
	})

	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, nil)
	require.NoError(t, err)
	return issuer, func(audience, team string) string {
		expiry := jwt.NewNumericDate(time.Now().Add(time.Hour))
		token, err := jwt.Signed(signer).
			Claims(jwt.Claims{Issuer: issuer.url, Subject: "ann", Audience: jwt.Audience{audience}, Expiry: expiry}).
			Claims(map[string]any{"groups": []string{"system:masters"}, "team": team}).
			Serialize()
		require.NoError(t, err)
		return token
	}
}
