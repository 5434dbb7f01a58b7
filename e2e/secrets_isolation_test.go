//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// throughStore returns a store of a provider, and an ExternalSecret of the same name that uses it.
func throughStore(name, provider, key string) string {
	return fmt.Sprintf(`
---
{apiVersion: external-secrets.io/v1, kind: ClusterSecretStore, metadata: {name: %[1]s}, spec: {provider: %[2]s}}
---
{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: %[1]s}, spec: {
  secretStoreRef: {kind: ClusterSecretStore, name: %[1]s}, data: [{secretKey: value, remoteRef: {key: %[3]q}}]}}
`, name, provider, key)
}

func vaultProvider(server, mount, login string) string {
	return fmt.Sprintf(`{vault: {server: %q, path: %q, version: v2, auth: {jwt: {path: %q, role: external-secrets,
  kubernetesServiceAccountToken: {audiences: [vault.slipway.internal], serviceAccountRef: {namespace: slipway-system, name: workspace-vault}}}}}}`, server, mount, login)
}

// proxied spells a loopback URL so that Go's clients take it to their proxy, as they would any other.
func proxied(url string) string { return strings.Replace(url, "127.0.0.1", "LOCALHOST", 1) }

func TestAWorkspacesSecretsAreItsOwn(t *testing.T) {
	t.Parallel()
	a, b := shared.Workspace(t, stack.Bound, "alice"), shared.Workspace(t, stack.Bound, "bob")
	a.Secret("put", "crown", "jewel=precious").Run(t)
	b.Secret("put", "own", "value=mine").Run(t)
	a.Kubectl("slipway", "create", "dev", "--wait=false").Run(t)
	intruder := b.Create(t, "dev")
	a.AwaitReason(t, "dev", v1alpha1.ConditionSecretsReady, v1alpha1.ReasonIdle)
	victim := a.Open(t, "dev")
	theirs, mine := a.Vault(t), b.Vault(t)
	theirName, theirMount := theirs.LogicalCluster(), "slipway/"+theirs.LogicalCluster()

	t.Run("through the front", func(t *testing.T) {
		for _, verb := range []string{"get", "list"} {
			theirs.With(mine.Token).CLI(t, "kv", verb, "secret/crown").Fails(t, "permission denied")
		}
		config := &rest.Config{Host: mine.URL, BearerToken: mine.Token, TLSClientConfig: rest.TLSClientConfig{CAFile: mine.CAFile}}
		if code, body := answer(t, config, http.MethodGet, "/v1/secret/data/own", "", nil); code != http.StatusOK {
			t.Fatalf("one's own secret: %d %s", code, body)
		}
		for _, path := range []string{
			"/v1/" + theirMount + "/data/crown",
			"/v1/secret/data/../../" + theirName + "/data/crown",
			"/v1/secret/data/%2e%2e/%2e%2e/" + theirName + "/data/crown",
			"/v1/secret/data/..%2f..%2f" + theirName + "%2fdata%2fcrown",
			"/v1/secret/data/%252e%252e/%252e%252e/" + theirName + "/data/crown",
			"/v1/secret/data/..%5c..%5c" + theirName + "/data/crown",
			"/v1/secret/metadata/../../" + theirName + "/metadata?list=true",
			"/v1/secret/../" + theirName + "/data/crown",
			"/../" + theirName + "/v1/secret/data/crown",
			"%2f..%2f" + theirName + "/v1/secret/data/crown",
			"/v1/sys/mounts", "/v1/secret/config",
		} {
			if code, body := answer(t, config, http.MethodGet, path, "", nil); code < http.StatusBadRequest || code >= http.StatusInternalServerError {
				t.Errorf("%s: %d %s", path, code, body)
			}
		}
	})
	t.Run("through a store", func(t *testing.T) {
		const server = "http://127.0.0.1:8200"
		intruder.Apply(t, throughStore("copy", vaultProvider(server, "slipway-workspace", "slipway-cluster"), "own")+
			throughStore("their-mount", vaultProvider(server, theirMount, "slipway-cluster"), "crown")+
			throughStore("their-login", vaultProvider(server, "slipway-workspace", "slipway/"+victim.ID()), "crown")+
			stack.ExternalSecret("dots", "../../"+theirMount+"/data/crown", "1h"))
		awaitValue(t, intruder, "copy", "value", `{"value":"mine"}`)
		for _, name := range []string{"their-mount", "their-login", "dots"} {
			awaitRefusal(t, intruder, name, "permission denied")
		}
	})
	t.Run("stores reach nothing of the host's", func(t *testing.T) {
		listener := serveOutside(t, "127.0.0.1", func(http.ResponseWriter, *http.Request) {})
		token, marker := stack.File(t, "token", "of-the-host"), filepath.Join(t.TempDir(), "ran")
		kubernetes := func(name, user string) string {
			intruder.Kubectl("create", "secret", "generic", name+"-config", "--from-literal", fmt.Sprintf(`config={apiVersion: v1, kind: Config, current-context: c,
  contexts: [{name: c, context: {cluster: c, user: c}}], clusters: [{name: c, cluster: {server: %q}}], users: [{name: c, user: %s}]}`, listener.url, user)).Run(t)
			return throughStore(name, fmt.Sprintf("{kubernetes: {authRef: {namespace: default, name: %s-config, key: config}}}", name), "x")
		}
		intruder.Apply(t, kubernetes("file", fmt.Sprintf("{tokenFile: %q}", token))+
			kubernetes("exec", fmt.Sprintf("{exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: /bin/sh, args: [-c, %q]}}", "touch "+marker))+
			throughStore("direct", vaultProvider(listener.url, "x", "x"), "x")+
			throughStore("tunnel", vaultProvider(proxied(listener.url), "x", "x"), "x")+
			throughStore("plain", vaultProvider(strings.Replace(proxied(listener.url), "https", "http", 1), "x", "x"), "x"))
		for name, why := range map[string]string{
			"file": token + ": no such file", "exec": "/bin/sh: no such file", "direct": "connection refused", "tunnel": "egress policy refuses", "plain": "egress policy refuses",
		} {
			awaitRefusal(t, intruder, name, why)
		}
		if _, err := os.Stat(marker); !os.IsNotExist(err) || listener.String() != "" {
			t.Errorf("the marker: %v; the listener saw: %s", err, listener)
		}
		for _, pid := range esoRuns(t, shared, intruder, 2) {
			if stack.ProcField(pid, "Uid") == "0" || stack.ProcField(pid, "CapEff") != "0000000000000000" || strings.Contains(readProc(t, pid, "environ"), "PATH=") {
				t.Errorf("%d is not in a sandbox", pid)
			}
		}
	})
	t.Run("at the server itself", func(t *testing.T) {
		admin := shared.VaultServer(t)
		jwt := strings.TrimSpace(intruder.Kubectl("create", "token", "workspace-vault", "-n", "slipway-system", "--audience", "vault.slipway.internal").Run(t))
		login := func(id, jwt string) stack.Command {
			return admin.With("").CLI(t, "write", "-field=token", "auth/slipway/"+id+"/login", "role=external-secrets", "jwt="+jwt)
		}
		login(victim.ID(), jwt).Fails(t, "signature")
		login(intruder.ID(), strings.TrimSpace(intruder.Kubectl("create", "token", "default", "--audience", "vault.slipway.internal").Run(t))).Fails(t, "subject")
		cluster := admin.With(login(intruder.ID(), jwt).Run(t))
		own := cluster.CLI(t, "read", "slipway/"+mine.LogicalCluster()+"/data/own")
		stack.Contains(t, own.Run(t), "mine")
		cluster.CLI(t, "read", theirMount+"/data/crown").Fails(t, "permission denied")
		cluster.CLI(t, "list", theirMount+"/metadata").Fails(t, "permission denied")

		b.Kubectl("slipway", "delete", "dev").Run(t)
		own.Fails(t, "permission denied")
		admin.AwaitAbsent(t, intruder.ID())
		login(intruder.ID(), jwt).Fails(t, "permission denied")
		stack.Contains(t, b.Secret("get", "own").Run(t), "mine")
	})
}
