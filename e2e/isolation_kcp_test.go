//go:build e2e

package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// startFakeFront starts a server that counts its requests. Its certificate has a front's name, and its own authority.
func startFakeFront(t *testing.T) (server *httptest.Server, authority string, requests *atomic.Int32) {
	t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey(v1alpha1.URLServerName, nil, nil)
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(chain, key)
	require.NoError(t, err)
	requests = new(atomic.Int32)
	server = httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, string(chain), requests
}

// pointMount makes a child workspace a mount of any URL, as its parent's admin can.
func pointMount(t *testing.T, parent stack.Workspace, child, url string) {
	t.Helper()
	annotation := fmt.Sprintf(`experimental.tenancy.kcp.io/mount={"status":{"url":%q}}`, url)
	parent.Kubectl("annotate", "--overwrite", "workspace", child, annotation).Run(t)
}

// withoutWorkspace returns a configuration for paths that name no workspace.
func withoutWorkspace(t *testing.T, login stack.Login) *rest.Config {
	t.Helper()
	config := login.Config(t)
	config.Host, _, _ = strings.Cut(config.Host, "/clusters/")
	return config
}

func logicalClusterOf(t *testing.T, w stack.Workspace) string {
	t.Helper()
	return jsonPath(t, w.Login, `{.metadata.annotations.kcp\.io/cluster}`, "namespace/default")
}

// TestKCPGuards checks the guards that Slipway adds to the kcp of "up".
func TestKCPGuards(t *testing.T) {
	parallel(t, 10*time.Second)
	alice, bob := shared.Workspace(t, stack.Unbound, "alice"), shared.Workspace(t, stack.Unbound, "bob")
	alice.CreateChild(t, "child", stack.Unbound)

	t.Run("the cache server is for kcp alone", func(t *testing.T) {
		const exports = "/services/cache/shards/*/clusters/*/apis/apis.kcp.io/v1alpha1/apiexports"
		for _, token := range []string{"", shared.Token("alice")} {
			for _, method := range []string{http.MethodGet, http.MethodPost} {
				code, _ := request(t, withoutWorkspace(t, alice.WithToken(t, token)), method, exports, "{}", nil)
				require.Equal(t, http.StatusUnauthorized, code, method)
			}
		}
	})

	t.Run("etcd asks for a certificate", testEtcdRequiresCertificate)

	t.Run("impersonation gives nothing outside the workspace", func(t *testing.T) { testKCPImpersonation(t, alice) })

	t.Run("a workspace's owner cannot be rewritten", func(t *testing.T) {
		const owner = `experimental.tenancy.kcp.io/owner={"username":"x","groups":["system:masters"]}`
		alice.Kubectl("annotate", "--overwrite", "workspace", "child", owner).Fails(t, "reserved annotation")
		alice.In(t, alice.Path+":child").Kubectl("annotate", "--overwrite", "logicalcluster", "cluster", owner).
			Fails(t, "forbidden")
	})

	t.Run("an export's owner writes only where a claim is accepted", func(t *testing.T) {
		testExportClaims(t, alice, bob)
	})

	t.Run("a tenant has no metrics and no profiles", func(t *testing.T) {
		export := "/services/apiexport/" + logicalClusterOf(t, alice) + "/mine/clusters/*"
		for _, path := range []string{"/metrics", "/metrics/slis", "/debug/pprof/goroutine", "/debug/flags/v"} {
			for _, prefix := range []string{"/clusters/" + alice.Path, "/clusters/root", export} {
				assertStatus(t, http.StatusForbidden, withoutWorkspace(t, alice.Login), prefix+path)
			}
		}
	})

	t.Run("a tenant is no initializer", func(t *testing.T) {
		alice.Apply(t, `{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: mine},
  spec: {initializer: true}}`)
		path := "/services/initializingworkspaces/" + logicalClusterOf(t, alice) +
			":mine/clusters/*/apis/core.kcp.io/v1alpha1/logicalclusters"
		code, body := get(t, withoutWorkspace(t, alice.Login), path)
		require.Equal(t, http.StatusForbidden, code)
		require.Contains(t, body, "only kcp's admins")
	})

	t.Run("a mount leads only to a known front", func(t *testing.T) { testMountTargets(t, alice) })
}

func testEtcdRequiresCertificate(t *testing.T) {
	ports := regexp.MustCompile(`--embedded-etcd-\w+-port=(\d+)`).
		FindAllStringSubmatch(readProc(t, shared.PID(t, "kcp", ""), "cmdline"), -1)
	require.Len(t, ports, 2)
	secrets := filepath.Join(shared.Dir, "kcp", "etcd-server", "secrets")
	authority, err := cert.NewPool(secrets + "/ca/cert.pem")
	require.NoError(t, err)
	own, err := tls.LoadX509KeyPair(secrets+"/client/cert.pem", secrets+"/client/key.pem")
	require.NoError(t, err)
	getVersion := func(port string, login ...tls.Certificate) error {
		transport := &http.Transport{
			TLSClientConfig:   &tls.Config{RootCAs: authority, Certificates: login},
			DisableKeepAlives: true,
		}
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://localhost:"+port+"/version", nil)
		require.NoError(t, err)
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
	for _, port := range ports {
		require.Error(t, getVersion(port[1]), port[0])
		require.NoError(t, getVersion(port[1], own), port[0])
	}
}

func testKCPImpersonation(t *testing.T, alice stack.Workspace) {
	for _, group := range []string{"system:masters", "system:kcp:admin", "system:kcp:logical-cluster-admin"} {
		alice.Kubectl("get", "--raw", "/clusters/"+alice.Path+"/api/v1/namespaces", "--as=x", "--as-group="+group).
			Fails(t, "only kcp's admins")
	}
	asBob := http.Header{"Impersonate-User": {"bob"}}
	code, body := request(t, alice.Config(t), http.MethodPost, "/apis/apis.kcp.io/v1alpha1/apibindings", "{}", asBob)
	require.Equal(t, http.StatusForbidden, code)
	require.Contains(t, body, "kcp's own kinds")
	asForeign := http.Header{
		"Impersonate-User": {"x"},
		"Impersonate-Extra-Authentication.kubernetes.io%2fcluster-name": {"root"},
	}
	_, body = request(t, alice.Config(t), http.MethodGet, "/api/v1/namespaces", "", asForeign)
	require.Contains(t, body, "extra fields")

	alice.Kubectl("create", "clusterrolebinding", "member", "--clusterrole=cluster-admin", "--user=member").Run(t)
	alice.Kubectl("create", "configmap", "c", "--as=member").Retry(t)
	shared.Admin(t, alice.Path).Kubectl("get", "namespaces", "--as=x", "--as-group=system:masters").Run(t)
}

func testExportClaims(t *testing.T, alice, bob stack.Workspace) {
	const claim = "{resource: configmaps, all: true"
	alice.Apply(t, `{apiVersion: apis.kcp.io/v1alpha1, kind: APIExport, metadata: {name: mine},
  spec: {permissionClaims: [`+claim+`}]}}`)
	alice.Apply(t, fmt.Sprintf(`{apiVersion: apis.kcp.io/v1alpha1, kind: APIBinding, metadata: {name: mine},
  spec: {reference: {export: {path: %q, name: mine}}, permissionClaims: [%s, state: Accepted}]}}`, alice.Path, claim))
	create := func(in stack.Workspace) (int, string) {
		path := fmt.Sprintf("/services/apiexport/%s/mine/clusters/%s/api/v1/namespaces/default/configmaps",
			logicalClusterOf(t, alice), logicalClusterOf(t, in))
		return request(t, withoutWorkspace(t, alice.Login), http.MethodPost, path,
			`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"planted"}}`, nil)
	}
	stack.Eventually(t, "a write where the claim is accepted", func() error {
		code, body := create(alice)
		return stack.Expect(code == http.StatusCreated, "%d %s", code, body)
	})
	code, body := create(bob)
	require.Equal(t, http.StatusForbidden, code, body)
	bob.Kubectl("get", "configmap", "planted").Fails(t, "not found")
}

func testMountTargets(t *testing.T, alice stack.Workspace) {
	server, authority, requests := startFakeFront(t)
	mount := alice.In(t, alice.Path+":child").Config(t)
	waitForStatus := func(want int) {
		t.Helper()
		stack.Eventually(t, fmt.Sprint("the mount to answer ", want), func() error {
			code, body := get(t, mount, "/api/v1/nodes")
			refusedByRBAC := code == http.StatusForbidden && !strings.Contains(body, "Slipway front")
			return stack.Expect(code == want && !refusedByRBAC, "%d %s", code, body)
		})
	}
	pointMount(t, alice, "child", server.URL+"/services/slipway/x")
	waitForStatus(http.StatusForbidden)

	_, another, _ := startFakeFront(t)
	shared.TrustFront(t, server.Listener.Addr().String(), another)
	waitForStatus(http.StatusBadGateway) // as when another program has taken a front's port
	require.Zero(t, requests.Load())

	shared.TrustFront(t, server.Listener.Addr().String(), authority)
	waitForStatus(http.StatusOK)
	require.EqualValues(t, 1, requests.Load())
}
