//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// vaultServerTest is a host that supervises its own vault server, which has the secret "db".
type vaultServerTest struct {
	host *stack.Standalone
	w    stack.Workspace
	c    stack.Cluster
	// keyFile has the unseal key, and folder the server's data.
	keyFile, folder string
}

func TestTheSupervisedVault(t *testing.T) {
	parallel(t, 90*time.Second)
	host := stack.NewStandalone(t, shared)
	v := &vaultServerTest{host: host, keyFile: filepath.Join(t.TempDir(), "unseal"), folder: host.Dir + "/vault"}
	v.startWithoutComponents(t)

	t.Run("its key is where the operator chose, and it has no root token", func(t *testing.T) {
		info, err := os.Stat(v.keyFile)
		require.NoError(t, err)
		assert.Equal(t, fs.FileMode(0o600), info.Mode())
		server := host.VaultServer(t)
		for _, accessor := range tokenAccessors(t, server) {
			stack.Contains(t, server.CLI(t, "token", "lookup", "-accessor", "--", accessor).Run(t),
				"[default slipway-host]")
		}
	})
	t.Run("an outage", v.testOutage)
	t.Run("lost data, and an older copy", v.testLostData)
	t.Run("a binding that goes without finalizing its Vault loses nothing", v.testOrphanedVault)
	t.Run("a reset, and a first start that was killed", v.testReset)
}

// startWithoutComponents starts the host with no vault server and no ESO to be found, and then provides them in turn.
func (v *vaultServerTest) startWithoutComponents(t *testing.T) {
	host, path := v.host, t.TempDir()
	host.Install(t)
	host.StartFront(t)
	host.Env = []string{
		"PATH=" + path, "XDG_CACHE_HOME=" + t.TempDir(),
		"SLIPWAY_VAULT=", "SLIPWAY_EXTERNAL_SECRETS=", "MAMBA_EXE=", "CONDA_EXE=",
	}
	host.StartProvider(t, "--k3s", component(t, "k3s"), "--vault-key-file", v.keyFile)
	v.w = host.Workspace(t)

	t.Log("with no server, clusters work, and say what to install")
	v.c = v.w.Create(t, "dev", "--mount=false")
	waitForSecretsReady(t, v.w, v1alpha1.ReasonNotInstalled, "bao", "micromamba")
	v.w.Secret("list").Fails(t, "bao", "micromamba")

	t.Log("a server that appears on PATH is started")
	require.NoError(t, os.Symlink(component(t, "vault"), filepath.Join(path, "vault")))
	v.w.Vault(t)
	v.w.Secret("put", "db", "password=one").Run(t)
	waitForSecretsReady(t, v.w, v1alpha1.ReasonNotInstalled, "install Go")

	t.Log("it serves without the provider, and the next provider adopts it and finds ESO")
	host.StopProvider(t)
	server := host.PID(t, "vault", "")
	assert.Equal(t, "one", vaultPassword(t, v.w, "db"))
	host.Env = nil
	host.StartProvider(t)
	waitForSecretsReady(t, v.w, v1alpha1.ReasonIdle)
	assert.Equal(t, server, host.PID(t, "vault", ""))

	v.c.Apply(t, stack.ExternalSecretYAML("before", "db", "1s"))
	waitForSecretValue(t, v.c, "before", "password", "one")
}

func (v *vaultServerTest) testOutage(t *testing.T) {
	t.Log("the cluster serves, and its Secrets stay")
	server := v.host.PID(t, "vault", "")
	thaw := stack.Freeze(t, v.host.PID(t, "provider", ""))
	stack.Kill(t, server)
	v.c.Apply(t, stack.ExternalSecretYAML("meanwhile", "db", "1h"))
	waitForWarning(t, v.c, "meanwhile", "does not answer")
	waitForWarning(t, v.c, "before", "does not answer")
	waitForSecretValue(t, v.c, "before", "password", "one")
	v.w.Secret("get", "db").Fails(t, "cannot be used now")
	eso := v.host.WaitForPIDs(t, "eso", v.c.ID(), 2)

	t.Log("the server comes back unsealed, and ESO is restarted so that it does not wait out its back-off")
	start := time.Now()
	thaw()
	waitForSecretValue(t, v.c, "meanwhile", "password", "one")
	assert.Less(t, time.Since(start), 30*time.Second)
	stack.Eventually(t, "a new controller", func() error {
		return stack.Expect(!stack.Alive(eso[0]) || !stack.Alive(eso[1]), "both old processes are running")
	})
}

func (v *vaultServerTest) testLostData(t *testing.T) {
	w := v.w
	moveDataAway := func(to string) {
		t.Helper()
		server := v.host.PID(t, "vault", "")
		stack.Freeze(t, server)
		require.NoError(t, os.Rename(v.folder, to))
		stack.Kill(t, server)
		waitForSecretsReady(t, w, v1alpha1.ReasonVaultUnavailable)
	}

	t.Log("the server is not started empty, and holds up no cluster")
	moveDataAway(v.folder + ".older")
	stack.Contains(t, doctor(t, v.host.Instance), "FAIL  vault data", "is empty", v.keyFile)
	requireAuthenticated(t, w.Create(t, "other", "--mount=false").Login)
	w.Plugin("delete", "--purge", "other").Run(t)
	require.NoError(t, os.CopyFS(v.folder+".copy", os.DirFS(v.folder+".older")))
	require.NoError(t, os.Rename(v.folder+".copy", v.folder))
	waitForSecretsReady(t, w, v1alpha1.ReasonStoreValid)
	assert.Equal(t, "one", vaultPassword(t, w, "db"))

	t.Log("an older copy gets today's policies, even while a user's finalizer holds the Vault")
	patchVault := func(operation string) {
		w.Kubectl("patch", "vault", v1alpha1.VaultName, "--type=json", "-p", "["+operation+"]").Run(t)
	}
	patchVault(`{"op":"add","path":"/metadata/finalizers/0","value":"example.com/hold"}`)
	w.Kubectl("delete", "vault", v1alpha1.VaultName, "--wait=false").Run(t)
	w.Patch(t, "dev", `{"secrets":{"paths":["narrow"]}}`)
	waitForSecretsReady(t, w, v1alpha1.ReasonStoreValid)
	moveDataAway(v.folder + ".newer")
	require.NoError(t, os.Rename(v.folder+".older", v.folder))
	waitForSecretsReady(t, w, v1alpha1.ReasonStoreValid)
	v.host.VaultServer(t).CLI(t, "policy", "read", "slipway-cluster-"+v.c.ID()).Retry(t, "narrow")
	patchVault(`{"op":"remove","path":"/metadata/finalizers/0"}`)
}

func (v *vaultServerTest) testOrphanedVault(t *testing.T) {
	host, w := v.host, v.w
	w.Plugin("delete", "dev").Run(t)
	name := w.Vault(t).LogicalCluster()
	unbindWithoutFinalizers := func() {
		t.Helper()
		host.StopProvider(t)
		for object := range strings.FieldsSeq(w.Kubectl("get", "vaults,deletedclusters", "-o", "name").Run(t)) {
			w.Kubectl("patch", object, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`).Run(t)
		}
		w.Kubectl("delete", "apibinding", v1alpha1.ExportName).Run(t)
		host.StartProvider(t)
		stack.Eventually(t, "an orphaned vault", func() error {
			orphans := host.Status(t).OrphanedVaults
			return stack.Expect(len(orphans) == 1 && orphans[0].LogicalCluster == name, "there are %v", orphans)
		})
	}

	discard := host.Slipway("vault", "discard", name)
	discard.Fails(t, "no orphaned vault")
	unbindWithoutFinalizers()
	host.Bind(t, w)
	assert.Equal(t, "one", vaultPassword(t, w, "db"))

	unbindWithoutFinalizers()
	discard.Run(t)
	host.VaultServer(t).WaitForRemoval(t, name)
}

func (v *vaultServerTest) testReset(t *testing.T) {
	v.host.StopProvider(t)
	stack.Contains(t, v.host.Slipway("vault", "reset").Run(t), v.keyFile+".old-", v.folder+".old-")

	// The folder is now made to look like that of a first start that was killed after it had initialized the storage.
	old, err := filepath.Glob(v.folder + ".old-*")
	require.NoError(t, err)
	require.NoError(t, os.CopyFS(filepath.Join(v.folder, "data"), os.DirFS(filepath.Join(old[0], "data"))))
	writeFile(t, filepath.Join(v.folder, "server.json"), `{"format": 1, "data": {"setup": {}}}`)

	v.host.StartProvider(t)
	v.host.Bind(t, v.w)
	v.w.Secret("put", "db", "password=anew").Retry(t)
}

func tokenAccessors(t *testing.T, server stack.VaultLogin) (accessors []string) {
	t.Helper()
	listing := server.CLI(t, "list", "-format=json", "auth/token/accessors").Run(t)
	require.NoError(t, json.Unmarshal([]byte(listing), &accessors))
	return accessors
}

func TestAnExternalVault(t *testing.T) {
	parallel(t, 45*time.Second)
	root, auditLog := stack.ExternalVault(t)
	token := root.ProviderToken(t)
	tokenFile := stack.File(t, "token", "\ufeff"+token+"\r\n")
	host := stack.StartStandalone(t, shared,
		"--vault-address", root.URL, "--vault-ca-file", root.CAFile, "--vault-token-file", tokenFile)
	w := host.Workspace(t)
	w.Secret("put", "db", "password=one").Run(t)

	host.Flags = nil // the state folder remembers the server
	host.RestartProvider(t, "--egress-allow", "127.0.0.1")
	c := w.Create(t, "dev", "--mount=false")
	assert.Zero(t, host.Status(t).PID("vault", ""), "a server is supervised too")
	engine := w.Vault(t).LogicalCluster()

	t.Run("refreshes leave no tokens behind", func(t *testing.T) { testRefreshTokens(t, c, root, auditLog, engine) })
	t.Run("the token can be replaced", func(t *testing.T) {
		writeFile(t, tokenFile, root.ProviderToken(t))
		root.CLI(t, "token", "revoke", token).Run(t)
		w.Secret("put", "db", "password=two").Run(t)
	})
	t.Run("another store works through the egress proxy", func(t *testing.T) {
		root.CLI(t, "kv", "put", "secret/elsewhere", "a=1").Run(t)
		c.Apply(t, secretYAML("token", "token", root.Token), secretYAML("ca", "ca", readFile(t, root.CAFile)))
		c.Apply(t, storeAndSecretYAML("other", fmt.Sprintf(`{vault: {server: %q, path: secret,
  auth: {tokenSecretRef: {namespace: default, name: token, key: token}},
  caProvider: {type: Secret, namespace: default, name: ca, key: ca}}}`, viaProxy(root.URL)), "elsewhere"))
		waitForSecretValue(t, c, "other", "value", `{"a":"1"}`)
	})
	t.Run("with the documented policy, unbinding removes all that Slipway made", func(t *testing.T) {
		c.Apply(t, stack.ExternalSecretYAML("last", "db", "1h"))
		secretData(t, c.Login, "last", "password")
		root.CLI(t, "list", "identity/entity/id").Run(t)
		w.Kubectl("delete", "apibinding", v1alpha1.ExportName).Run(t)
		root.WaitForRemoval(t, engine)
		root.WaitForRemoval(t, c.ID())
		root.CLI(t, "list", "identity/entity/id").Fails(t, "No value found")
	})
}

func testRefreshTokens(t *testing.T, c stack.Cluster, root stack.VaultLogin, auditLog, engine string) {
	tokensAfter := func(refreshes int) int {
		stack.Eventually(t, fmt.Sprint(refreshes, " refreshes"), func() error {
			// Each request has two entries, and one request was the write.
			reads := strings.Count(readFile(t, auditLog), `"path":"slipway/`+engine+`/data/db"`)/2 - 1
			return stack.Expect(reads >= refreshes, "there were %d", reads)
		})
		return len(tokenAccessors(t, root))
	}
	c.Apply(t, stack.ExternalSecretYAML("db", "db", "200ms"))
	early := tokensAfter(10)
	for n := range 10 {
		c.Apply(t, stack.ExternalSecretYAML(fmt.Sprint("busy-", n), "db", "200ms"))
	}
	assert.LessOrEqual(t, tokensAfter(150), early)
	c.Kubectl("delete", "externalsecrets", "--all").Run(t)
}
