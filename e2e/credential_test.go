//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// credential returns a Credential for the Cluster dev.
func credential(name, spec string) string {
	return fmt.Sprintf("apiVersion: slipway.dev/v1alpha1\nkind: Credential\nmetadata: {name: %s}\nspec: {clusterName: dev, %s}\n", name, spec)
}

func openCredential(t *testing.T, w stack.Workspace, name string) stack.Login {
	t.Helper()
	w.Await(t, "condition=Ready", "credential", name)
	return w.Instance.Login(t, []byte(w.Kubectl("get", "secret", name+"-credential", "-o", "go-template={{.data.kubeconfig|base64decode}}").Run(t)))
}

// TestCredentials runs before the parallel tests: it times the provider, which one of them freezes.
func TestCredentials(t *testing.T) {
	w := shared.Workspace(t, stack.Bound, "alice")
	awaitReason := func(t *testing.T, name, reason string) {
		t.Helper()
		w.Await(t, "jsonpath={.status.conditions[0].reason}="+reason, "credential", name)
	}
	watch := func(t *testing.T, login stack.Login) *http.Response {
		t.Helper()
		return send(t, login.Config(t), http.MethodGet, "/api/v1/namespaces?watch=true", "", nil)
	}
	w.Apply(t, credential("early", "role: admin"))
	awaitReason(t, "early", v1alpha1.ReasonWaitingForCluster)
	w.Create(t, "dev", "--secrets=false")
	early := openCredential(t, w, "early")
	early.Kubectl("create", "namespace", "by-admin").Run(t)

	t.Run("deleting one revokes it within 2 s", func(t *testing.T) {
		w.Apply(t, credential("editor", "role: edit"))
		editor := openCredential(t, w, "editor")
		editor.Kubectl("create", "configmap", "c").Run(t)
		editor.Kubectl("create", "namespace", "n").Fails(t, `User "slipway:credential:editor" cannot create`)
		open := watch(t, editor)
		stack.Must(t, w.Client(t).RESTClient().Delete().AbsPath("/apis/slipway.dev/v1alpha1/credentials/editor").Do(t.Context()).Error())
		endsWithin(t, open, 2*time.Second)
		refused(t, editor)
		w.Await(t, "delete", "credential", "editor")
		w.Kubectl("get", "secret", "editor-credential").Fails(t, "NotFound")
		early.Kubectl("get", "namespaces").Run(t)
	})
	t.Run("also behind a long queue of others", func(t *testing.T) {
		w.Apply(t, credential("urgent", "role: view"))
		open, api := watch(t, openCredential(t, w, "urgent")), w.Client(t).RESTClient()
		const credentials = "/apis/slipway.dev/v1alpha1/credentials"
		for n := range 60 {
			manifest, err := yaml.YAMLToJSON([]byte(credential(fmt.Sprint("queued-", n), "role: view")))
			stack.Must(t, errors.Join(err, api.Post().AbsPath(credentials).Body(manifest).Do(t.Context()).Error()))
		}
		stack.Must(t, api.Delete().AbsPath(credentials, "urgent").Do(t.Context()).Error())
		endsWithin(t, open, 2*time.Second)
		w.Await(t, "condition=Ready", "credential", "queued-0", "queued-39")
	})
	t.Run("from a request, the key stays with its owner", func(t *testing.T) {
		result := w.Kubectl("slipway", "kubeconfig", "dev", "--role=view", "--ttl=1h").Try(t.Context())
		stack.Must(t, result.Err())
		viewer := shared.Login(t, []byte(result.Stdout))
		viewer.Kubectl("get", "pods", "-A").Run(t)
		viewer.Kubectl("get", "secrets").Fails(t, "Forbidden")
		name := regexp.MustCompile(`delete credential (\S+)`).FindStringSubmatch(result.Stderr)[1]
		if stored := w.Kubectl("get", "credentials,secrets", "-o", "name").Run(t); strings.Count(stored, name) != 1 {
			t.Errorf("want the Credential, and no Secret, in:\n%s", stored)
		}
		w.Kubectl("delete", "credential", name).Run(t)
		refused(t, viewer)
	})
	t.Run("one expires", func(t *testing.T) {
		w.Apply(t, credential("brief", "role: view, ttl: 15s"))
		brief := openCredential(t, w, "brief")
		endsWithin(t, watch(t, brief), 16*time.Second)
		refused(t, brief)
		awaitReason(t, "brief", v1alpha1.ReasonExpired)
		w.Await(t, "delete", "secret", "brief-credential")
	})
	t.Run("a deleted Secret is replaced, and its certificate revoked", func(t *testing.T) {
		open := watch(t, early)
		w.Kubectl("delete", "secret", "early-credential").Run(t)
		endsWithin(t, open, stack.Patience)
		w.Await(t, "create", "secret", "early-credential")
		refused(t, early)
		openCredential(t, w, "early").Kubectl("get", "namespaces").Run(t)
	})
	t.Run("bad ones say why", func(t *testing.T) {
		const request = `certificateRequest: "-----BEGIN CERTIFICATE REQUEST-----\nAAAA\n-----END CERTIFICATE REQUEST-----"`
		for spec, want := range map[string]string{
			"role: root":          "spec.role",
			"role: view, ttl: 1d": "spec.ttl",
			"role: view, certificateRequest: LS0tLS1CRUdJ": "not base64",
			"role: view, secretRef: {name: s}, " + request: "exclude each other",
		} {
			w.Kubectl("create", "-f", "-").With(credential("bad", spec)).Fails(t, want)
		}
		w.Kubectl("patch", "credential", "brief", "--type=merge", "-p", `{"spec":{"role":"admin"}}`).Fails(t, "immutable")
		w.Apply(t, credential("garbled", "role: view, "+request)+"---\n"+credential("thief", "role: view, secretRef: {name: dev-kubeconfig}"))
		awaitReason(t, "garbled", v1alpha1.ReasonInvalidRequest)
		awaitReason(t, "thief", v1alpha1.ReasonSecretConflict)
		w.Kubectl("delete", "credential", "thief").Run(t)
		w.Open(t, "dev").Kubectl("get", "secrets").Run(t)
	})
	t.Run("they go with their cluster", func(t *testing.T) {
		w.Kubectl("slipway", "delete", "dev").Run(t)
		w.Await(t, "delete", "credential", "early")
	})
}
