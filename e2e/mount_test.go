//go:build e2e

package e2e

import (
	"os"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestAMountIsOnlyEverOurs(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	reason := func(reason string) { t.Helper(); w.AwaitReason(t, "dev", v1alpha1.ConditionMounted, reason) }
	const theirs = "{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: dev}}"
	unchanged := func() {
		t.Helper()
		if found := w.Kubectl("get", "workspace", "dev", "-o", "jsonpath={.metadata.deletionTimestamp}{.metadata.ownerReferences}{.spec.mount}").Run(t); found != "" {
			t.Fatalf("the user's workspace has %s", found)
		}
		w.In(t, w.Path+":dev").Kubectl("get", "apibindings").Run(t)
	}

	t.Log("the user has a workspace of that name")
	w.Apply(t, theirs)
	w.Await(t, "jsonpath={.status.phase}=Ready", "workspace", "dev")
	c := w.Create(t, "dev", "--secrets=false")
	reason(v1alpha1.ReasonWorkspaceConflict)
	w.Virtual(t, c).Kubectl("get", "namespace", "kube-system").Run(t)
	w.Patch(t, "dev", `{"mount":false}`)
	reason(v1alpha1.ReasonDisabled)
	unchanged()
	w.Kubectl("slipway", "delete", "dev").Run(t)
	unchanged()

	t.Log("once that has gone, the mount leads into the cluster")
	w.Kubectl("delete", "workspace", "dev", "--wait=false").Run(t)
	c = w.Create(t, "dev", "--secrets=false")
	reason(v1alpha1.ReasonMounted)
	w.Await(t, "jsonpath={.status.phase}=Ready", "workspace", "dev")
	inside := w.Mount(t, c)
	if plugin := os.Getenv("SLIPWAY_KUBECTL_WS"); plugin != "" {
		inside = w.Edited(t, func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo) {})
		t.Log(stack.Command{Path: plugin, Args: []string{":" + w.Path + ":dev"}, Env: inside.Env()}.Run(t))
	}
	stack.Contains(t, inside.Kubectl("get", "namespaces").Run(t), "kube-node-lease")

	t.Log("it is made again, and goes with spec.mount")
	w.Kubectl("delete", "workspace", "dev").Run(t)
	w.Await(t, "create", "workspace", "dev")
	stack.Eventually(t, "the new mount", func() error { return inside.Kubectl("get", "namespace", "kube-node-lease").Try(t.Context()).Err() })
	w.Patch(t, "dev", `{"mount":false}`)
	w.Await(t, "delete", "workspace", "dev")

	t.Log("and with the Cluster")
	w.Patch(t, "dev", `{"mount":true}`)
	reason(v1alpha1.ReasonMounted)
	w.Kubectl("slipway", "delete", "dev").Run(t)
	w.Await(t, "delete", "workspace", "dev")
}
