//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const requestLimit = 20

// limitedHost is a host with a domain, the operator's own certificate, and low limits.
type limitedHost struct {
	*stack.Standalone
	w               stack.Workspace
	busy, neighbour stack.Cluster

	certFile, keyFile string
	certificate       []byte
}

func (h *limitedHost) renewCertificate(t *testing.T) {
	t.Helper()
	chain, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.2", nil, []string{"login.example.test"})
	require.NoError(t, err)
	writeFile(t, h.certFile, string(chain))
	writeFile(t, h.keyFile, string(key))
	h.certificate = chain
}

// direct dials the front whatever the server's name is, because no DNS has the host's domain.
func (h *limitedHost) direct(t *testing.T, login stack.Login) *rest.Config {
	t.Helper()
	config := login.Config(t)
	config.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, network, h.Address)
	}
	return config
}

// virtual trusts only the operator's current certificate.
func (h *limitedHost) virtual(t *testing.T, c stack.Cluster) *rest.Config {
	t.Helper()
	config := h.w.Virtual(t, c).Config(t)
	config.CAData = h.certificate
	return config
}

func (h *limitedHost) assertNeighbourServes(t *testing.T) {
	t.Helper()
	assertStatus(t, http.StatusOK, h.direct(t, h.neighbour.Login), "/version")
	assertStatus(t, http.StatusOK, h.virtual(t, h.neighbour), "/version")
}

func TestTheOperatorsNamesAndLimits(t *testing.T) {
	parallel(t, 30*time.Second)
	h := &limitedHost{
		Standalone: stack.NewStandalone(t, shared),
		certFile:   filepath.Join(t.TempDir(), "tls.crt"),
		keyFile:    filepath.Join(t.TempDir(), "tls.key"),
	}
	h.Install(t)
	h.renewCertificate(t)
	h.StartProvider(t, "--domain=clusters.example.test", "--k3s-gc-percent=150",
		fmt.Sprint("--max-requests=", requestLimit), fmt.Sprint("--max-connections=", requestLimit))
	h.StartFront(t, "--tls-cert-file", h.certFile, "--tls-private-key-file", h.keyFile)
	h.w = h.Workspace(t)
	h.w.Apply(t, stack.ClusterYAML("busy",
		"{tlsSANs: [api.example.test, 127.0.0.77], mount: false, secrets: {enabled: false}}"))
	h.neighbour = h.w.CreateMinimal(t, "neighbour")
	h.w.WaitForReady(t, "busy", v1alpha1.ReasonServing)
	h.busy = h.w.Connect(t, "busy")

	t.Run("k3s has the operator's GOGC", func(t *testing.T) {
		_, metrics := get(t, h.virtual(t, h.neighbour), "/metrics")
		assert.True(t, strings.Contains(metrics, "\ngo_gc_gogc_percent 150\n"), "the metrics are %.200s", metrics)
	})
	t.Run("the domain is in the kubeconfig's URL", func(t *testing.T) {
		config := h.direct(t, h.busy.Login)
		assert.Contains(t, config.Host, "https://"+h.busy.ID()+".clusters.example.test:")
		assert.Empty(t, config.ServerName)
		assertStatus(t, http.StatusOK, config, "/version")
		config.ServerName = h.busy.ID() + ".slipway.internal"
		assertStatus(t, http.StatusOK, config, "/version")
	})
	t.Run("the operator's certificate is served, and renewed in place", func(t *testing.T) {
		assertStatus(t, http.StatusOK, h.virtual(t, h.busy), "/version")
		h.renewCertificate(t)
		assertStatus(t, http.StatusOK, h.virtual(t, h.busy), "/version")
		login := shared.Login(t, []byte(h.w.Plugin("kubeconfig", "busy", "--login").Run(t)))
		login.Kubectl("get", "namespaces").Run(t)
	})
	t.Run("a name in tlsSANs leads to the first cluster that has it", h.testTLSSANs)
	t.Run("requests over the limit get a 429", h.testRequestLimit)
	t.Run("connections over the limit are closed", h.testConnectionLimit)
	t.Run("large headers are refused", h.testHeaderLimit)
	t.Run("failed logins are throttled, and good logins are not", h.testLoginThrottle)
}

func (h *limitedHost) testTLSSANs(t *testing.T) {
	h.w.Patch(t, "neighbour", `{"tlsSANs":["api.example.test","login.example.test"]}`)
	h.w.WaitForUpToDate(t, "neighbour", v1alpha1.ReasonNameTaken, "api.example.test")
	config := h.direct(t, h.busy.Login)
	config.Host = "https://api.example.test"
	resp := send(t, config, http.MethodGet, "/version", "", nil)
	assert.Equal(t, http.StatusOK, resp.StatusCode)
	assert.NoError(t, resp.TLS.PeerCertificates[0].VerifyHostname("127.0.0.77"))

	t.Log("a tenant cannot take a name of the operator's certificate")
	operators := h.virtual(t, h.busy)
	operators.ServerName = "login.example.test"
	assertStatus(t, http.StatusOK, operators, "/version")

	t.Log("a name that is given up goes to the next cluster")
	h.w.Patch(t, "busy", `{"tlsSANs":null}`)
	h.w.WaitForUpToDate(t, "neighbour", v1alpha1.ReasonCurrent)
	config = h.direct(t, h.neighbour.Login)
	config.Host = "https://api.example.test"
	assertStatus(t, http.StatusOK, config, "/version")
}

func (h *limitedHost) testRequestLimit(t *testing.T) {
	config := h.virtual(t, h.busy)
	for range requestLimit {
		watch := send(t, config, http.MethodGet, "/api/v1/namespaces?watch=true", "", nil)
		require.Equal(t, http.StatusOK, watch.StatusCode)
	}
	assertStatus(t, http.StatusTooManyRequests, config, "/version")
	assertStatus(t, http.StatusTooManyRequests, h.direct(t, h.busy.Login), "/version")
	h.assertNeighbourServes(t)
}

func (h *limitedHost) testConnectionLimit(t *testing.T) {
	config := h.direct(t, h.busy.Login)
	tlsConfig := tlsConfigFor(t, h.busy.Login, "h2")
	tlsConfig.ServerName, tlsConfig.NextProtos = h.busy.ID()+".clusters.example.test", nil
	// openIdle returns how many connections without a request the cluster accepts from the address 127.0.1.n.
	openIdle := func(n byte) (accepted int) {
		from := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 1, n)}}
		for ; accepted <= requestLimit; accepted++ {
			conn, err := (&tls.Dialer{NetDialer: from, Config: tlsConfig}).DialContext(t.Context(), "tcp", h.Address)
			if err != nil {
				break
			}
			t.Cleanup(func() { conn.Close() })
		}
		return accepted
	}

	total := openIdle(1)
	assert.Equal(t, requestLimit/5, total, "the share of one address that has not logged in")
	client, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	stack.Eventually(t, "the admin to be served", func() error {
		code := statusCode(t.Context(), client, config.Host+"/version")
		return stack.Expect(code == http.StatusOK, "the admin gets %d", code)
	})

	// The admin's connection counts against the limit too, and so may those of earlier subtests.
	for n := range byte(8) {
		total += openIdle(2 + n)
	}
	assert.Greater(t, total, requestLimit/2)
	assert.Less(t, total, requestLimit)
	h.assertNeighbourServes(t)
}

func (h *limitedHost) testHeaderLimit(t *testing.T) {
	for _, config := range []*rest.Config{h.virtual(t, h.neighbour), h.direct(t, h.neighbour.Login)} {
		config.NextProtos = []string{"http/1.1"}
		for size, want := range map[int]int{32 << 10: http.StatusOK, 80 << 10: http.StatusRequestHeaderFieldsTooLarge} {
			code, _ := request(t, config, http.MethodGet, "/version", "",
				http.Header{"X-Large": {strings.Repeat("x", size)}})
			assert.Equal(t, want, code, "%d bytes to %s", size, config.Host)
		}
	}
}

func (h *limitedHost) testLoginThrottle(t *testing.T) {
	virtual := h.virtual(t, h.neighbour)
	virtual.BearerToken = "bad"
	for _, config := range []*rest.Config{h.direct(t, h.neighbour.WithToken(t, "bad")), virtual} {
		client, err := rest.HTTPClientFor(config)
		require.NoError(t, err)
		attempts, code := 0, http.StatusUnauthorized
		for ; code == http.StatusUnauthorized && attempts < 5000; attempts++ {
			code = statusCode(t.Context(), client, config.Host+"/version")
		}
		assert.Equal(t, http.StatusTooManyRequests, code, config.Host)
		assert.GreaterOrEqual(t, attempts, 200, config.Host)
		h.assertNeighbourServes(t)
	}
}
