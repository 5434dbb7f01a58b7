//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestTheSupervisedVault(t *testing.T) {
	t.Parallel()
	host := newOwnHost(t, "root:supervised")
	host.install(t, "--allow-bind", "alice-team")
	host.front(t)
	k3s, err := stack.Component("k3s")
	stack.Must(t, err)
	binary, err := stack.Component("vault")
	stack.Must(t, err)
	path, key := t.TempDir(), filepath.Join(t.TempDir(), "unseal")

	t.Log("with no server to be had, clusters work, and say what to install")
	host.env = []string{"PATH=" + path, "XDG_CACHE_HOME=" + t.TempDir(), "SLIPWAY_VAULT=", "SLIPWAY_EXTERNAL_SECRETS=", "MAMBA_EXE=", "CONDA_EXE="}
	stopProvider := host.provider(t, "--k3s", k3s, "--vault-key-file", key)
	w := host.workspace(t)
	c := w.Create(t, "dev")
	reason := func(reason string) string {
		t.Helper()
		return w.AwaitReason(t, "dev", v1alpha1.ConditionSecretsReady, reason)
	}
	stack.Contains(t, reason(v1alpha1.ReasonNotInstalled), "bao", "micromamba")
	w.Secret("list").Fails(t, "bao", "micromamba")

	t.Log("one that appears on PATH is taken, and ESO when there is one")
	stack.Must(t, os.Symlink(binary, filepath.Join(path, "vault")))
	w.Vault(t)
	w.Secret("put", "db", "password=one").Run(t)
	stack.Eventually(t, "the cluster to miss ESO", func() error {
		message := reason(v1alpha1.ReasonNotInstalled)
		return stack.Holds(strings.Contains(message, "install Go"), "it says: %s", message)
	})
	stopProvider()
	adopted := host.PID(t, "vault", "")
	stack.Contains(t, w.Secret("get", "db").Run(t), "one")
	host.env = nil
	stopProvider = host.provider(t)
	reason(v1alpha1.ReasonIdle)
	if host.PID(t, "vault", "") != adopted {
		t.Error("a provider's restart restarted the vault")
	}

	t.Log("its key is where the operator chose, and it has no root token")
	if info, err := os.Stat(key); err != nil || info.Mode() != 0o600 {
		t.Errorf("the key: %v, %v", info, err)
	}
	server := host.VaultServer(t)
	for _, accessor := range accessors(t, server) {
		if token := server.CLI(t, "token", "lookup", "-accessor", "--", accessor).Run(t); !strings.Contains(token, "[default slipway-host]") {
			t.Errorf("the server has this token:\n%s", token)
		}
	}

	t.Log("while it is away, the cluster serves and its Secrets stay")
	c.Apply(t, stack.ExternalSecret("before", "db", "1s"))
	awaitValue(t, c, "before", "password", "one")
	thaw := stack.Freeze(t, host.PID(t, "provider", ""))
	stack.Kill(t, adopted)
	c.Apply(t, stack.ExternalSecret("meanwhile", "db", "1h"))
	awaitRefusal(t, c, "meanwhile", "does not answer")
	awaitRefusal(t, c, "before", "does not answer")
	awaitValue(t, c, "before", "password", "one")
	w.Secret("get", "db").Fails(t, "cannot be used now")
	backingOff := esoRuns(t, host.Instance, c, 2)

	t.Log("it comes back unsealed, and ESO does not wait out its back-off")
	began := time.Now()
	thaw()
	awaitValue(t, c, "meanwhile", "password", "one")
	if t.Logf("synced after %s", time.Since(began)); time.Since(began) > 30*time.Second {
		t.Error("that is too long")
	}
	stack.Eventually(t, "a new controller", func() error {
		return stack.Holds(!stack.Alive(backingOff[0]) || !stack.Alive(backingOff[1]), "both run")
	})

	t.Log("with its folder gone, it is not started empty")
	folder := filepath.Join(host.Dir, "vault")
	takeAway := func(to string) {
		pid := host.PID(t, "vault", "")
		stack.Freeze(t, pid)
		stack.Must(t, os.Rename(folder, to))
		stack.Kill(t, pid)
		reason(v1alpha1.ReasonVaultUnavailable)
	}
	takeAway(folder + ".older")
	doctor := stack.Slipway("doctor", "--state-dir", host.Dir).Try(t.Context())
	stack.Contains(t, doctor.Stdout, "FAIL  vault data", "is empty", key)
	w.Create(t, "other", "--mount=false").Kubectl("get", "namespaces").Run(t)
	w.Kubectl("slipway", "delete", "other").Run(t)
	stack.Must(t, os.CopyFS(folder+".copy", os.DirFS(folder+".older")))
	stack.Must(t, os.Rename(folder+".copy", folder))
	reason(v1alpha1.ReasonStoreValid)
	stack.Contains(t, w.Secret("get", "db").Run(t), "one")

	t.Log("an older copy of it gets today's policies, also while someone holds the Vault")
	w.Kubectl("patch", "vault", v1alpha1.VaultName, "--type=json", "-p", `[{"op":"add","path":"/metadata/finalizers/0","value":"example.com/hold"}]`).Run(t)
	w.Kubectl("delete", "vault", v1alpha1.VaultName, "--wait=false").Run(t)
	w.Patch(t, "dev", `{"secrets":{"paths":["narrow"]}}`)
	reason(v1alpha1.ReasonStoreValid)
	takeAway(folder + ".newer")
	stack.Must(t, os.Rename(folder+".older", folder))
	reason(v1alpha1.ReasonStoreValid)
	policy := host.VaultServer(t).CLI(t, "policy", "read", "slipway-cluster-"+c.ID())
	stack.Eventually(t, "the narrow policy", func() error {
		text := policy.Run(t)
		return stack.Holds(strings.Contains(text, "narrow"), "it is %s", text)
	})
	w.Kubectl("patch", "vault", v1alpha1.VaultName, "--type=json", "-p", `[{"op":"remove","path":"/metadata/finalizers/0"}]`).Run(t)
	w.Kubectl("slipway", "delete", "dev").Run(t)

	t.Log("a binding that goes without finalizing its Vault loses nothing")
	name := w.Vault(t).LogicalCluster()
	orphan := func() {
		stopProvider()
		for held := range strings.FieldsSeq(w.Kubectl("get", "vaults,deletedclusters", "-o", "name").Run(t)) {
			w.Kubectl("patch", held, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`).Run(t)
		}
		w.Kubectl("delete", "apibinding", "slipway.dev").Run(t)
		stopProvider = host.provider(t)
		stack.Eventually(t, "an orphaned vault", func() error {
			listed := host.Status(t).OrphanedVaults
			return stack.Holds(len(listed) == 1 && listed[0].LogicalCluster == name, "there are %v", listed)
		})
	}
	discard := stack.Slipway("vault", "discard", name, "--state-dir", host.Dir)
	discard.Fails(t, "no orphaned vault")
	orphan()
	w.Kubectl("slipway", "bind", "--export-path", host.home).Run(t)
	stack.Contains(t, w.Secret("get", "db").Run(t), "one")
	orphan()
	discard.Run(t)
	host.VaultServer(t).AwaitAbsent(t, name)

	t.Log("a reset keeps the old server aside, and a first start that was killed is made again")
	stopProvider()
	stack.Contains(t, stack.Slipway("vault", "reset", "--state-dir", host.Dir).Run(t), key+".old-", folder+".old-")
	old, err := filepath.Glob(folder + ".old-*")
	stack.Must(t, err)
	stack.Must(t, os.CopyFS(filepath.Join(folder, "data"), os.DirFS(filepath.Join(old[0], "data"))))
	stack.Must(t, os.WriteFile(filepath.Join(folder, "server.json"), []byte(`{"format": 1, "data": {"setup": {}}}`), 0o600))
	host.provider(t)
	w.Kubectl("slipway", "bind", "--export-path", host.home).Run(t)
	w.Secret("put", "db", "password=anew").Run(t)
}

func accessors(t *testing.T, server stack.VaultLogin) (all []string) {
	t.Helper()
	stack.Must(t, json.Unmarshal([]byte(server.CLI(t, "list", "-format=json", "auth/token/accessors").Run(t)), &all))
	return all
}

func TestAnExternalVault(t *testing.T) {
	t.Parallel()
	root, auditLog := stack.ExternalVault(t)
	token := root.ProviderToken(t)
	tokenFile := stack.File(t, "token", "\ufeff"+token+"\r\n")
	host := newOwnHost(t, "root:external")
	host.install(t, "--allow-bind", "alice-team")
	host.front(t)
	stopProvider := host.provider(t, "--vault-address", root.URL, "--vault-ca-file", root.CAFile, "--vault-token-file", tokenFile, "--egress-allow", "127.0.0.1")
	w := host.workspace(t)
	w.Secret("put", "db", "password=one").Run(t)
	stopProvider()
	host.provider(t, "--egress-allow", "127.0.0.1") // the server is remembered
	c := w.Create(t, "dev", "--mount=false")
	if pid := host.Status(t).PID("vault", ""); pid != 0 {
		t.Errorf("a server is supervised too: %d", pid)
	}

	t.Log("refreshes leave no tokens behind")
	read := []byte(`"path":"slipway/` + w.Vault(t).LogicalCluster() + `/data/db"`)
	tokensAfter := func(refreshes int) int {
		stack.Eventually(t, fmt.Sprint(refreshes, " refreshes"), func() error {
			log, _ := os.ReadFile(auditLog)
			reads := bytes.Count(log, read)/2 - 1 // each request has two entries, and one was the write
			return stack.Holds(reads >= refreshes, "there were %d", reads)
		})
		return len(accessors(t, root))
	}
	c.Apply(t, stack.ExternalSecret("db", "db", "200ms"))
	early := tokensAfter(10)
	var busy strings.Builder
	for n := range 20 {
		busy.WriteString(stack.ExternalSecret(fmt.Sprint("busy-", n), "db", "200ms"))
	}
	c.Apply(t, busy.String())
	if late := tokensAfter(1000); late > early {
		t.Errorf("the server had %d tokens, and has %d", early, late)
	}
	c.Kubectl("delete", "externalsecrets", "--all").Run(t)

	t.Log("the token can be replaced")
	stack.Must(t, os.WriteFile(tokenFile, []byte(root.ProviderToken(t)), 0o600))
	root.CLI(t, "token", "revoke", token).Run(t)
	w.Secret("put", "db", "password=two").Run(t)

	t.Log("another provider works through the egress proxy")
	root.CLI(t, "kv", "put", "secret/elsewhere", "a=1").Run(t)
	c.Kubectl("create", "secret", "generic", "login", "--from-literal", "token="+root.Token, "--from-file", "ca="+root.CAFile).Run(t)
	c.Apply(t, throughStore("other", fmt.Sprintf(`{vault: {server: %q, path: secret, auth: {tokenSecretRef: {namespace: default, name: login, key: token}},
  caProvider: {type: Secret, namespace: default, name: login, key: ca}}}`, proxied(root.URL)), "elsewhere"))
	awaitValue(t, c, "other", "value", `{"a":"1"}`)

	t.Log("with that policy, Slipway removes all that it made")
	name := w.Vault(t).LogicalCluster()
	root.CLI(t, "list", "identity/entity/id").Run(t)
	w.Kubectl("delete", "apibinding", "slipway.dev").Run(t)
	root.AwaitAbsent(t, name)
	root.AwaitAbsent(t, c.ID())
	root.CLI(t, "list", "identity/entity/id").Fails(t, "No value found")
}
