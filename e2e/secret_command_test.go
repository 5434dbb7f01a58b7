//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestTheSecretCommand(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	holds := func(t *testing.T, want string, args ...string) {
		t.Helper()
		if got := w.Secret(args...).Run(t); got != want {
			t.Errorf("secret %q printed %q, not %q", args, got, want)
		}
	}

	t.Run("versions", func(t *testing.T) {
		holds(t, "secret app/db version 1 written\n", "put", "app/db", "user=app", "password=one")
		w.Secret("put", "app/db", "--patch", "password=@two").Run(t)
		holds(t, "password=@two\nuser=app\n", "get", "app/db")
		holds(t, "one", "get", "app/db", "password", "--version", "1")
		w.Secret("put", "app/db", "a=1", "--if-version", "1").Fails(t, "is not at version 1")
		w.Secret("destroy", "app/db", "--version", "1").Run(t)
		w.Secret("undelete", "app/db", "--version", "1").Fails(t, "destroyed")
		w.Secret("get", "app/db", "--version", "1").Fails(t, "destroyed")
		stack.Contains(t, w.Secret("versions", "app/db").Run(t), "destroyed", "readable")

		const odd = "app/a b?c#d%2e/ü"
		w.Secret("put", odd, "a=1").Run(t)
		holds(t, "app/\n", "list")
		holds(t, odd+"\napp/db\n", "list", "app", "--recursive")
		w.Secret("put", "app/../db", "a=1").Fails(t, "is not a path")
		w.Secret("put", "password=forgot", "the=path").Fails(t, "the first argument is the secret's path")
		w.Secret("put", "twice", "-").With("{\"a\": 1,\n\"a\": 2}").Fails(t, "line 1", "line 2", "the key a")
		w.Secret("destroy", odd).Run(t)
		w.Secret("get", odd).Fails(t, "there is no secret")
		w.Secret("delete", odd).Fails(t, "there is no secret")
	})
	t.Run("a delete can be undone", func(t *testing.T) {
		w.Secret("put", "undo/me", "a=1").Run(t)
		holds(t, "secret undo/me deleted\n", "delete", "undo/me")
		w.Secret("get", "undo/me").Fails(t, "is deleted", "secret undelete undo/me")
		w.Secret("delete", "undo/me").Fails(t, "is deleted")
		holds(t, "", "delete", "undo/me", "--ignore-not-found")
		holds(t, "", "list", "undo")
		holds(t, "undo/me\n", "list", "undo", "--deleted")
		holds(t, "undo/\n", "list", "--deleted")
		require.NotContains(t, w.Secret("list").Run(t), "undo/")
		holds(t, "secret undo/me undeleted\n", "undelete", "undo/me")
		holds(t, "1", "get", "undo/me", "a")
		w.Secret("put", "undo/me", "a=2", "--if-version=0").Fails(t, "is not at version 0")
		w.Secret("delete", "undo/me").Run(t)
		w.Secret("put", "undo/me", "a=2", "--if-version=0").Run(t)
		w.Secret("undelete", "undo/me").Fails(t, "is not deleted", "--version 1")

		t.Log("destroying leaves no copy in the server")
		copies := shared.VaultServer(t).CLI(t, "list", "slipway/_deleted/"+w.Vault(t).LogicalCluster())
		copies.Run(t)
		w.Secret("destroy", "undo/me").Run(t)
		copies.Fails(t, "No value found")
	})
	t.Run("env files", func(t *testing.T) {
		const clean = "NAME=Zoë\nTOKEN=a=b==\nWORDS=two words\n"
		const messy = "\ufeff# the app\r\nexport NAME='Zoë'\r\n\r\nTOKEN=a=b== # padded\r\n  WORDS = \"two words\"\r\n"
		w.Secret("put", "clean", "--from-env-file", stack.File(t, "clean.env", clean)).Run(t)
		w.Secret("put", "messy", "--from-env-file", stack.File(t, "messy.env", messy)).Run(t)
		w.Secret("put", "piped", "-").With(messy).Run(t)
		w.Secret("put", "json", "-").With(`{"NAME": "Zoë", "TOKEN": "a=b==", "WORDS": "two words"}`).Run(t)
		for _, path := range []string{"clean", "messy", "piped", "json"} {
			holds(t, "NAME=\"Zoë\"\nTOKEN=a=b==\nWORDS=\"two words\"\n", "get", path)
		}
		complaint := w.Secret("put", "clean", "a=1", "--from-env-file", stack.File(t, "bad.env", "A=1\n\nhunter2\n")).Fails(t, "bad.env: line 3", "nothing was written")
		if strings.Contains(complaint, "hunter2") {
			t.Errorf("the error shows the line: %s", complaint)
		}
		stack.Contains(t, w.Secret("get", "clean", "-o", "json").Run(t), `"version": 1`)
	})
	t.Run("bytes", func(t *testing.T) {
		w.Secret("put", "bytes", "piped=-", "text=日本語 ✓", "--from-file", stack.File(t, "blob.bin", everyByte)).With("\xff\r\n").Run(t)
		holds(t, everyByte, "get", "bytes", "blob.bin")
		holds(t, "\xff\r\n", "get", "bytes", "piped")
		holds(t, "日本語 ✓", "get", "bytes", "text")
		w.Secret("put", "large", "a=-").With(strings.Repeat("x", 1<<20)).Fails(t, "at most 1000 KiB")
	})
	t.Run("the stock command line", func(t *testing.T) {
		vault := w.Vault(t)
		vault.CLI(t, "kv", "put", "secret/stock", "a=1").Run(t)
		vault.CLI(t, "kv", "patch", "-mount=secret", "stock", "b=2").Run(t)
		holds(t, "a=1\nb=2\n", "get", "stock")
		stack.Contains(t, vault.CLI(t, "kv", "list", "secret").Run(t), "stock")
		vault.CLI(t, "kv", "delete", "secret/stock").Run(t)
		w.Secret("get", "stock").Fails(t, "version 2", "is deleted")
		vault.CLI(t, "kv", "undelete", "-versions=2", "secret/stock").Run(t)
		stack.Contains(t, vault.CLI(t, "kv", "get", "-field=b", "secret/stock").Run(t), "2")
		vault.CLI(t, "kv", "metadata", "delete", "secret/stock").Run(t)
		recipe := `settings=$(kubectl slipway secret env) && eval "$settings" && "$0" kv get -field=user secret/app/db`
		stock := stack.Command{Path: "/bin/sh", Args: []string{"-c", recipe, vault.CLI(t).Path}, Env: append(w.Env(), "VAULT_TOKEN="+vault.Token)}
		require.Equal(t, "app", stock.Run(t))
		vault.With("wrong").CLI(t, "kv", "list", "secret").Fails(t, "kcp does not accept")
	})
	t.Run("reading and writing are separate rights", func(t *testing.T) {
		w.Grant(t, "secrets-read", "--user", "viewer")
		w.Grant(t, "secrets-write", "--user", "editor")
		w.Grant(t, "view", "--user", "member")
		reader, writer := w.As(t, "viewer"), w.As(t, "editor")
		stack.Eventually(t, "the writer's right", func() error { return writer.Secret("put", "drop", "a=1").Try(t.Context()).Err() })
		stack.Eventually(t, "the reader's right", func() error { return reader.Secret("get", "drop").Try(t.Context()).Err() })
		writer.Secret("get", "drop").Fails(t, "the verb read")
		writer.Secret("list").Fails(t, "the verb read")
		reader.Secret("put", "drop", "a=2").Fails(t, "the verb write")
		reader.Secret("delete", "drop").Fails(t, "the verb write")
		w.Vault(t).With(shared.Token("member")).CLI(t, "kv", "get", "secret/drop").Fails(t, "permission denied")

		t.Log("a writer can undo their delete, and destroy nothing")
		writer.Secret("delete", "drop").Run(t)
		reader.Secret("get", "drop").Fails(t, "is deleted")
		writer.Secret("undelete", "drop").Run(t)
		writer.Secret("destroy", "drop").Fails(t, "the verb destroy")
		w.Vault(t).With(shared.Token("editor")).CLI(t, "kv", "destroy", "-versions=1", "secret/drop").Fails(t, "the verb destroy")
		w.Vault(t).With(shared.Token("editor")).CLI(t, "kv", "metadata", "put", "-max-versions=1", "secret/drop").Fails(t, "the verb destroy")
		w.Vault(t).With(shared.Token("editor")).CLI(t, "kv", "metadata", "put", "-custom-metadata=team=a", "secret/drop").Run(t)
		holds(t, "1", "get", "drop", "a")

		t.Log("only an admin reads the audit log")
		reader.Secret("audit").Fails(t, "the verb audit")
		writer.Secret("audit").Fails(t, "the verb audit")
		require.Subset(t, auditOf(t, w, "drop"), []string{
			"editor write drop 200", "viewer read drop 200", "editor read drop 403", "editor delete drop 204", "editor undelete drop 204",
			"editor destroy drop 403", "editor write-retention drop 403",
		})
		require.Equal(t, []string{"alice read drop 200"}, auditOf(t, w, "--tail=1"))
		require.NotContains(t, w.Secret("audit").Run(t), "two words")
	})
	t.Run("a service account, which kcp lets into no other workspace, verifies the front too", func(t *testing.T) {
		w.Kubectl("create", "serviceaccount", "job").Run(t)
		w.Kubectl("create", "clusterrolebinding", "job", "--clusterrole=slipway-secrets-read", "--serviceaccount=default:job").Run(t)
		w.Apply(t, `{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
  metadata: {name: job, annotations: {kubernetes.io/service-account.name: job}}}`)
		w.Await(t, "jsonpath={.data.token}", "secret", "job")
		token := w.Kubectl("get", "secret", "job", "-o", "go-template={{base64decode .data.token}}").Run(t)
		get := w.WithToken(t, token).Kubectl("slipway", "secret", "get", "app/db")
		stack.Eventually(t, "the job's right", func() error { return get.Try(t.Context()).Err() })
		w.Kubectl("--server", strings.Replace(w.Config(t).Host, w.Path, v1alpha1.DefaultExportPath, 1),
			"create", "configmap", "front.forged", "--namespace=slipway-public").Fails(t, "forbidden")
	})
	t.Run("the data goes with the binding, and not with the object", func(t *testing.T) {
		w.Secret("delete", "clean").Run(t)
		name := w.Vault(t).LogicalCluster()
		w.Kubectl("delete", "vault", v1alpha1.VaultName).Run(t)
		holds(t, "app", "get", "app/db", "user")
		w.Kubectl("delete", "apibindings", w.Kubectl("get", "apibindings", "-o", `jsonpath={.items[?(@.spec.reference.export.name=="slipway.dev")].metadata.name}`).Run(t)).Run(t)
		stack.Eventually(t, "kcp to stop serving the kinds", func() error {
			result := w.Secret("list", "--timeout=2s").Try(t.Context())
			return stack.Holds(strings.Contains(result.Stderr, "is not bound"), "%+v", result)
		})
		w.Kubectl("slipway", "bind").Run(t)
		holds(t, "", "list")
		require.Equal(t, []string{"alice list  404"}, auditOf(t, w))
		shared.VaultServer(t).CLI(t, "list", "slipway/_deleted/"+name).Fails(t, "No value found")
	})
}

// auditOf returns the caller, the operation, the path and the status of each entry that "secret audit" prints.
func auditOf(t *testing.T, w stack.Workspace, args ...string) (entries []string) {
	t.Helper()
	for line := range strings.Lines(w.Secret(append([]string{"audit"}, args...)...).Run(t)) {
		var entry struct {
			User, Cluster, Operation, Path string
			Status                         int
		}
		stack.Must(t, json.Unmarshal([]byte(line), &entry))
		entries = append(entries, fmt.Sprintf("%s%s %s %s %d", entry.User, entry.Cluster, entry.Operation, entry.Path, entry.Status))
	}
	return entries
}

var everyByte = func() string {
	all := make([]byte, 256)
	for i := range all {
		all[i] = byte(i)
	}
	return string(all)
}()
