package stack

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Secret returns a command line of "kubectl slipway secret".
func (w Workspace) Secret(args ...string) Command {
	return w.Plugin(append([]string{"secret"}, args...)...)
}

// ExternalSecretYAML returns an ExternalSecret that extracts a whole secret from the workspace's store.
func ExternalSecretYAML(name, key, refresh string) string {
	return fmt.Sprintf(`
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: %s}
spec:
  refreshInterval: %s
  secretStoreRef: {kind: ClusterSecretStore, name: workspace}
  dataFrom: [{extract: {key: %q}}]
`, name, refresh, key)
}

// VaultLogin is a token at a vault's address, for the server's stock command line.
type VaultLogin struct{ URL, CAFile, Token string }

// WithToken returns the login with another token.
func (v VaultLogin) WithToken(token string) VaultLogin {
	v.Token = strings.TrimSpace(token)
	return v
}

var vaultBinary = sync.OnceValues(func() (string, error) { return Component("vault") })

// CLI returns a command line of bao or vault.
func (v VaultLogin) CLI(t *testing.T, args ...string) Command {
	t.Helper()
	binary, err := vaultBinary()
	require.NoError(t, err)
	return Command{Path: binary, Args: args, Env: []string{
		"HOME=" + t.TempDir(), "VAULT_ADDR=" + v.URL, "VAULT_CACERT=" + v.CAFile, "VAULT_TOKEN=" + v.Token,
		"VAULT_MAX_RETRIES=0",
	}}
}

// Vault returns the workspace's user at its Vault's URL, once the Vault is Ready.
func (w Workspace) Vault(t *testing.T) VaultLogin {
	t.Helper()
	vault := watchUntil(t, w.Login, APIPath+"/vaults", v1alpha1.VaultName, func(vault *v1alpha1.Vault) error {
		conditions := vault.Status.Conditions
		return Expect(meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionReady), "it has %v", conditions)
	})
	return VaultLogin{vault.Status.URL, File(t, "ca.pem", vault.Status.URLCertificateAuthority),
		w.Config(t).BearerToken}
}

// LogicalCluster returns the name of the workspace whose Vault the login leads to.
func (v VaultLogin) LogicalCluster() string { return path.Base(v.URL) }

// VaultServer returns a login to the supervised server itself, which no tenant can reach. Its token may do everything,
// and is made with Slipway's own AppRole.
func (in *Instance) VaultServer(t *testing.T) VaultLogin {
	t.Helper()
	raw, err := os.ReadFile(filepath.Join(in.Dir, "vault.json"))
	require.NoError(t, err)
	var file struct {
		Data struct {
			URL, CA string
			AppRole struct{ RoleID, SecretID string }
		}
	}
	require.NoError(t, json.Unmarshal(raw, &file))
	v := VaultLogin{URL: file.Data.URL, CAFile: File(t, "ca.pem", file.Data.CA)}
	roleID, secretID := "role_id="+file.Data.AppRole.RoleID, "secret_id="+file.Data.AppRole.SecretID
	v = v.WithToken(v.CLI(t, "write", "-field=token", "auth/approle/login", roleID, secretID).Run(t))

	const policy = "slipway-workspace-e2e"
	const allowAll = `path "*" { capabilities = ["create", "read", "update", "delete", "list", "sudo"] }`
	v.CLI(t, "policy", "write", policy, "-").WithStdin(allowAll).Run(t)
	return v.WithToken(v.CLI(t, "token", "create", "-field=token", "-role=slipway-users", "-policy="+policy).Run(t))
}

// ExternalVault starts a server in its development mode, which keeps everything in memory.
func ExternalVault(t *testing.T) (root VaultLogin, auditLog string) {
	t.Helper()
	address, dir := ReserveAddress(t, "127.0.0.1"), t.TempDir()
	root = VaultLogin{URL: "https://" + address, CAFile: filepath.Join(dir, "vault-ca.pem"), Token: "root"}
	cmd := VaultLogin{}.CLI(t, "server", "-dev", "-dev-tls", "-dev-tls-cert-dir", dir, "-dev-listen-address", address,
		"-dev-root-token-id", root.Token, "-dev-no-store-token").Cmd(t.Context())
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's end kills it
	auditLog = filepath.Join(dir, "audit.log")
	root.CLI(t, "audit", "enable", "file", "file_path="+auditLog).Retry(t)
	return root, auditLog
}

// ProviderToken makes a token with just the policy that operators are told to give Slipway.
func (v VaultLogin) ProviderToken(t *testing.T) string {
	t.Helper()
	v.CLI(t, "policy", "write", "slipway", Bin("../config/vault/policy.hcl")).Run(t)
	return v.CLI(t, "token", "create", "-field=token", "-orphan", "-period=1h", "-policy=slipway").Run(t)
}

// WaitForRemoval waits until the server has no engine, login or policy whose name contains text.
func (v VaultLogin) WaitForRemoval(t *testing.T, text string) {
	t.Helper()
	for _, kind := range []string{"secrets", "auth", "policy"} {
		list := v.CLI(t, kind, "list")
		Eventually(t, "the server to forget "+text, func() error {
			listed := list.Run(t)
			return Expect(!strings.Contains(listed, text), "it has:\n%s", listed)
		})
	}
}
