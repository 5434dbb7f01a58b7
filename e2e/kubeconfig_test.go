//go:build e2e

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestTheKubeconfigSecret(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Unbound, "alice")
	reason := func(reason string) string {
		t.Helper()
		return w.AwaitReason(t, "dev", v1alpha1.ConditionKubeconfigReady, reason)
	}
	field := func(namespace, name, key string) string {
		t.Helper()
		return w.Kubectl("get", "secret", name, "-n", namespace, "-o", "go-template={{.data."+key+"|base64decode}}").Run(t)
	}

	t.Log("the claim is not accepted")
	w.Apply(t, "{apiVersion: apis.kcp.io/v1alpha1, kind: APIBinding, metadata: {name: own}, spec: {reference: {export: {path: 'root:slipway', name: slipway.dev}}}}")
	stack.Eventually(t, "the binding", func() error { return w.Kubectl("slipway", "list").Try(t.Context()).Err() })
	created := w.Kubectl("slipway", "create", "dev").Try(t.Context())
	stack.Must(t, created.Err())
	stack.Contains(t, created.Stderr, "warning", "claim on secrets")
	stack.Contains(t, reason(v1alpha1.ReasonClaimNotAccepted), "kubectl slipway bind")
	w.Kubectl("slipway", "kubeconfig", "dev").Fails(t, "claim on secrets")
	w.Kubectl("get", "secret", "dev-kubeconfig").Fails(t, "NotFound")
	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionMounted, v1alpha1.ReasonClaimNotAccepted), "claim on workspaces")
	w.Kubectl("get", "workspace", "dev").Fails(t, "NotFound")
	shared.Login(t, []byte(w.Kubectl("slipway", "kubeconfig", "dev", "--login").Run(t))).Kubectl("get", "namespaces").Run(t)

	t.Log("the Secret is someone else's")
	w.Kubectl("create", "secret", "generic", "dev-kubeconfig", "--from-literal=kubeconfig=mine").Run(t)
	w.Kubectl("slipway", "bind").Run(t)
	stack.Contains(t, reason(v1alpha1.ReasonSecretConflict), "default/dev-kubeconfig")
	if got := field("default", "dev-kubeconfig", "kubeconfig"); got != "mine" {
		t.Errorf("it was overwritten with %q", got)
	}
	w.Kubectl("delete", "secret", "dev-kubeconfig").Run(t)
	reason(v1alpha1.ReasonIssued)
	first := w.Open(t, "dev")
	first.Kubectl("get", "namespaces").Run(t)
	if field("default", "dev-kubeconfig", "value") != field("default", "dev-kubeconfig", "kubeconfig") {
		t.Error("the two keys differ")
	}

	t.Log("--file writes a private file, and over no other kubeconfig")
	file := filepath.Join(t.TempDir(), "dev.kubeconfig")
	w.Kubectl("slipway", "kubeconfig", "dev", "--file", file).Run(t)
	w.Kubectl("slipway", "kubeconfig", "dev", "--file", file).Run(t)
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
	w.Kubectl("slipway", "kubeconfig", "dev", "--file", w.Kubeconfig).Fails(t, "give another --file")
	first.Kubectl("slipway", "list").Fails(t, "not a kcp workspace")

	t.Log("deleting the Secret revokes its kubeconfig, and ends that one's watches")
	watch := send(t, first.Config(t), http.MethodGet, "/api/v1/namespaces?watch=true", "", nil)
	w.Kubectl("delete", "secret", "dev-kubeconfig").Run(t)
	endsWithin(t, watch, stack.Patience)
	refused(t, first.Login)
	second := w.Open(t, "dev")
	second.Kubectl("get", "namespaces").Run(t)

	t.Log("the Secret moves, once its namespace exists")
	w.Patch(t, "dev", `{"kubeconfigSecretRef":{"namespace":"ci","name":"admin"}}`)
	stack.Contains(t, reason(v1alpha1.ReasonNamespaceMissing), "namespace ci")
	second.Kubectl("get", "namespaces").Run(t)
	watch = send(t, second.Config(t), http.MethodGet, "/api/v1/namespaces?watch=true", "", nil)
	w.Kubectl("delete", "secret", "dev-kubeconfig").Run(t)
	endsWithin(t, watch, stack.Patience)
	refused(t, second.Login)
	w.Kubectl("create", "namespace", "ci").Run(t)
	reason(v1alpha1.ReasonIssued)
	moved := shared.Login(t, []byte(field("ci", "admin", "kubeconfig")))
	w.Patch(t, "dev", `{"kubeconfigSecretRef":{"name":"other"}}`)
	stack.Contains(t, reason(v1alpha1.ReasonIssued), "ci/other")
	w.Kubectl("get", "secret", "admin", "-n", "ci").Fails(t, "NotFound")
	refused(t, moved)
	third := shared.Login(t, []byte(field("ci", "other", "kubeconfig")))
	third.Kubectl("get", "namespaces").Run(t)

	t.Log("issueKubeconfig is turned off")
	w.Patch(t, "dev", `{"issueKubeconfig":false}`)
	reason(v1alpha1.ReasonDisabled)
	w.Kubectl("get", "secret", "other", "-n", "ci").Fails(t, "NotFound")
	refused(t, third)
}
