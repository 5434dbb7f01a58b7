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

	"slipway.dev/slipway/apis/v1alpha1"
)

// Secret returns a command of "kubectl slipway secret".
func (w Workspace) Secret(args ...string) Command {
	return w.Kubectl(append([]string{"slipway", "secret"}, args...)...)
}

// ExternalSecret returns one that takes all of a secret from the workspace's store.
func ExternalSecret(name, key, refresh string) string {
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

// With returns the login with another token.
func (v VaultLogin) With(token string) VaultLogin {
	v.Token = strings.TrimSpace(token)
	return v
}

var vaultBinary = sync.OnceValues(func() (string, error) { return Component("vault") })

// CLI returns a command of bao, or vault.
func (v VaultLogin) CLI(t *testing.T, args ...string) Command {
	t.Helper()
	binary, err := vaultBinary()
	Must(t, err)
	return Command{Path: binary, Args: args, Env: []string{
		"HOME=" + t.TempDir(), "VAULT_ADDR=" + v.URL, "VAULT_CACERT=" + v.CAFile, "VAULT_TOKEN=" + v.Token, "VAULT_MAX_RETRIES=0",
	}}
}

// File writes a file that goes with the test.
func File(t *testing.T, name, content string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), name)
	Must(t, os.WriteFile(file, []byte(content), 0o600))
	return file
}

// Vault returns the workspace's user at its Vault's URL, once that is Ready.
func (w Workspace) Vault(t *testing.T) VaultLogin {
	t.Helper()
	w.Await(t, "create", "vault", v1alpha1.VaultName)
	w.Await(t, "condition=Ready", "vault", v1alpha1.VaultName)
	var vault v1alpha1.Vault
	Must(t, json.Unmarshal([]byte(w.Kubectl("get", "vault", v1alpha1.VaultName, "-o", "json").Run(t)), &vault))
	return VaultLogin{vault.Status.URL, File(t, "ca.pem", vault.Status.URLCertificateAuthority), w.Config(t).BearerToken}
}

// LogicalCluster returns the name of the workspace whose Vault this leads to.
func (v VaultLogin) LogicalCluster() string { return path.Base(v.URL) }

// VaultServer returns the way to the supervised server itself, which no tenant has, with a token that
// may do everything. It gets that as Slipway's own login could.
func (in *Instance) VaultServer(t *testing.T) VaultLogin {
	t.Helper()
	raw, err := os.ReadFile(filepath.Join(in.Dir, "vault.json"))
	Must(t, err)
	var file struct {
		Data struct {
			URL, CA string
			AppRole struct{ RoleID, SecretID string }
		}
	}
	Must(t, json.Unmarshal(raw, &file))
	v := VaultLogin{URL: file.Data.URL, CAFile: File(t, "ca.pem", file.Data.CA)}
	v = v.With(v.CLI(t, "write", "-field=token", "auth/approle/login", "role_id="+file.Data.AppRole.RoleID, "secret_id="+file.Data.AppRole.SecretID).Run(t))
	v.CLI(t, "policy", "write", "slipway-workspace-e2e", "-").With(`path "*" { capabilities = ["create", "read", "update", "delete", "list", "sudo"] }`).Run(t)
	return v.With(v.CLI(t, "token", "create", "-field=token", "-role=slipway-users", "-policy=slipway-workspace-e2e").Run(t))
}

// ExternalVault starts a server in its development mode, which keeps all in memory.
func ExternalVault(t *testing.T) (root VaultLogin, auditLog string) {
	t.Helper()
	free, dir := listenOnLoopback(t), t.TempDir()
	address := free.Addr().String()
	Must(t, free.Close())
	root = VaultLogin{URL: "https://" + address, CAFile: filepath.Join(dir, "vault-ca.pem"), Token: "root"}
	cmd := VaultLogin{}.CLI(t, "server", "-dev", "-dev-tls", "-dev-tls-cert-dir", dir, "-dev-listen-address", address, "-dev-root-token-id", root.Token, "-dev-no-store-token").Cmd(t.Context())
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's end kills it
	auditLog = filepath.Join(dir, "audit.log")
	enable := root.CLI(t, "audit", "enable", "file", "file_path="+auditLog)
	Eventually(t, "the server", func() error { return enable.Try(t.Context()).Err() })
	return root, auditLog
}

// ProviderToken makes a token with just the policy that operators are told to give Slipway.
func (v VaultLogin) ProviderToken(t *testing.T) string {
	t.Helper()
	v.CLI(t, "policy", "write", "slipway", filepath.Join(Bin(""), "..", "config", "vault", "policy.hcl")).Run(t)
	return v.CLI(t, "token", "create", "-field=token", "-orphan", "-period=1h", "-policy=slipway").Run(t)
}

// AwaitAbsent waits until the server has no engine, login or policy whose name holds text.
func (v VaultLogin) AwaitAbsent(t *testing.T, text string) {
	t.Helper()
	for _, kind := range []string{"secrets", "auth", "policy"} {
		list := v.CLI(t, kind, "list")
		Eventually(t, "the server to forget "+text, func() error {
			listed := list.Run(t)
			return Holds(!strings.Contains(listed, text), "it has:\n%s", listed)
		})
	}
}
