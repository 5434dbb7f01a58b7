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

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// countingFront starts a server with a certificate for the name of a front, from an authority of its own.
func countingFront(t *testing.T) (server *httptest.Server, authority string, requests *atomic.Int32) {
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

// atBase returns a login for paths that name no workspace.
func atBase(t *testing.T, login stack.Login) *rest.Config {
	t.Helper()
	config := login.Config(t)
	config.Host, _, _ = strings.Cut(config.Host, "/clusters/")
	return config
}

func logicalClusterOf(t *testing.T, w stack.Workspace) string {
	t.Helper()
	return w.Kubectl("get", "namespace", "default", "-o", `jsonpath={.metadata.annotations.kcp\.io/cluster}`).Run(t)
}

// TestTheKCPOfUpIsClosed boots no cluster.
func TestTheKCPOfUpIsClosed(t *testing.T) {
	t.Parallel()
	alice, bob := shared.Workspace(t, stack.Unbound, "alice"), shared.Workspace(t, stack.Unbound, "bob")
	alice.Apply(t, "{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: child}}")
	alice.Await(t, "jsonpath={.status.phase}=Ready", "workspace", "child")

	t.Run("the cache server is for kcp alone", func(t *testing.T) {
		const exports = "/services/cache/shards/*/clusters/*/apis/apis.kcp.io/v1alpha1/apiexports"
		for _, token := range []string{"", shared.Token("alice")} {
			for _, method := range []string{http.MethodGet, http.MethodPost} {
				code, _ := answer(t, atBase(t, alice.WithToken(t, token)), method, exports, "{}", nil)
				require.Equal(t, http.StatusUnauthorized, code, method)
			}
		}
	})

	t.Run("etcd asks for a certificate", func(t *testing.T) {
		ports := regexp.MustCompile(`--embedded-etcd-\w+-port=(\d+)`).FindAllStringSubmatch(readProc(t, shared.PID(t, "kcp", ""), "cmdline"), -1)
		require.Len(t, ports, 2)
		secrets := filepath.Join(shared.Dir, "kcp", "etcd-server", "secrets")
		authority, err := cert.NewPool(secrets + "/ca/cert.pem")
		require.NoError(t, err)
		own, err := tls.LoadX509KeyPair(secrets+"/client/cert.pem", secrets+"/client/key.pem")
		require.NoError(t, err)
		ask := func(port string, login ...tls.Certificate) error {
			transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authority, Certificates: login}, DisableKeepAlives: true}
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://localhost:"+port+"/version", nil)
			require.NoError(t, err)
			resp, err := transport.RoundTrip(req)
			if err != nil {
				return err
			}
			return resp.Body.Close()
		}
		for _, port := range ports {
			require.Error(t, ask(port[1]), port[0])
			require.NoError(t, ask(port[1], own), port[0])
		}
	})

	t.Run("impersonation gives nothing outside the workspace", func(t *testing.T) {
		for _, group := range []string{"system:masters", "system:kcp:admin", "system:kcp:logical-cluster-admin"} {
			alice.Kubectl("get", "--raw", "/clusters/"+alice.Path+"/api/v1/namespaces", "--as=x", "--as-group="+group).Fails(t, "only kcp's admins")
		}
		asBob := http.Header{"Impersonate-User": {"bob"}}
		code, body := answer(t, alice.Config(t), http.MethodPost, "/apis/apis.kcp.io/v1alpha1/apibindings", "{}", asBob)
		require.Equal(t, http.StatusForbidden, code)
		require.Contains(t, body, "kcp's own kinds")
		asForeign := http.Header{"Impersonate-User": {"x"}, "Impersonate-Extra-Authentication.kubernetes.io%2fcluster-name": {"root"}}
		_, body = answer(t, alice.Config(t), http.MethodGet, "/api/v1/namespaces", "", asForeign)
		require.Contains(t, body, "extra fields")

		alice.Kubectl("create", "clusterrolebinding", "member", "--clusterrole=cluster-admin", "--user=member").Run(t)
		stack.Eventually(t, "a write as a member of the workspace", func() error {
			return alice.Kubectl("create", "configmap", "c", "--as=member").Try(t.Context()).Err()
		})
		shared.Admin(t, alice.Path).Kubectl("get", "namespaces", "--as=x", "--as-group=system:masters").Run(t)
	})

	t.Run("a workspace's owner cannot be rewritten", func(t *testing.T) {
		const owner = `experimental.tenancy.kcp.io/owner={"username":"x","groups":["system:masters"]}`
		alice.Kubectl("annotate", "--overwrite", "workspace", "child", owner).Fails(t, "reserved annotation")
		alice.In(t, alice.Path+":child").Kubectl("annotate", "--overwrite", "logicalcluster", "cluster", owner).Fails(t, "forbidden")
	})

	t.Run("an export's owner writes only where a claim is accepted", func(t *testing.T) {
		const claim = "{resource: configmaps, all: true"
		alice.Apply(t, "{apiVersion: apis.kcp.io/v1alpha1, kind: APIExport, metadata: {name: mine}, spec: {permissionClaims: ["+claim+"}]}}")
		alice.Apply(t, fmt.Sprintf(`{apiVersion: apis.kcp.io/v1alpha1, kind: APIBinding, metadata: {name: mine},
  spec: {reference: {export: {path: %q, name: mine}}, permissionClaims: [%s, state: Accepted}]}}`, alice.Path, claim))
		create := func(in stack.Workspace) (int, string) {
			path := fmt.Sprintf("/services/apiexport/%s/mine/clusters/%s/api/v1/namespaces/default/configmaps",
				logicalClusterOf(t, alice), logicalClusterOf(t, in))
			return answer(t, atBase(t, alice.Login), http.MethodPost, path, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"planted"}}`, nil)
		}
		stack.Eventually(t, "a write where the claim is accepted", func() error {
			code, body := create(alice)
			return stack.Holds(code == http.StatusCreated, "%d %s", code, body)
		})
		code, body := create(bob)
		require.Equal(t, http.StatusForbidden, code, body)
		bob.Kubectl("get", "configmap", "planted").Fails(t, "not found")
	})

	t.Run("a tenant is no initializer", func(t *testing.T) {
		alice.Apply(t, "{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: mine}, spec: {initializer: true}}")
		path := "/services/initializingworkspaces/" + logicalClusterOf(t, alice) + ":mine/clusters/*/apis/core.kcp.io/v1alpha1/logicalclusters"
		code, body := answer(t, atBase(t, alice.Login), http.MethodGet, path, "", nil)
		require.Equal(t, http.StatusForbidden, code)
		require.Contains(t, body, "only kcp's admins")
	})

	t.Run("a mount leads only to a known front", func(t *testing.T) {
		server, authority, requests := countingFront(t)
		mount := alice.In(t, alice.Path+":child").Config(t)
		answers := func(want int) {
			t.Helper()
			stack.Eventually(t, fmt.Sprint("the mount to answer ", want), func() error {
				code, body := answer(t, mount, http.MethodGet, "/api/v1/nodes", "", nil)
				return stack.Holds(code == want && (code != http.StatusForbidden || strings.Contains(body, "Slipway front")), "%d %s", code, body)
			})
		}
		pointMount(t, alice, "child", server.URL+"/services/slipway/x")
		answers(http.StatusForbidden)

		_, another, _ := countingFront(t)
		shared.TrustFront(t, server.Listener.Addr().String(), another)
		answers(http.StatusBadGateway) // as when another program has taken a front's port
		require.Zero(t, requests.Load())

		shared.TrustFront(t, server.Listener.Addr().String(), authority)
		answers(http.StatusOK)
		require.EqualValues(t, 1, requests.Load())
	})
}
