//go:build e2e

package e2e

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
	"slipway.dev/slipway/e2e/internal/widgets"
	"slipway.dev/slipway/internal/ports"
)

const (
	webProxyPath  = "/api/v1/namespaces/default/services/web:http/proxy"
	forwardSlices = "endpointslice.kubernetes.io/managed-by=forward.slipway.dev"
)

// runningForward is a process of "kubectl slipway forward".
type runningForward struct {
	*exec.Cmd
	stderr bytes.Buffer
	exited chan struct{}
}

// startForward returns when the plugin has said that it forwards. The process is killed when the test ends.
func startForward(t *testing.T, w stack.Workspace, args ...string) *runningForward {
	t.Helper()
	f := &runningForward{exited: make(chan struct{})}
	f.Cmd = w.Plugin(append([]string{"forward", "dev"}, args...)...).Cmd(t.Context())
	f.Stderr = io.MultiWriter(&f.stderr, t.Output())
	stdout, err := f.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, f.Start())
	line := readLine(t, stdout)
	go func() {
		defer close(f.exited)
		_ = f.Wait() // requireExit checks the code
	}()
	t.Cleanup(func() { <-f.exited })
	require.Contains(t, line, "forwarding ")
	return f
}

func (f *runningForward) requireExit(t *testing.T, code int, wanted ...string) {
	t.Helper()
	select {
	case <-f.exited:
	case <-time.After(stack.Timeout):
		t.Fatal("forward is still running")
	}
	require.Equal(t, code, f.ProcessState.ExitCode())
	stack.Contains(t, f.stderr.String(), wanted...)
}

// forwardTest is a cluster with the Service web, and a server on this machine for it.
type forwardTest struct {
	w stack.Workspace
	c stack.Cluster
	// web is the argument that forwards the Service to the server.
	web string
}

func TestForward(t *testing.T) {
	parallel(t, 70*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "local %s %s body=%s token=%s.", r.Method, r.URL, body, r.Header.Get("Authorization"))
	}))
	t.Cleanup(server.Close)
	f := forwardTest{w: w, c: w.CreateMinimal(t, "dev"), web: "default/web:80=" + server.Listener.Addr().String()}
	f.c.Apply(t, `{apiVersion: v1, kind: Service, metadata: {name: web},
  spec: {selector: {app: web}, ports: [{name: http, port: 80}, {name: other, port: 81}]}}`)

	t.Run("mistakes are named", func(t *testing.T) {
		w.Plugin("forward", "dev", "443:9443").Fails(t, `"443" is not a host name`)
		w.Plugin("forward", "dev", "default/none:80").Fails(t, "has no Service none")
		w.Plugin("forward", "dev", "default/web:8080").Fails(t, "no TCP port 8080")
		w.Plugin("forward", "dev", "default/kubernetes:443").Fails(t, "has ready endpoints")
	})
	t.Run("the Service proxy follows RBAC", f.testServiceProxy)
	t.Run("it outlasts sleep and its keeper, and a kill leaves nothing", f.testInterruptions)
	t.Run("through the front, it needs the role admin for as long as it runs", f.testThroughTheFront)
	t.Run("an operator serves its webhooks and its API, also after a roll", f.testOperator)
	t.Run("it ends when its certificate is revoked", func(t *testing.T) {
		forward := startForward(t, w, f.web)
		w.Kubectl("delete", "secret", "dev-kubeconfig").Run(t)
		forward.requireExit(t, 1, "the forward has ended", "revoked")
	})
	t.Run("it ends when the cluster is deleted", func(t *testing.T) {
		w.Wait(t, "create", "secret", "dev-kubeconfig")
		forward := startForward(t, w, "9443")
		w.Plugin("delete", "dev", "--purge").Run(t)
		forward.requireExit(t, 1, "the forward has ended")
	})
}

func (f forwardTest) waitForWeb(t *testing.T) {
	t.Helper()
	config := f.c.Config(t)
	stack.Eventually(t, "the local server's answer", func() error {
		httpClient, err := rest.HTTPClientFor(config)
		require.NoError(t, err)
		code := statusCode(t.Context(), httpClient, config.Host+webProxyPath)
		return stack.Expect(code == http.StatusOK, "the status is %d", code)
	})
}

func (f forwardTest) waitForNoSlice(t *testing.T) {
	t.Helper()
	stack.Eventually(t, "the EndpointSlices to go", func() error {
		result := f.c.Kubectl("get", "endpointslices", "-A", "-o", "name", "-l", forwardSlices).Try(t.Context())
		return cmp.Or(result.Err(), stack.Expect(result.Stdout == "", "there is %s", result.Stdout))
	})
}

func (f forwardTest) testServiceProxy(t *testing.T) {
	forward := startForward(t, f.w, f.web)
	_, body := request(t, f.c.Config(t), http.MethodPost, webProxyPath+"/a?b=c", "sent", nil)
	assert.Equal(t, "local POST /a?b=c body=sent token=.", body)
	assertStatus(t, http.StatusServiceUnavailable, f.c.Config(t), strings.Replace(webProxyPath, "http", "other", 1))
	f.w.Plugin("forward", "dev", f.web).Fails(t, "default/web:80 is already forwarded by")

	f.c.Apply(t, objectYAML("ServiceAccount", "caller"))
	caller := serviceAccountLogin(t, f.c, "caller")
	assertStatus(t, http.StatusForbidden, caller.Config(t), webProxyPath)
	assertStatus(t, http.StatusUnauthorized, f.c.WithToken(t, "invalid").Config(t), webProxyPath)
	impersonating := f.c.Config(t)
	impersonating.Impersonate.UserName = "nobody"
	assertStatus(t, http.StatusForbidden, impersonating, webProxyPath)

	f.c.Kubectl("create", "role", "caller", "--verb=get", "--resource=services/proxy").Run(t)
	f.c.Kubectl("create", "rolebinding", "caller", "--role=caller", "--serviceaccount=default:caller").Run(t)
	stack.Eventually(t, "the binding", func() error {
		_, body := get(t, caller.Config(t), webProxyPath)
		return stack.Expect(body == "local GET / body= token=.", "the answer is %s", body)
	})
	code, _ := request(t, caller.Config(t), http.MethodPost, webProxyPath, "", nil)
	assert.Equal(t, http.StatusForbidden, code)

	require.NoError(t, forward.Process.Signal(os.Interrupt))
	forward.requireExit(t, 0)
	f.waitForNoSlice(t)
}

func (f forwardTest) testInterruptions(t *testing.T) {
	forward := startForward(t, f.w, f.web)
	f.w.Plugin("sleep", "dev").Run(t)
	waitForPower(t, f.w, f.c, v1alpha1.Asleep)
	assertStatus(t, http.StatusOK, f.c.Config(t), webProxyPath)

	killAndWaitForRestart(t, shared, "keeper", f.c.ID())
	f.waitForWeb(t)

	t.Log("the keeper misses the end of the forward, and its successor cleans up")
	keeper := shared.PID(t, "keeper", f.c.ID())
	f.c.Kubectl("get", "endpointslice", "web-forward-80").Run(t)
	require.NoError(t, syscall.Kill(keeper, syscall.SIGSTOP))
	require.NoError(t, forward.Process.Kill())
	forward.requireExit(t, -1, "reconnected")
	stack.Kill(t, keeper)
	f.waitForNoSlice(t)
}

func (f forwardTest) testThroughTheFront(t *testing.T) {
	f.w.Grant(t, "view", "--user=bob")
	bob := f.w.As(t, "bob")
	bob.Plugin("forward", "dev", "9443").RetryUntilStderr(t, "only a Cluster's admins may forward ports")

	f.w.Apply(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: enter},
  rules: [{apiGroups: [slipway.dev], resources: [clusters], verbs: [admin]}]}`)
	f.w.Kubectl("create", "clusterrolebinding", "enter", "--clusterrole=enter", "--user=bob").Run(t)
	bob.Plugin("logs", "dev", "--tail=1").Retry(t)
	forward := startForward(t, bob, f.web)
	assertStatus(t, http.StatusOK, f.c.Config(t), webProxyPath)

	f.w.Kubectl("delete", "clusterrolebinding", "enter").Run(t)
	forward.requireExit(t, 1, "using your kcp token", "only a Cluster's admins may forward ports")
	f.waitForNoSlice(t)
}

func (f forwardTest) testOperator(t *testing.T) {
	port, err := ports.ReserveEphemeral(t.Context())
	require.NoError(t, err)
	c, local, certDir := f.c, ports.Loopback(port), filepath.Join(t.TempDir(), "certs")
	c.Apply(t, objectYAML("Namespace", "system"))
	c.Kubectl("apply", "-k", widgetWebhooks).Run(t)
	startForward(t, f.w, "system/webhook-service:443="+local, "9443="+local, "--cert-dir", certDir)

	t.Log("what is applied later gets the CA too")
	c.Kubectl("apply", "-f", widgetCRDs).Run(t)
	c.Kubectl("patch", "crd", "widgets.example.test", "--type=merge", "-p", `{"spec": {"conversion": {
		"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {
		"service": {"namespace": "system", "name": "webhook-service", "path": "/convert"}}}}}}`).Run(t)
	c.Wait(t, "condition=Established", "crd", "widgets.example.test")
	manager := startOperator(t, c.Config(t), webhook.Options{Host: ports.IP, Port: int(port), CertDir: certDir})
	server := manager.GetWebhookServer()
	server.Register("/deny", &webhook.Admission{Handler: admission.HandlerFunc(
		func(context.Context, admission.Request) admission.Response { return admission.Denied("by its URL") })})
	server.Register("/apis/local.example.test/v1", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"kind":"APIResourceList","groupVersion":"local.example.test/v1","resources":[]}`)
	}))
	c.Apply(t, urlWebhookYAML("forwarded", 9443, "podtemplates"), urlWebhookYAML("unnamed", port, "limitranges"),
		`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.local.example.test},
  spec: {group: local.example.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1,
    service: {namespace: system, name: webhook-service}}}`)

	widgetAPI := widgetClient(t, c.Config(t))
	dryRun := c.Kubectl("create", "--dry-run=server", "-f", "-")
	checkCalls := func(name string) {
		widget := newWidget(name, 1)
		stack.Eventually(t, "admission", func() error { return widgetAPI.Create(t.Context(), widget) })
		var converted widgets.WidgetV2
		stack.Eventually(t, "conversion", func() error {
			return widgetAPI.Get(t.Context(), client.ObjectKeyFromObject(widget), &converted)
		})
		assert.Equal(t, widgets.SpecV2{Replicas: 1, Color: widgets.DefaultColor}, converted.Spec)
		assert.ErrorContains(t, widgetAPI.Create(t.Context(), newWidget("large", 9)), "too large")

		dryRun.WithStdin(`{apiVersion: v1, kind: PodTemplate, metadata: {name: t},
  template: {spec: {containers: [{name: c, image: i}]}}}`).RetryUntilStderr(t, "by its URL")
		stack.Eventually(t, "the APIService", func() error {
			code, body := get(t, c.Config(t), "/apis/local.example.test/v1")
			return stack.Expect(code == http.StatusOK && strings.Contains(body, "APIResourceList"), "%s", body)
		})
	}
	checkCalls("before")
	assertStatus(t, http.StatusOK, c.Config(t),
		"/api/v1/namespaces/system/services/https:webhook-service:443/proxy/apis/local.example.test/v1")
	dryRun.WithStdin(objectYAML("LimitRange", "l")).RetryUntilStderr(t, "egress policy refuses")

	slot := f.w.Get(t, "dev").Status.ActiveSlot
	f.w.Patch(t, "dev", `{"restartedAt":"now"}`)
	f.w.Wait(t, "jsonpath={.status.activeSlot}="+otherSlot[slot], "cluster", "dev")
	require.NoError(t, widgetAPI.Create(t.Context(), newWidget("first", 1)), "the new slot's first call")
	checkCalls("after")
	c.Kubectl("delete", "apiservice", "v1.local.example.test").Run(t)
}

// urlWebhookYAML returns a webhook for one resource, at a port of the loopback.
func urlWebhookYAML(name string, port uint16, resource string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration,
  metadata: {name: %[1]s}, webhooks: [{name: %[1]s.example.test, admissionReviewVersions: [v1], sideEffects: None,
    clientConfig: {url: "https://127.0.0.1:%[2]d/deny"},
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [%[3]s]}]}]}`, name, port, resource)
}
