//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestTheSecretCommand(t *testing.T) {
	parallel(t, 15*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")

	t.Run("versions", func(t *testing.T) { testSecretVersions(t, w) })
	t.Run("a delete can be undone", func(t *testing.T) { testSecretUndelete(t, w) })
	t.Run("env files", func(t *testing.T) { testSecretEnvFiles(t, w) })
	t.Run("bytes", func(t *testing.T) {
		w.Secret("put", "bytes", "piped=-", "text=日本語 ✓", "--from-file", stack.File(t, "blob.bin", everyByte)).
			WithStdin("\xff\r\n").Run(t)
		assertSecretOutput(t, w, everyByte, "get", "bytes", "blob.bin")
		assertSecretOutput(t, w, "\xff\r\n", "get", "bytes", "piped")
		assertSecretOutput(t, w, "日本語 ✓", "get", "bytes", "text")
		w.Secret("put", "large", "a=-").WithStdin(strings.Repeat("x", 1<<20)).Fails(t, "at most 1000 KiB")
	})
	t.Run("the stock command line", func(t *testing.T) { testVaultCLI(t, w) })
	t.Run("reading and writing are separate rights", func(t *testing.T) { testSecretRights(t, w) })
	t.Run("a service account can verify the front", func(t *testing.T) {
		// kcp lets a service account into no other workspace, not even the provider's.
		w.Secret("put", "for-jobs", "a=1").Run(t)
		w.Apply(t, objectYAML("ServiceAccount", "job"), tokenSecretYAML("job", "job"))
		w.Grant(t, "secrets-read", "--serviceaccount=default:job")
		job := w.WithToken(t, secretData(t, w.Login, "job", "token"))
		job.Kubectl("slipway", "secret", "get", "for-jobs").Retry(t)
		w.Kubectl("--server", strings.Replace(w.Config(t).Host, w.Path, v1alpha1.DefaultExportPath, 1),
			"create", "configmap", "front.forged", "--namespace=slipway-public").Fails(t, "forbidden")
	})
	t.Run("the data goes with the binding, and not with the object", func(t *testing.T) {
		w.Secret("put", "kept", "user=app").Run(t)
		w.Secret("put", "deleted", "a=1").Run(t)
		w.Secret("delete", "deleted").Run(t)
		name := w.Vault(t).LogicalCluster()
		w.Kubectl("delete", "vault", v1alpha1.VaultName).Run(t)
		assertSecretOutput(t, w, "app", "get", "kept", "user")

		const bindingName = `{.items[?(@.spec.reference.export.name=="slipway.dev")].metadata.name}`
		w.Kubectl("delete", "apibindings", jsonPath(t, w.Login, bindingName, "apibindings")).Run(t)
		w.Secret("list", "--timeout=2s").RetryUntilStderr(t, "is not bound")
		w.Plugin("bind").Run(t)
		assertSecretOutput(t, w, "", "list")
		require.Equal(t, []string{"alice list  404"}, vaultAuditLog(t, w))
		shared.VaultServer(t).CLI(t, "list", "slipway/_deleted/"+name).Fails(t, "No value found")
	})
}

// vaultAuditLog returns the caller, the operation, the path and the status of each entry that "secret audit" prints.
func vaultAuditLog(t *testing.T, w stack.Workspace, args ...string) (entries []string) {
	t.Helper()
	for line := range strings.Lines(w.Secret(append([]string{"audit"}, args...)...).Run(t)) {
		var entry struct {
			User, Cluster, Operation, Path string
			Status                         int
		}
		require.NoError(t, json.Unmarshal([]byte(line), &entry))
		entries = append(entries, fmt.Sprintf("%s%s %s %s %d", entry.User, entry.Cluster, entry.Operation, entry.Path,
			entry.Status))
	}
	return entries
}

// assertSecretOutput checks all that a command line of "kubectl slipway secret" prints.
func assertSecretOutput(t *testing.T, w stack.Workspace, want string, args ...string) {
	t.Helper()
	assert.Equal(t, want, w.Secret(args...).Run(t), "secret %q", args)
}

func testSecretVersions(t *testing.T, w stack.Workspace) {
	assertSecretOutput(t, w, "secret app/db version 1 written\n", "put", "app/db", "user=app", "password=one")
	w.Secret("put", "app/db", "--patch", "password=@two").Run(t)
	assertSecretOutput(t, w, "password=@two\nuser=app\n", "get", "app/db")
	assertSecretOutput(t, w, "one", "get", "app/db", "password", "--version", "1")
	w.Secret("put", "app/db", "a=1", "--if-version", "1").Fails(t, "is not at version 1")
	w.Secret("destroy", "app/db", "--version", "1").Run(t)
	w.Secret("undelete", "app/db", "--version", "1").Fails(t, "destroyed")
	w.Secret("get", "app/db", "--version", "1").Fails(t, "destroyed")
	stack.Contains(t, w.Secret("versions", "app/db").Run(t), "destroyed", "readable")

	const odd = "app/a b?c#d%2e/ü"
	w.Secret("put", odd, "a=1").Run(t)
	assertSecretOutput(t, w, "app/\n", "list")
	assertSecretOutput(t, w, odd+"\napp/db\n", "list", "app", "--recursive")
	w.Secret("put", "app/../db", "a=1").Fails(t, "is not a path")
	w.Secret("put", "password=forgot", "the=path").Fails(t, "the first argument is the secret's path")
	w.Secret("put", "twice", "-").WithStdin("{\"a\": 1,\n\"a\": 2}").Fails(t, "line 1", "line 2", "the key a")
	w.Secret("destroy", odd).Run(t)
	w.Secret("get", odd).Fails(t, "there is no secret")
	w.Secret("delete", odd).Fails(t, "there is no secret")
}

func testSecretUndelete(t *testing.T, w stack.Workspace) {
	w.Secret("put", "undo/me", "a=1").Run(t)
	assertSecretOutput(t, w, "secret undo/me deleted\n", "delete", "undo/me")
	w.Secret("get", "undo/me").Fails(t, "is deleted", "secret undelete undo/me")
	w.Secret("delete", "undo/me").Fails(t, "is deleted")
	assertSecretOutput(t, w, "", "delete", "undo/me", "--ignore-not-found")
	assertSecretOutput(t, w, "", "list", "undo")
	assertSecretOutput(t, w, "undo/me\n", "list", "undo", "--deleted")
	assertSecretOutput(t, w, "undo/\n", "list", "--deleted")
	require.NotContains(t, w.Secret("list").Run(t), "undo/")
	assertSecretOutput(t, w, "secret undo/me undeleted\n", "undelete", "undo/me")
	assertSecretOutput(t, w, "1", "get", "undo/me", "a")
	w.Secret("put", "undo/me", "a=2", "--if-version=0").Fails(t, "is not at version 0")
	w.Secret("delete", "undo/me").Run(t)
	w.Secret("put", "undo/me", "a=2", "--if-version=0").Run(t)
	w.Secret("undelete", "undo/me").Fails(t, "is not deleted", "--version 1")

	t.Log("destroying leaves no copy in the server")
	copies := shared.VaultServer(t).CLI(t, "list", "slipway/_deleted/"+w.Vault(t).LogicalCluster())
	copies.Run(t)
	w.Secret("destroy", "undo/me").Run(t)
	copies.Fails(t, "No value found")
}

func testSecretEnvFiles(t *testing.T, w stack.Workspace) {
	const clean = "NAME=Zoë\nTOKEN=a=b==\nWORDS=two words\n"
	const messy = "\ufeff# the app\r\nexport NAME='Zoë'\r\n\r\nTOKEN=a=b== # padded\r\n  WORDS = \"two words\"\r\n"
	w.Secret("put", "clean", "--from-env-file", stack.File(t, "clean.env", clean)).Run(t)
	w.Secret("put", "messy", "--from-env-file", stack.File(t, "messy.env", messy)).Run(t)
	w.Secret("put", "piped", "-").WithStdin(messy).Run(t)
	w.Secret("put", "json", "-").WithStdin(`{"NAME": "Zoë", "TOKEN": "a=b==", "WORDS": "two words"}`).Run(t)
	for _, path := range []string{"clean", "messy", "piped", "json"} {
		assertSecretOutput(t, w, "NAME=\"Zoë\"\nTOKEN=a=b==\nWORDS=\"two words\"\n", "get", path)
	}
	stderr := w.Secret("put", "clean", "a=1", "--from-env-file", stack.File(t, "bad.env", "A=1\n\nhunter2\n")).
		Fails(t, "bad.env: line 3", "nothing was written")
	assert.NotContains(t, stderr, "hunter2", "the error must not show the line")
	stack.Contains(t, w.Secret("get", "clean", "-o", "json").Run(t), `"version": 1`)
}

func testVaultCLI(t *testing.T, w stack.Workspace) {
	vault := w.Vault(t)
	vault.CLI(t, "kv", "put", "secret/stock", "a=1").Run(t)
	vault.CLI(t, "kv", "patch", "-mount=secret", "stock", "b=2").Run(t)
	assertSecretOutput(t, w, "a=1\nb=2\n", "get", "stock")
	stack.Contains(t, vault.CLI(t, "kv", "list", "secret").Run(t), "stock")
	vault.CLI(t, "kv", "delete", "secret/stock").Run(t)
	w.Secret("get", "stock").Fails(t, "version 2", "is deleted")
	vault.CLI(t, "kv", "undelete", "-versions=2", "secret/stock").Run(t)
	stack.Contains(t, vault.CLI(t, "kv", "get", "-field=b", "secret/stock").Run(t), "2")
	vault.CLI(t, "kv", "metadata", "delete", "secret/stock").Run(t)

	w.Secret("put", "recipe", "user=app").Run(t)
	const recipe = `settings=$(kubectl slipway secret env) && eval "$settings" &&
"$0" kv get -field=user secret/recipe`
	stock := stack.Command{Path: "/bin/sh", Args: []string{"-c", recipe, vault.CLI(t).Path}}
	stock.Env = append(w.Env(), "VAULT_TOKEN="+vault.Token)
	require.Equal(t, "app", stock.Run(t))
	vault.WithToken("wrong").CLI(t, "kv", "list", "secret").Fails(t, "kcp does not accept")
}

func testSecretRights(t *testing.T, w stack.Workspace) {
	w.Grant(t, "secrets-read", "--user", "viewer")
	w.Grant(t, "secrets-write", "--user", "editor")
	w.Grant(t, "view", "--user", "member")
	reader, writer := w.As(t, "viewer"), w.As(t, "editor")
	w.Secret("put", "logged", "a=two words").Run(t)
	writer.Secret("put", "drop", "a=1").Retry(t)
	reader.Secret("get", "drop").Retry(t)
	writer.Secret("get", "drop").Fails(t, "the verb read")
	writer.Secret("list").Fails(t, "the verb read")
	reader.Secret("put", "drop", "a=2").Fails(t, "the verb write")
	reader.Secret("delete", "drop").Fails(t, "the verb write")
	w.Vault(t).WithToken(shared.Token("member")).CLI(t, "kv", "get", "secret/drop").Fails(t, "permission denied")

	t.Log("a writer can undo their delete, and destroy nothing")
	writer.Secret("delete", "drop").Run(t)
	reader.Secret("get", "drop").Fails(t, "is deleted")
	writer.Secret("undelete", "drop").Run(t)
	writer.Secret("destroy", "drop").Fails(t, "the verb destroy")
	writersVault := w.Vault(t).WithToken(shared.Token("editor"))
	writersVault.CLI(t, "kv", "destroy", "-versions=1", "secret/drop").Fails(t, "the verb destroy")
	writersVault.CLI(t, "kv", "metadata", "put", "-max-versions=1", "secret/drop").Fails(t, "the verb destroy")
	writersVault.CLI(t, "kv", "metadata", "put", "-custom-metadata=team=a", "secret/drop").Run(t)
	assertSecretOutput(t, w, "1", "get", "drop", "a")

	t.Log("only an admin reads the audit log")
	reader.Secret("audit").Fails(t, "the verb audit")
	writer.Secret("audit").Fails(t, "the verb audit")
	require.Subset(t, vaultAuditLog(t, w, "drop"), []string{
		"editor write drop 200", "viewer read drop 200", "editor read drop 403", "editor delete drop 204",
		"editor undelete drop 204", "editor destroy drop 403", "editor write-retention drop 403",
	})
	require.Equal(t, []string{"alice read drop 200"}, vaultAuditLog(t, w, "--tail=1"))
	require.NotContains(t, w.Secret("audit").Run(t), "two words")
}
