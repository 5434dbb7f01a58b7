//go:build e2e

package e2e

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestNodesByHandAndForJobs(t *testing.T) {
	t.Parallel()
	own := t.TempDir()
	stack.Must(t, os.WriteFile(filepath.Join(own, "own.yaml"), []byte("\uFEFFapiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: operators}\r\n"), 0o600))
	in, archive := withLocalNodes(t, "--manifests", own), stack.ImageArchive(t)
	w := in.Workspace(t, stack.Bound, "alice")

	t.Run("a job gets nodes through the exec driver, and its images", func(t *testing.T) {
		out := w.Kubectl("slipway", "run", "--nodes=1", "--node-class=program", "--load", archive, "--secrets=false", "--mount=false", "--", "sh", "-ec",
			`kubectl get nodes -o name; kubectl run web --image "$0"; kubectl wait pod web --for condition=Ready --timeout 2m`, stack.Image).Run(t)
		noNodeLeft(t, in, regexp.MustCompile(`node/(\S+)`).FindStringSubmatch(out)[1])
		w.Kubectl("slipway", "run", "--nodes=999", "--", "true").Fails(t, "machines that the operator allows the class small")
		w.Kubectl("slipway", "run", "--nodes=1", "--node-class=huge", "--", "true").Fails(t, "choose from small, program")
	})

	c := w.Create(t, "dev", "--secrets=false", "--mount=false")
	userData := w.Kubectl("slipway", "join", "dev", "--cloud-init").Run(t)
	c.Kubectl("get", "configmap", "operators").Run(t)
	port := nodePort(t, w, c)
	port.BearerToken = regexp.MustCompile(`K10[0-9a-f]{64}::(\S+)`).FindStringSubmatch(userData)[1]
	expect := func(code int, path string) {
		t.Helper()
		if got, body := answer(t, port, http.MethodGet, path, "", nil); got != code {
			t.Errorf("%s: %d %s", path, got, body)
		}
	}

	t.Log("a join token opens nothing else, and only a valid one wakes the cluster")
	expect(http.StatusUnauthorized, "/api")
	expect(http.StatusUnauthorized, "/v2/")
	w.Kubectl("slipway", "sleep", "dev").Run(t)
	valid, before := port.BearerToken, starts(t, in, c.ID())
	port.BearerToken = valid[:7] + strings.Repeat("a", 16)
	expect(http.StatusOK, "/cacerts")
	expect(http.StatusUnauthorized, "/v1-k3s/config")
	if asleep(t, w, in, c); starts(t, in, c.ID()) != before {
		t.Error("k3s was started")
	}
	port.BearerToken = valid
	in.LocalNode("create", "mine").With(userData).Run(t)
	t.Cleanup(func() { _ = in.LocalNode("destroy", "mine").Try(context.Background()) })
	w.Await(t, "jsonpath={.status.power}=Awake", "cluster", "dev")
	c.Await(t, "create", "node", "mine")
	c.Await(t, "condition=Ready", "node", "mine")

	t.Log("the add-ons follow the spec")
	w.Kubectl("slipway", "load", "dev", archive).Run(t)
	w.Patch(t, "dev", `{"addons":{"localPathStorage":true,"metricsServer":true,"serviceLB":true,"dns":{"image":"`+stack.Image+`","replicas":2}}}`)
	w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent)
	c.Await(t, "create", "storageclass/local-path")
	c.Await(t, "create", "apiservice/v1beta1.metrics.k8s.io")
	stack.Contains(t, c.Kubectl("get", "-n", "kube-system", "deployment/coredns", "-o", "jsonpath={.spec.replicas} {..image}").Run(t), "2 "+stack.Image)
	c.Kubectl("create", "service", "loadbalancer", "open", "--tcp=8000").Run(t)
	stack.Eventually(t, "the load balancer, and CoreDNS's settings", func() error {
		all := c.Kubectl("get", "-n", "kube-system", "daemonsets,configmaps", "-o", "yaml").Run(t)
		return stack.Holds(strings.Contains(all, "svclb-open") && strings.Contains(all, " mine\n"), "there is %s", all)
	})
	w.Patch(t, "dev", `{"addons":{"localPathStorage":false,"metricsServer":false,"serviceLB":false}}`)
	c.Await(t, "delete", "storageclass/local-path", "apiservice/v1beta1.metrics.k8s.io")
	w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent)
	c.Kubectl("delete", "service", "open", "--timeout", stack.Patience.String()).Run(t)
	if left := c.Kubectl("get", "-n", "kube-system", "daemonsets", "-o", "name").Run(t); strings.Contains(left, "svclb") {
		t.Errorf("serviceLB has left %s", left)
	}

	t.Log("a pool leaves that node alone, and a revoked token does too")
	w.Kubectl("delete", "jointokens", "--all").Run(t)
	stack.Eventually(t, "the token to be refused", func() error {
		code, _ := answer(t, port, http.MethodGet, "/v1-k3s/config", "", nil)
		return stack.Holds(code == http.StatusUnauthorized, "it gets %d", code)
	})
	w.Apply(t, stack.Pool("work", "dev", "small", "scaleDownAfter: 1s"))
	w.Await(t, "condition=Ready", "nodepool", "work")
	c.Apply(t, stack.Deployment("web", "", ""))
	if node := c.AwaitPod(t, "web").Spec.NodeName; node != "mine" || len(w.Claims(t)) > 0 || c.Kubectl("get", "node", "mine", "-o", "jsonpath={.spec.providerID}").Run(t) != "" {
		t.Errorf("the pod is on %s, a machine was made, or the node has a provider id", node)
	}
	w.Patch(t, "dev", `{"nodeAccess":["203.0.113.0/24"]}`)
	w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonServing)
	_, refusal := answer(t, port, http.MethodGet, "/cacerts", "", nil)
	stack.Contains(t, refusal, "spec.nodeAccess")
	in.LocalNode("destroy", "mine").Run(t)
	noNodeLeft(t, in, "mine")
}
