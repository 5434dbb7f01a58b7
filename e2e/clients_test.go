//go:build e2e

package e2e

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/websocket"
	admissionv1 "k8s.io/api/admission/v1"
	certutil "k8s.io/client-go/util/cert"

	"slipway.dev/slipway/e2e/internal/stack"
)

// outside is an HTTPS server of the tenant's, on a loopback address, which remembers all that it gets.
type outside struct {
	url, ca string

	mu   sync.Mutex
	seen strings.Builder
}

func serveOutside(t *testing.T, host string, handler http.HandlerFunc) *outside {
	t.Helper()
	l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", host+":0")
	stack.Must(t, err)
	chain, key, err := certutil.GenerateSelfSignedCertKey(host, nil, []string{"localhost"})
	stack.Must(t, err)
	cert, err := tls.X509KeyPair(chain, key)
	stack.Must(t, err)
	o := &outside{url: "https://" + l.Addr().String(), ca: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[1]}))}
	server := &httptest.Server{Listener: l, TLS: &tls.Config{Certificates: []tls.Certificate{cert}}, Config: &http.Server{
		ConnState: func(net.Conn, http.ConnState) { o.note([]byte("connection\n")) },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			dump, _ := httputil.DumpRequest(r, true)
			o.note(dump)
			w.Header().Set("Content-Type", "application/json")
			handler(w, r)
		}),
	}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return o
}

func (o *outside) note(what []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.seen.Write(what)
}

func (o *outside) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.seen.String()
}

func admitAll(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if json.NewDecoder(r.Body).Decode(&review) == nil {
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, Warnings: []string{"the webhook was called"}}
		_ = json.NewEncoder(w).Encode(review) //nolint:errchkjson // the apiserver reports a bad answer
	}
}

func webhook(name, url, ca, resource string) string {
	return fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %s}
webhooks:
  - name: test.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {url: %q, caBundle: %s}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [%s], operations: [CREATE, UPDATE]}]
`, name, url, base64.StdEncoding.EncodeToString([]byte(ca)), resource)
}

func writeChart(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	stack.Must(t, os.Mkdir(filepath.Join(dir, "templates"), 0o700))
	for name, content := range map[string]string{
		"Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
		"templates/all.yaml": `
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}"}
data: {colour: "{{ .Values.colour }}"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: "{{ .Release.Name }}"}
spec:
  selector: {matchLabels: {app: "{{ .Release.Name }}"}}
  template:
    metadata: {labels: {app: "{{ .Release.Name }}"}}
    spec: {containers: [{name: app, image: "none:{{ .Values.colour }}"}]}
`,
	} {
		stack.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

func TestRealClientsWorkOnEveryRoute(t *testing.T) {
	t.Parallel()
	helm := os.Getenv("SLIPWAY_HELM")
	if helm == "" {
		t.Fatal("SLIPWAY_HELM names no helm: run make e2e, which builds one")
	}
	w := shared.Workspace(t, stack.Bound, "alice")
	w.Apply(t, stack.Manifest("dev", "{apiServer: {audit: {level: RequestResponse}}, secrets: {enabled: false}}"))
	w.Await(t, "condition=Ready", "cluster", "dev")
	w.Await(t, "condition=Mounted", "cluster", "dev")
	c, chart, token := w.Open(t, "dev"), writeChart(t), shared.Token("alice")
	hook := serveOutside(t, allowedHost, admitAll)
	c.Apply(t, webhook("allowed", hook.url, hook.ca, "configmaps"))
	stack.Eventually(t, "the webhook to be called", func() error {
		result := c.Kubectl("create", "configmap", "c", "--dry-run=server").Try(t.Context())
		return stack.Holds(strings.Contains(result.Stderr, "the webhook was called"), "%+v", result)
	})

	for route, login := range map[string]stack.Login{"direct": c.Login, "virtual": w.Virtual(t, c), "mount": w.Mount(t, c)} {
		t.Run(route, func(t *testing.T) {
			name, large := "large-"+route, strings.Repeat("0123456789", 100_000)
			watch := send(t, login.Config(t), http.MethodGet, "/api/v1/configmaps?watch=true&fieldSelector=metadata.name="+name, "", nil)
			login.Kubectl("apply", "--server-side", "-f", "-").With(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {k: %q}}", name, large)).Run(t)
			event, err := bufio.NewReader(watch.Body).ReadString('\n')
			stack.Must(t, err)
			if !strings.Contains(event, large) || login.Kubectl("get", "configmap", name, "-o", "jsonpath={.data.k}").Run(t) != large {
				t.Error("the ConfigMap did not come back whole")
			}

			for _, step := range []struct{ args, colour string }{
				{"install " + route + " CHART --set colour=red", "red"}, {"upgrade " + route + " CHART --set colour=blue", "blue"}, {"rollback " + route + " 1", "red"},
			} {
				args := strings.Fields(step.args)
				if i := slices.Index(args, "CHART"); i >= 0 {
					args[i] = chart
				}
				stack.Command{Path: helm, Args: args, Env: login.Env()}.Run(t)
				if got := login.Kubectl("get", "configmap", route, "-o", "jsonpath={.data.colour}").Run(t); got != step.colour {
					t.Errorf("after %s, the colour is %s", args[0], got)
				}
			}
			login.Kubectl("create", "secret", "generic", route, "--from-literal=k=never-logged!").Run(t)

			// A browser has no other place for its token than a subprotocol.
			server, err := url.Parse(login.Config(t).Host)
			stack.Must(t, err)
			config, err := websocket.NewConfig("wss://"+server.Host+server.Path+"/api/v1/namespaces?watch=true&fieldSelector=metadata.name=default", "https://any")
			stack.Must(t, err)
			config.TlsConfig = tlsOf(t, login, "http/1.1")
			config.Protocol = []string{"binary.k8s.io", "base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte(token))}
			socket, err := config.DialContext(t.Context())
			stack.Must(t, err)
			defer socket.Close()
			stack.Must(t, websocket.Message.Receive(socket, &event))
			stack.Contains(t, event, `"default"`)
		})
	}

	t.Run("the kcp token is seen nowhere, and the user everywhere", func(t *testing.T) {
		issued := strings.TrimSpace(c.Kubectl("create", "token", "default").Run(t))
		audit := w.Kubectl("slipway", "audit", "dev").Run(t)
		places := map[string]string{"the audit log": audit, "the webhook": hook.String()}
		for place, text := range places {
			if !strings.Contains(text, `"username":"kcp:alice"`) || !strings.Contains(text, `"colour":"blue"`) {
				t.Errorf("%s does not show alice's writes", place)
			}
		}
		logs, err := os.ReadDir(filepath.Join(shared.ClusterDir(c.ID()), "logs"))
		stack.Must(t, err)
		for _, log := range logs {
			content, _ := os.ReadFile(filepath.Join(shared.ClusterDir(c.ID()), "logs", log.Name()))
			places[log.Name()] = string(content)
		}
		front, _ := os.ReadFile(filepath.Join(shared.Dir, "logs", "front.log"))
		places["the front's log"] = string(front)
		for place, text := range places {
			for _, secret := range []string{token, base64.RawURLEncoding.EncodeToString([]byte(token)), base64.StdEncoding.EncodeToString([]byte("never-logged!")), issued} {
				if strings.Contains(text, secret) {
					t.Errorf("%s holds %.20s...", place, secret)
				}
			}
		}
		for line := range strings.Lines(audit) {
			if !json.Valid([]byte(line)) {
				t.Fatalf("not an event: %.200s", line)
			}
		}
	})
	t.Run("the audit log can be followed", func(t *testing.T) {
		if lines := strings.Count(w.Kubectl("slipway", "audit", "dev", "--tail=3").Run(t), "\n"); lines != 3 {
			t.Errorf("got %d lines", lines)
		}
		follow := send(t, w.Mount(t, c).Config(t), http.MethodGet, "/slipway/logs/audit?tail=0&follow=true", "", nil)
		c.Kubectl("create", "namespace", "followed").Run(t)
		for lines := bufio.NewReader(io.LimitReader(follow.Body, 50<<20)); ; {
			line, err := lines.ReadString('\n')
			stack.Must(t, err)
			if strings.Contains(line, `"name":"followed"`) {
				break
			}
		}
	})
	t.Run("a webhook on the host's loopback is not reached", func(t *testing.T) {
		closed := serveOutside(t, "127.0.0.1", admitAll)
		for name, url := range map[string]string{"address": closed.url, "name": strings.Replace(closed.url, "127.0.0.1", "localhost", 1)} {
			c.Apply(t, webhook("closed", url, closed.ca, "limitranges"))
			stack.Eventually(t, "a refusal by "+name, func() error {
				result := c.Kubectl("create", "--dry-run=server", "-f", "-").With("{apiVersion: v1, kind: LimitRange, metadata: {name: l}}").Try(t.Context())
				return stack.Holds(strings.Contains(result.Stderr, url) && strings.Contains(result.Stderr, "egress policy"), "%+v", result)
			})
		}
		if closed.String() != "" {
			t.Errorf("it got %s", closed)
		}
	})
}
