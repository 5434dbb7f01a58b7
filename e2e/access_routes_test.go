//go:build e2e

package e2e

import (
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// TestRoutes tests the three routes to one cluster: direct, through the virtual apiserver, and through kcp's mount.
func TestRoutes(t *testing.T) {
	parallel(t, 70*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	w.Apply(t, stack.ClusterYAML("dev", "{apiServer: {audit: {level: RequestResponse}}, secrets: {enabled: false}}"))
	w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	w.WaitForReason(t, "dev", v1alpha1.ConditionMounted, v1alpha1.ReasonMounted)
	c := w.Connect(t, "dev")

	t.Run("direct", func(t *testing.T) {
		t.Run("streams", func(t *testing.T) { testDirectStreams(t, c) })
		t.Run("identity", func(t *testing.T) { testDirectIdentity(t, c) })
		t.Run("handshakes", func(t *testing.T) { testDirectHandshakes(t, c) })
	})
	t.Run("kcp decides who may do what", func(t *testing.T) { testKCPLogin(t, w, c) })
	t.Run("real clients work and leak no token", func(t *testing.T) { testRealClients(t, w, c) })
	t.Run("the audit log can be followed", func(t *testing.T) { testFollowAuditLog(t, w, c) })
	t.Run("a webhook on the host's loopback is not reached", func(t *testing.T) { testWebhookEgress(t, c) })
	t.Run("adminAccess limits every route", func(t *testing.T) { testAdminAccess(t, w, c) })
	t.Run("the mount follows the spec", func(t *testing.T) { testMountLifecycle(t, w, c) })
}

func routesTo(t *testing.T, w stack.Workspace, c stack.Cluster) map[string]stack.Login {
	t.Helper()
	return map[string]stack.Login{"direct": c.Login, "virtual": w.Virtual(t, c), "mount": w.Mount(t, c)}
}

func testAdminAccess(t *testing.T, w stack.Workspace, c stack.Cluster) {
	const inside, outside = "127.0.0.5", "127.0.0.6"
	from := func(login stack.Login, ip string) *rest.Config {
		config := login.Config(t)
		config.Dial = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}}).DialContext
		return config
	}
	watch := send(t, from(c.Login, outside), http.MethodGet, "/api/v1/namespaces?watch=true", "", nil)
	w.Patch(t, c.Name, `{"adminAccess":["`+inside+`/32"]}`)
	requireEndsWithin(t, watch, stack.Timeout)

	forged := http.Header{"X-Forwarded-For": {inside}, "X-Real-Ip": {inside}, "Forwarded": {"for=" + inside}}
	for route, login := range routesTo(t, w, c) {
		assertStatus(t, http.StatusOK, from(login, inside), "/api/v1/namespaces")
		code, body := request(t, from(login, outside), http.MethodGet, "/api/v1/namespaces", "", forged)
		assert.Equal(t, http.StatusForbidden, code, route)
		assert.Contains(t, body, outside, route)
	}

	w.Patch(t, c.Name, `{"adminAccess":null}`)
	w.WaitForReady(t, c.Name, v1alpha1.ReasonServing)
}

func testMountLifecycle(t *testing.T, w stack.Workspace, c stack.Cluster) {
	w.Wait(t, "jsonpath={.status.phase}=Ready", "workspace", c.Name)
	inside := w.Mount(t, c)
	if plugin := os.Getenv("SLIPWAY_KUBECTL_WS"); plugin != "" {
		inside = w.WithConfig(t, func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo) {})
		t.Log(stack.Command{Path: plugin, Args: []string{":" + w.Path + ":" + c.Name}, Env: inside.Env()}.Run(t))
	}
	stack.Contains(t, inside.Kubectl("get", "namespaces").Run(t), "kube-node-lease")

	t.Log("a deleted mount is created again")
	w.Kubectl("delete", "workspace", c.Name).Run(t)
	w.Wait(t, "create", "workspace", c.Name)
	inside.Kubectl("get", "namespace", "kube-node-lease").Retry(t)

	t.Log("spec.mount removes it, and brings it back")
	w.Patch(t, c.Name, `{"mount":false}`)
	w.Wait(t, "delete", "workspace", c.Name)
	w.Patch(t, c.Name, `{"mount":true}`)
	w.WaitForReason(t, c.Name, v1alpha1.ConditionMounted, v1alpha1.ReasonMounted)
}

func TestAMountNeverReplacesAUsersWorkspace(t *testing.T) {
	parallel(t, 15*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	theirs := w.CreateChild(t, "dev", stack.Unbound)
	requireUntouched := func() {
		t.Helper()
		const fields = "{.metadata.deletionTimestamp}{.metadata.ownerReferences}{.spec.mount}"
		require.Empty(t, jsonPath(t, w.Login, fields, "workspace/dev"))
		theirs.Kubectl("get", "apibindings").Run(t)
	}

	w.Create(t, "dev", "--secrets=false", "--power=Off")
	w.WaitForReason(t, "dev", v1alpha1.ConditionMounted, v1alpha1.ReasonWorkspaceConflict)
	w.Patch(t, "dev", `{"mount":false}`)
	w.WaitForReason(t, "dev", v1alpha1.ConditionMounted, v1alpha1.ReasonDisabled)
	requireUntouched()
	w.Plugin("delete", "dev").Run(t)
	requireUntouched()

	t.Log("once the user's workspace has gone, the Cluster gets its mount, and deletes it in the end")
	w.Kubectl("delete", "workspace", "dev", "--wait=false").Run(t)
	w.Create(t, "dev", "--secrets=false", "--power=Off")
	w.WaitForReason(t, "dev", v1alpha1.ConditionMounted, v1alpha1.ReasonMounted)
	w.Plugin("delete", "dev").Run(t)
	w.Wait(t, "delete", "workspace", "dev")
}
