//go:build e2e

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// TestRevocation does not run in parallel, because it has a limit of 2 s.
func TestRevocation(t *testing.T) {
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.CreateMinimal(t, "dev")
	deleteCredential := func(t *testing.T, name string) {
		t.Helper()
		deletion := w.Client(t).RESTClient().Delete().AbsPath(stack.APIPath, "credentials", name)
		require.NoError(t, deletion.Do(t.Context()).Error())
	}

	t.Run("deleting a Credential revokes it within 2 s", func(t *testing.T) {
		editor := newCredential(t, w, "editor", "dev", "role: edit")
		editor.Apply(t, objectYAML("ConfigMap", "c"))
		assertRefused(t, editor.TryApply(t, objectYAML("Namespace", "ns")),
			`User "slipway:credential:editor" cannot create`)

		watch := watchNamespaces(t, editor)
		deleteCredential(t, "editor")
		requireEndsWithin(t, watch, 2*time.Second)
		requireUnauthorized(t, editor)
		w.Wait(t, "delete", "credential", "editor")
		w.Kubectl("get", "secret", "editor-credential").Fails(t, "NotFound")
		requireAuthenticated(t, c.Login)
	})
	t.Run("also behind a long queue of others", func(t *testing.T) {
		watch := watchNamespaces(t, newCredential(t, w, "urgent", "dev", "role: view"))
		var queued []string
		for n := range 60 {
			queued = append(queued, credentialYAML(fmt.Sprint("queued-", n), "dev", "role: view"))
		}
		w.Apply(t, queued...)
		deleteCredential(t, "urgent")
		requireEndsWithin(t, watch, 2*time.Second)
		w.Wait(t, "condition=Ready", "credential", "queued-0", "queued-39")
	})
}

func TestCredentials(t *testing.T) {
	parallel(t, 45*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	w.CreateMinimal(t, "dev")

	t.Run("with a certificate request, the key stays with its owner", func(t *testing.T) {
		result := w.Plugin("kubeconfig", "dev", "--role=view", "--ttl=1h").Try(t.Context())
		require.NoError(t, result.Err())
		viewer := shared.Login(t, []byte(result.Stdout))
		viewer.Kubectl("get", "pods", "-A").Run(t)
		viewer.Kubectl("get", "secrets").Fails(t, "Forbidden")

		name := regexp.MustCompile(`delete credential (\S+)`).FindStringSubmatch(result.Stderr)[1]
		stored := w.Kubectl("get", "credentials,secrets", "-o", "name").Run(t)
		assert.Equal(t, 1, strings.Count(stored, name), "want the Credential, and no Secret, in:\n%s", stored)
		w.Kubectl("delete", "credential", name).Run(t)
		requireUnauthorized(t, viewer)
	})
	t.Run("a Credential expires", func(t *testing.T) {
		brief := newCredential(t, w, "brief", "dev", "role: view, ttl: 20s")
		requireEndsWithin(t, watchNamespaces(t, brief), 23*time.Second)
		requireUnauthorized(t, brief)
		waitForObjectReason(t, w, "credential", "brief", v1alpha1.ReasonExpired)
		w.Wait(t, "delete", "secret", "brief-credential")
	})
	t.Run("a Credential's deleted Secret is replaced, and revoked", func(t *testing.T) {
		old := newCredential(t, w, "admin", "dev", "role: admin")
		old.Apply(t, objectYAML("Namespace", "by-admin"))
		watch := watchNamespaces(t, old)
		w.Kubectl("delete", "secret", "admin-credential").Run(t)
		requireEndsWithin(t, watch, stack.Timeout)
		requireUnauthorized(t, old)
		requireAuthenticated(t, credentialLogin(t, w, "admin"))
	})
	t.Run("the Cluster's deleted Secret is replaced, and revoked", func(t *testing.T) {
		old := w.Connect(t, "dev")
		watch := watchNamespaces(t, old.Login)
		w.Kubectl("delete", "secret", "dev-kubeconfig").Run(t)
		requireEndsWithin(t, watch, stack.Timeout)
		requireUnauthorized(t, old.Login)
		w.Wait(t, "create", "secret", "dev-kubeconfig")
		requireAuthenticated(t, w.Connect(t, "dev").Login)
	})
	t.Run("the plugin's kubeconfig file", func(t *testing.T) { testKubeconfigFile(t, w) })
	t.Run("Credentials are deleted with their cluster", func(t *testing.T) {
		w.CreateMinimal(t, "other", "--power=Off")
		newCredential(t, w, "owned", "other", "role: view")
		w.Plugin("delete", "other").Run(t)
		w.Wait(t, "delete", "credential", "owned")
	})
}

// testKubeconfigFile checks that --file writes a private file.
func testKubeconfigFile(t *testing.T, w stack.Workspace) {
	file := filepath.Join(t.TempDir(), "dev.kubeconfig")
	w.Plugin("kubeconfig", "dev", "--file", file).Run(t)
	w.Plugin("kubeconfig", "dev", "--file", file).Run(t)
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o600), info.Mode().Perm())

	w.Plugin("kubeconfig", "dev", "--file", filepath.Dir(file)).Fails(t, "give another --file")
	w.Connect(t, "dev").Kubectl("slipway", "list").Fails(t, "not a kcp workspace")
}

func TestUnacceptedPermissionClaims(t *testing.T) {
	parallel(t, 25*time.Second)
	w := shared.Workspace(t, stack.Unbound, "alice")
	w.Apply(t, `{apiVersion: apis.kcp.io/v1alpha1, kind: APIBinding, metadata: {name: own},
  spec: {reference: {export: {path: 'root:slipway', name: slipway.dev}}}}`)
	w.Plugin("list").Retry(t)

	t.Log("the cluster works, with no Secret and no mount")
	created := w.Plugin("create", "dev", "--secrets=false").Try(t.Context())
	require.NoError(t, created.Err())
	stack.Contains(t, created.Stderr, "warning", "claim on secrets")
	w.WaitForReason(t, "dev", v1alpha1.ConditionKubeconfigReady, v1alpha1.ReasonClaimNotAccepted,
		"kubectl slipway bind")
	w.Plugin("kubeconfig", "dev").Fails(t, "claim on secrets")
	w.Kubectl("get", "secret", "dev-kubeconfig").Fails(t, "NotFound")
	w.WaitForReason(t, "dev", v1alpha1.ConditionMounted, v1alpha1.ReasonClaimNotAccepted, "claim on workspaces")
	w.Kubectl("get", "workspace", "dev").Fails(t, "NotFound")
	shared.Login(t, []byte(w.Plugin("kubeconfig", "dev", "--login").Run(t))).Kubectl("get", "namespaces").Run(t)

	t.Log("once the claims are accepted, a user's Secret of the same name is left alone")
	w.Apply(t, secretYAML("dev-kubeconfig", "kubeconfig", "mine"))
	w.Plugin("bind").Run(t)
	w.WaitForReason(t, "dev", v1alpha1.ConditionKubeconfigReady, v1alpha1.ReasonSecretConflict,
		"default/dev-kubeconfig")
	assert.Equal(t, "mine", secretData(t, w.Login, "dev-kubeconfig", "kubeconfig"))

	w.Kubectl("delete", "secret", "dev-kubeconfig").Run(t)
	w.WaitForReason(t, "dev", v1alpha1.ConditionKubeconfigReady, v1alpha1.ReasonIssued)
	requireAuthenticated(t, w.Connect(t, "dev").Login)
	kubeconfig := secretData(t, w.Login, "dev-kubeconfig", "kubeconfig")
	assert.Equal(t, kubeconfig, secretData(t, w.Login, "dev-kubeconfig", "value"))
}
