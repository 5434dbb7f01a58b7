//go:build e2e

package e2e

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/e2e/internal/stack"
)

const webhookWarning = "the webhook was called"

func admitAll(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if json.NewDecoder(r.Body).Decode(&review) != nil {
		return
	}
	review.Response = &admissionv1.AdmissionResponse{
		UID: review.Request.UID, Allowed: true, Warnings: []string{webhookWarning},
	}
	_ = json.NewEncoder(w).Encode(review) //nolint:errchkjson // the apiserver reports a bad response
}

func webhookYAML(name, url, ca, resource string) string {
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
	require.NoError(t, os.Mkdir(filepath.Join(dir, "templates"), 0o700))
	writeFile(t, filepath.Join(dir, "Chart.yaml"), "apiVersion: v2\nname: app\nversion: 1.0.0\n")
	writeFile(t, filepath.Join(dir, "templates", "all.yaml"), `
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
`)
	return dir
}

// testRealClients uses kubectl, Helm and a WebSocket on every route. It then searches all that the cluster, its webhook
// and the host have recorded for alice's kcp token.
func testRealClients(t *testing.T, w stack.Workspace, c stack.Cluster) {
	const secretValue = "never-logged!"
	hook := startRecordingServer(t, allowedHost, admitAll)
	c.Apply(t, webhookYAML("allowed", hook.url, hook.ca, "configmaps"))
	c.Kubectl("create", "configmap", "probe", "--dry-run=server").RetryUntilStderr(t, webhookWarning)

	token := shared.Token("alice")
	for route, login := range routesTo(t, w, c) {
		t.Log("on the route", route)
		useLargeObject(t, login, "large-"+route)
		useHelm(t, login, route)
		useBrowserWebSocket(t, login, token)
		login.Apply(t, secretYAML(route, "k", secretValue))
	}
	issuedToken := newToken(t, c.Login, "default")
	c.Kubectl("delete", "validatingwebhookconfiguration", "allowed").Run(t)

	audit := w.Plugin("audit", c.Name).Run(t)
	for line := range strings.Lines(audit) {
		require.True(t, json.Valid([]byte(line)), "not an event: %.200s", line)
	}
	records := map[string]string{"the audit log": audit, "the webhook": hook.recorded()}
	for place, text := range records {
		showsWrites := strings.Contains(text, `"username":"kcp:alice"`) && strings.Contains(text, `"colour":"blue"`)
		assert.True(t, showsWrites, "%s does not show alice's writes", place)
	}

	logDir := filepath.Join(shared.ClusterDir(c.ID()), "logs")
	logs, err := os.ReadDir(logDir)
	require.NoError(t, err)
	for _, log := range logs {
		records[log.Name()] = readFile(t, logDir, log.Name())
	}
	records["the front's log"] = readFile(t, shared.Dir, "logs", "front.log")
	for place, text := range records {
		for _, secret := range []string{
			token, base64.RawURLEncoding.EncodeToString([]byte(token)), issuedToken,
			secretValue, base64.StdEncoding.EncodeToString([]byte(secretValue)),
		} {
			assert.False(t, strings.Contains(text, secret), "%s contains %.20s...", place, secret)
		}
	}
}

func useLargeObject(t *testing.T, login stack.Login, name string) {
	t.Helper()
	value := strings.Repeat("0123456789", 100_000)
	path := configMapsPath + "?watch=true&fieldSelector=metadata.name=" + name
	watch := send(t, login.Config(t), http.MethodGet, path, "", nil)
	manifest := fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {k: %q}}", name, value)
	login.Kubectl("apply", "--server-side", "-f", "-").WithStdin(manifest).Run(t)

	assert.True(t, strings.Contains(readLine(t, watch.Body), value), "the watch did not deliver the whole ConfigMap")
	assert.True(t, jsonPath(t, login, "{.data.k}", "configmap", name) == value, "the ConfigMap did not come back whole")
}

func useHelm(t *testing.T, login stack.Login, release string) {
	t.Helper()
	helm, chart := os.Getenv("SLIPWAY_HELM"), writeChart(t)
	require.NotEmpty(t, helm, "SLIPWAY_HELM is not set: run make e2e, which installs Helm")
	for _, step := range []struct {
		args   []string
		colour string
	}{
		{[]string{"install", release, chart, "--set", "colour=red"}, "red"},
		{[]string{"upgrade", release, chart, "--set", "colour=blue"}, "blue"},
		{[]string{"rollback", release, "1"}, "red"},
	} {
		stack.Command{Path: helm, Args: step.args, Env: login.Env()}.Run(t)
		var installed corev1.ConfigMap
		require.NoError(t, login.GetJSON(t, configMapsPath+"/"+release, &installed))
		assert.Equal(t, step.colour, installed.Data["colour"], "after %s", step.args[0])
	}
}

// useBrowserWebSocket sends the token in a subprotocol, which is the only place that a browser has for it.
func useBrowserWebSocket(t *testing.T, login stack.Login, token string) {
	t.Helper()
	server := strings.TrimPrefix(login.Config(t).Host, "https://")
	config, err := websocket.NewConfig("wss://"+server+watchDefaultNamespace, "https://any")
	require.NoError(t, err)
	config.TlsConfig = tlsConfigFor(t, login, "http/1.1")
	encoded := base64.RawURLEncoding.EncodeToString([]byte(token))
	config.Protocol = []string{"binary.k8s.io", "base64url.bearer.authorization.k8s.io." + encoded}

	socket, err := config.DialContext(t.Context())
	require.NoError(t, err)
	defer socket.Close()
	var event string
	require.NoError(t, websocket.Message.Receive(socket, &event))
	stack.Contains(t, event, `"default"`)
}

func testFollowAuditLog(t *testing.T, w stack.Workspace, c stack.Cluster) {
	assert.Equal(t, 3, strings.Count(w.Plugin("audit", c.Name, "--tail=3").Run(t), "\n"))

	follow := send(t, w.Mount(t, c).Config(t), http.MethodGet, "/slipway/logs/audit?tail=0&follow=true", "", nil)
	c.Apply(t, objectYAML("Namespace", "followed"))
	lines := bufio.NewReader(io.LimitReader(follow.Body, 50<<20))
	for line := ""; !strings.Contains(line, `"name":"followed"`); {
		line = readLine(t, lines)
	}
}

func testWebhookEgress(t *testing.T, c stack.Cluster) {
	server := startRecordingServer(t, "127.0.0.1", admitAll)
	create := c.Kubectl("create", "--dry-run=server", "-f", "-").WithStdin(objectYAML("LimitRange", "l"))
	for _, url := range []string{server.url, strings.Replace(server.url, "127.0.0.1", "localhost", 1)} {
		c.Apply(t, webhookYAML("closed", url, server.ca, "limitranges"))
		create.RetryUntilStderr(t, url, "egress policy")
	}
	assert.Empty(t, server.recorded())
}
