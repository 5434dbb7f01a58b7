//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestTheOperatorsNamesAndLimits(t *testing.T) {
	t.Parallel()
	const limit = 20
	host := newOwnHost(t, "root:limited")
	host.install(t, "--allow-bind", "alice-team")
	certFile, keyFile := filepath.Join(t.TempDir(), "tls.crt"), filepath.Join(t.TempDir(), "tls.key")
	renew := func() (chain []byte) {
		chain, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.2", nil, []string{"login.example.test"})
		stack.Must(t, errors.Join(err, os.WriteFile(certFile, chain, 0o600), os.WriteFile(keyFile, key, 0o600)))
		return chain
	}
	operatorCA := renew()
	host.provider(t, "--domain=clusters.example.test", "--k3s-gc-percent=150", fmt.Sprint("--max-requests=", limit), fmt.Sprint("--max-connections=", limit))
	host.front(t, "--tls-cert-file", certFile, "--tls-private-key-file", keyFile)
	w := shared.Workspace(t, stack.Unbound, "alice")
	w.Kubectl("slipway", "bind", "--export-path", host.home).Run(t)
	w.Apply(t, stack.Manifest("busy", "{tlsSANs: [api.example.test, 127.0.0.77], secrets: {enabled: false}}"))
	neighbour := w.Create(t, "neighbour", "--secrets=false")
	w.Await(t, "condition=Ready", "cluster", "busy")
	busy := w.Open(t, "busy")

	// These names are in no DNS, so every one is dialled at the front's address.
	resolved := func(login stack.Login) *rest.Config {
		config := login.Config(t)
		config.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, network, host.address)
		}
		return config
	}
	virtual := func(c stack.Cluster) *rest.Config {
		config := w.Virtual(t, c).Config(t)
		config.CAData = operatorCA
		return config
	}
	answers := func(t *testing.T, want int, config *rest.Config, header http.Header) {
		t.Helper()
		if code, body := answer(t, config, http.MethodGet, "/version", "", header); code != want {
			t.Errorf("%s answers %d %.200s, not %d", config.Host, code, body, want)
		}
	}

	t.Run("k3s collects as the operator says", func(t *testing.T) {
		if _, metrics := answer(t, virtual(neighbour), http.MethodGet, "/metrics", "", nil); !strings.Contains(metrics, "\ngo_gc_gogc_percent 150\n") {
			t.Errorf("its metrics do not say so: %.200s", metrics)
		}
	})
	t.Run("the domain is in the kubeconfig's URL", func(t *testing.T) {
		config := resolved(busy.Login)
		if !strings.HasPrefix(config.Host, "https://"+busy.ID()+".clusters.example.test:") || config.ServerName != "" {
			t.Errorf("it goes to %s, as %q", config.Host, config.ServerName)
		}
		answers(t, http.StatusOK, config, nil)
		config.ServerName = busy.ID() + ".slipway.internal"
		answers(t, http.StatusOK, config, nil)
	})
	t.Run("the operator's certificate is served, and renewed in place", func(t *testing.T) {
		answers(t, http.StatusOK, virtual(busy), nil)
		operatorCA = renew()
		answers(t, http.StatusOK, virtual(busy), nil)
		shared.Login(t, []byte(w.Kubectl("slipway", "kubeconfig", "busy", "--login").Run(t))).Kubectl("get", "namespaces").Run(t)
	})
	t.Run("a name in tlsSANs leads to the first cluster that has it", func(t *testing.T) {
		w.Patch(t, "neighbour", `{"tlsSANs":["api.example.test","login.example.test"]}`)
		stack.Contains(t, w.AwaitReason(t, "neighbour", v1alpha1.ConditionUpToDate, v1alpha1.ReasonNameTaken), "api.example.test")
		config := resolved(busy.Login)
		config.Host = "https://api.example.test"
		answers(t, http.StatusOK, config, nil)
		conn := dialTLS(t, host.address, config)
		stack.Must(t, conn.ConnectionState().PeerCertificates[0].VerifyHostname("127.0.0.77"))
		conn.Close()

		operators := virtual(busy)
		operators.ServerName = "login.example.test"
		answers(t, http.StatusOK, operators, nil)

		w.Patch(t, "busy", `{"tlsSANs":null}`)
		w.AwaitReason(t, "neighbour", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent)
		config = resolved(neighbour.Login)
		config.Host = "https://api.example.test"
		answers(t, http.StatusOK, config, nil)
	})

	unaffected := func(t *testing.T) {
		t.Helper()
		answers(t, http.StatusOK, resolved(neighbour.Login), nil)
		answers(t, http.StatusOK, virtual(neighbour), nil)
	}
	t.Run("past the limit on requests comes a 429", func(t *testing.T) {
		config := virtual(busy)
		for range limit {
			if watch := send(t, config, http.MethodGet, "/api/v1/namespaces?watch=true", "", nil); watch.StatusCode != http.StatusOK {
				t.Fatalf("a watch got %s", watch.Status)
			}
		}
		answers(t, http.StatusTooManyRequests, config, nil)
		answers(t, http.StatusTooManyRequests, resolved(busy.Login), nil)
		unaffected(t)
	})
	t.Run("past the limit on connections comes a close", func(t *testing.T) {
		config := resolved(busy.Login)
		// hold returns how many connections the cluster took from an address, on which nobody logs in.
		hold := func(address byte) (held int) {
			dialer := &tls.Dialer{NetDialer: &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 1, address)}}, Config: directTLS(t, config)}
			for ; held <= limit; held++ {
				conn, err := dialer.DialContext(t.Context(), "tcp", host.address)
				if err != nil {
					break
				}
				t.Cleanup(func() { conn.Close() })
			}
			return held
		}
		total := hold(1)
		if total != limit/5 {
			t.Errorf("one stranger got %d connections", total)
		}
		client, err := rest.HTTPClientFor(config)
		stack.Must(t, err)
		stack.Eventually(t, "the last step's watches to end", func() error {
			code := get(t.Context(), client, config.Host+"/version")
			return stack.Holds(code == http.StatusOK, "the admin gets %d", code)
		})
		for address := range byte(8) {
			total += hold(2 + address)
		}
		// Earlier steps' connections are still open.
		if total <= limit/2 || total >= limit {
			t.Errorf("it took %d connections", total)
		}
		unaffected(t)
	})
	t.Run("large headers are refused", func(t *testing.T) {
		for _, config := range []*rest.Config{virtual(neighbour), resolved(neighbour.Login)} {
			config.NextProtos = []string{"http/1.1"}
			answers(t, http.StatusOK, config, http.Header{"X-Large": {strings.Repeat("x", 32<<10)}})
			answers(t, http.StatusRequestHeaderFieldsTooLarge, config, http.Header{"X-Large": {strings.Repeat("x", 80<<10)}})
		}
	})
	t.Run("failed logins are slowed, and good ones from the same address are not", func(t *testing.T) {
		direct := resolved(neighbour.WithToken(t, "bad"))
		viaKCP := virtual(neighbour)
		viaKCP.BearerToken = "bad"
		for _, config := range []*rest.Config{direct, viaKCP} {
			client, err := rest.HTTPClientFor(config)
			stack.Must(t, err)
			tries, code := 0, http.StatusUnauthorized
			for ; code == http.StatusUnauthorized && tries < 5000; tries++ {
				code = get(t.Context(), client, config.Host+"/version")
			}
			if code != http.StatusTooManyRequests || tries < 200 {
				t.Errorf("%s answers %d after %d tries", config.Host, code, tries)
			}
			unaffected(t)
		}
	})
	w.Kubectl("slipway", "delete", "busy", "neighbour").Run(t)
}

func directTLS(t *testing.T, config *rest.Config) *tls.Config {
	t.Helper()
	settings, err := rest.TLSConfigFor(config)
	stack.Must(t, err)
	server, err := url.Parse(config.Host)
	stack.Must(t, err)
	settings.ServerName = server.Hostname()
	return settings
}

func dialTLS(t *testing.T, address string, config *rest.Config) *tls.Conn {
	t.Helper()
	conn, err := (&tls.Dialer{Config: directTLS(t, config)}).DialContext(t.Context(), "tcp", address)
	stack.Must(t, err)
	return conn.(*tls.Conn)
}
