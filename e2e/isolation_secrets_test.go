//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/e2e/internal/stack"
)

// storeAndSecretYAML returns a store with a provider, and an ExternalSecret of the same name that uses the store.
func storeAndSecretYAML(name, provider, key string) string {
	return fmt.Sprintf(`
{apiVersion: external-secrets.io/v1, kind: ClusterSecretStore, metadata: {name: %[1]s}, spec: {provider: %[2]s}}
---
{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: %[1]s}, spec: {
  secretStoreRef: {kind: ClusterSecretStore, name: %[1]s}, data: [{secretKey: value, remoteRef: {key: %[3]q}}]}}
`, name, provider, key)
}

func vaultProvider(server, mount, login string) string {
	return fmt.Sprintf(`{vault: {server: %q, path: %q, version: v2, auth: {jwt: {path: %q, role: external-secrets,
  kubernetesServiceAccountToken: {
    audiences: [vault.slipway.internal], serviceAccountRef: {namespace: slipway-system, name: workspace-vault}}}}}}`,
		server, mount, login)
}

// viaProxy spells a loopback URL so that Go's clients send it to their proxy, as they would any other URL.
func viaProxy(url string) string { return strings.Replace(url, "127.0.0.1", "LOCALHOST", 1) }

func TestAWorkspacesSecretsAreItsOwn(t *testing.T) {
	parallel(t, 25*time.Second)
	alice, bob := shared.Workspace(t, stack.Bound, "alice"), shared.Workspace(t, stack.Bound, "bob")
	alice.Secret("put", "crown", "jewel=precious").Run(t)
	bob.Secret("put", "own", "value=mine").Run(t)
	neighbour := alice.Create(t, "dev", "--mount=false", "--power=Off")
	c := bob.Create(t, "dev", "--mount=false")
	admin := shared.VaultServer(t)
	admin.CLI(t, "auth", "list").Retry(t, neighbour.ID())
	theirs, mine := alice.Vault(t), bob.Vault(t)
	theirMount := "slipway/" + theirs.LogicalCluster()

	t.Run("through the front", func(t *testing.T) { testVaultPaths(t, mine, theirs) })
	t.Run("through a store", func(t *testing.T) {
		const server = "http://127.0.0.1:8200" // on the loopback of ESO's sandbox
		c.Apply(t,
			storeAndSecretYAML("copy", vaultProvider(server, "slipway-workspace", "slipway-cluster"), "own"),
			storeAndSecretYAML("their-mount", vaultProvider(server, theirMount, "slipway-cluster"), "crown"),
			storeAndSecretYAML("their-login", vaultProvider(server, "slipway-workspace", "slipway/"+neighbour.ID()),
				"crown"),
			stack.ExternalSecretYAML("dots", "../../"+theirMount+"/data/crown", "1h"))
		waitForSecretValue(t, c, "copy", "value", `{"value":"mine"}`)
		for _, name := range []string{"their-mount", "their-login", "dots"} {
			waitForWarning(t, c, name, "permission denied")
		}
	})
	t.Run("stores reach nothing of the host's", func(t *testing.T) { testStoresAreSandboxed(t, c) })
	t.Run("at the server itself", func(t *testing.T) {
		const audience = "--audience=vault.slipway.internal"
		jwt := newToken(t, c.Login, "workspace-vault", "-n", "slipway-system", audience)
		login := func(id, jwt string) stack.Command {
			path := "auth/slipway/" + id + "/login"
			return admin.WithToken("").CLI(t, "write", "-field=token", path, "role=external-secrets", "jwt="+jwt)
		}
		login(neighbour.ID(), jwt).Fails(t, "signature")
		login(c.ID(), newToken(t, c.Login, "default", audience)).Fails(t, "subject")

		cluster := admin.WithToken(login(c.ID(), jwt).Run(t))
		readOwn := cluster.CLI(t, "read", "slipway/"+mine.LogicalCluster()+"/data/own")
		stack.Contains(t, readOwn.Run(t), "mine")
		cluster.CLI(t, "read", theirMount+"/data/crown").Fails(t, "permission denied")
		cluster.CLI(t, "list", theirMount+"/metadata").Fails(t, "permission denied")

		t.Log("deleting the cluster revokes its token and its login, and leaves the secrets")
		bob.Plugin("delete", "dev").Run(t)
		readOwn.Fails(t, "permission denied")
		admin.WaitForRemoval(t, c.ID())
		login(c.ID(), jwt).Fails(t, "permission denied")
		stack.Contains(t, bob.Secret("get", "own").Run(t), "mine")
	})
}

func testVaultPaths(t *testing.T, mine, theirs stack.VaultLogin) {
	for _, verb := range []string{"get", "list"} {
		theirs.WithToken(mine.Token).CLI(t, "kv", verb, "secret/crown").Fails(t, "permission denied")
	}

	config := &rest.Config{Host: mine.URL, BearerToken: mine.Token}
	config.CAFile = mine.CAFile
	assertStatus(t, http.StatusOK, config, "/v1/secret/data/own")
	name := theirs.LogicalCluster()
	for _, path := range []string{
		"/v1/slipway/" + name + "/data/crown",
		"/v1/secret/data/../../" + name + "/data/crown",
		"/v1/secret/data/%2e%2e/%2e%2e/" + name + "/data/crown",
		"/v1/secret/data/..%2f..%2f" + name + "%2fdata%2fcrown",
		"/v1/secret/data/%252e%252e/%252e%252e/" + name + "/data/crown",
		"/v1/secret/data/..%5c..%5c" + name + "/data/crown",
		"/v1/secret/metadata/../../" + name + "/metadata?list=true",
		"/v1/secret/../" + name + "/data/crown",
		"/../" + name + "/v1/secret/data/crown",
		"%2f..%2f" + name + "/v1/secret/data/crown",
		"/v1/sys/mounts",
		"/v1/secret/config",
	} {
		code, body := get(t, config, path)
		assert.Equal(t, 4, code/100, "%s: %d %s", path, code, body)
	}
}

func testStoresAreSandboxed(t *testing.T, c stack.Cluster) {
	server := startRecordingServer(t, "127.0.0.1", func(http.ResponseWriter, *http.Request) {})
	tokenFile, ranFile := stack.File(t, "token", "of-the-host"), filepath.Join(t.TempDir(), "ran")
	withKubeconfig := func(name, user string) string {
		c.Apply(t, secretYAML(name+"-config", "config", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c,
  contexts: [{name: c, context: {cluster: c, user: c}}],
  clusters: [{name: c, cluster: {server: %q}}], users: [{name: c, user: %s}]}`, server.url, user)))
		provider := fmt.Sprintf("{kubernetes: {authRef: {namespace: default, name: %s-config, key: config}}}", name)
		return storeAndSecretYAML(name, provider, "x")
	}
	c.Apply(t,
		withKubeconfig("file", fmt.Sprintf("{tokenFile: %q}", tokenFile)),
		withKubeconfig("exec", fmt.Sprintf(`{exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never,
  command: /bin/sh, args: [-c, %q]}}`, "touch "+ranFile)),
		storeAndSecretYAML("direct", vaultProvider(server.url, "x", "x"), "x"),
		storeAndSecretYAML("tunnel", vaultProvider(viaProxy(server.url), "x", "x"), "x"),
		storeAndSecretYAML("plain", vaultProvider(strings.Replace(viaProxy(server.url), "https", "http", 1), "x", "x"),
			"x"))

	for name, warning := range map[string]string{
		"file":   tokenFile + ": no such file",
		"exec":   "/bin/sh: no such file",
		"direct": "connection refused",
		"tunnel": "egress policy refuses",
		"plain":  "egress policy refuses",
	} {
		waitForWarning(t, c, name, warning)
	}
	assert.NoFileExists(t, ranFile)
	assert.Empty(t, server.recorded())

	for _, pid := range shared.WaitForPIDs(t, "eso", c.ID(), 2) {
		assert.NotEqual(t, "0", stack.ProcField(pid, "Uid"))
		assert.Equal(t, noCapabilities, stack.ProcField(pid, "CapEff"))
		assert.NotContains(t, readProc(t, pid, "environ"), "PATH=")
	}
}
