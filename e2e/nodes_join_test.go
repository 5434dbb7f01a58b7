//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/http"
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

func TestJoiningAndReplacingNodes(t *testing.T) {
	parallel(t, 300*time.Second)
	manifest := stack.File(t, "own.yaml", "\uFEFFapiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: operators}\r\n")
	in := startWithLocalNodes(t, "--manifests", filepath.Dir(manifest), "--catalog", sharedCatalog())
	w, archive := in.Demo(), stack.ImageArchive(t)

	t.Run("a job gets nodes through the exec driver, and its images", func(t *testing.T) {
		const script = `kubectl get nodes -o name; kubectl run web --image "$0"
kubectl wait pod web --for condition=Ready --timeout 3m`
		artifacts := t.TempDir()
		out := w.Plugin("run", "--nodes=1", "--node-class=program", "--load", archive, "--secrets=false",
			"--mount=false", "--artifacts", artifacts,
			"--", "sh", "-ec", script, stack.Image).Run(t)
		stack.Contains(t, readFile(t, artifacts, "pods/default/web/web.log"), "serving as web")
		waitForMachinesGone(t, in, regexp.MustCompile(`node/(\S+)`).FindStringSubmatch(out)[1])
		w.Plugin("run", "--nodes=999", "--", "true").Fails(t, "machines that the operator allows the class small")
		w.Plugin("run", "--nodes=1", "--node-class=huge", "--", "true").Fails(t, "choose from small, program")
	})
	t.Run("a node joins by hand", func(t *testing.T) { testManualJoin(t, in, w, archive) })
	t.Run("a pool's node is replaced, and survives down and up", func(t *testing.T) {
		testNodeReplacement(t, in, w, archive)
	})
}

func testManualJoin(t *testing.T, in *stack.Instance, w stack.Workspace, archive string) {
	c := w.CreateMinimal(t, "manual")
	userData := w.Plugin("join", "manual", "--cloud-init").Run(t)
	waitForConfigMap(t, c.Login, "operators")
	token := regexp.MustCompile(`K10[0-9a-f]{64}::(\S+)`).FindStringSubmatch(userData)[1]
	valid, invalid := nodePortConfig(t, w, c), nodePortConfig(t, w, c)
	valid.BearerToken, invalid.BearerToken = token, token[:7]+strings.Repeat("a", 16)

	t.Log("a join token opens nothing else, and only a valid one wakes the cluster")
	assertStatus(t, http.StatusUnauthorized, valid, "/api")
	assertStatus(t, http.StatusUnauthorized, valid, "/v2/")
	w.Plugin("sleep", "manual").Run(t)
	boots := bootCount(t, in, c.ID())
	assertStatus(t, http.StatusOK, invalid, "/cacerts")
	assertStatus(t, http.StatusUnauthorized, invalid, "/v1-k3s/config")
	waitForLightSleep(t, w, in, c)
	assert.Equal(t, boots, bootCount(t, in, c.ID()))

	in.LocalNode("create", "mine").WithStdin(userData).Run(t)
	t.Cleanup(func() { _ = in.LocalNode("destroy", "mine").Try(context.Background()) })
	waitForPower(t, w, c, v1alpha1.Awake)
	c.Wait(t, "create", "node", "mine")
	c.Wait(t, "condition=Ready", "node", "mine")
	w.Plugin("load", "manual", archive).Run(t)
	checkAddonsFollowTheSpec(t, w, c)

	t.Log("a pool leaves that node alone, and so does the revocation of its token")
	w.Kubectl("delete", "jointokens", "--all").Run(t)
	stack.Eventually(t, "the token to be refused", func() error {
		code, _ := get(t, valid, "/v1-k3s/config")
		return stack.Expect(code == http.StatusUnauthorized, "it gets %d", code)
	})
	w.Apply(t, stack.PoolYAML("unused", "manual", "small", "scaleDownAfter: 1s"))
	w.Wait(t, "condition=Ready", "nodepool", "unused")
	c.Apply(t, stack.DeploymentYAML("web", "", ""))
	assert.Equal(t, "mine", c.WaitForPod(t, "web").Spec.NodeName)
	assert.Empty(t, w.Claims(t))
	assert.Empty(t, jsonPath(t, c.Login, "{.spec.providerID}", "node/mine"))

	t.Log("spec.nodeAccess closes the node port")
	w.Patch(t, "manual", `{"nodeAccess":["203.0.113.0/24"]}`)
	w.WaitForReady(t, "manual", v1alpha1.ReasonServing)
	_, refusal := get(t, valid, "/cacerts")
	stack.Contains(t, refusal, "spec.nodeAccess")

	w.Plugin("delete", "--purge", "manual").Run(t)
	in.LocalNode("destroy", "mine").Run(t)
	waitForMachinesGone(t, in, "mine")
}

func checkAddonsFollowTheSpec(t *testing.T, w stack.Workspace, c stack.Cluster) {
	t.Log("the add-ons follow the spec")
	w.Patch(t, c.Name, `{"addons":{"localPathStorage":true,"metricsServer":true,"serviceLB":true,
"dns":{"image":"`+stack.Image+`","replicas":2}}}`)
	w.WaitForUpToDate(t, c.Name, v1alpha1.ReasonCurrent)
	c.Wait(t, "create", "storageclass/local-path")
	c.Wait(t, "create", "apiservice/v1beta1.metrics.k8s.io")
	dns := jsonPath(t, c.Login, "{.spec.replicas} {..image}", "-n", "kube-system", "deployment/coredns")
	stack.Contains(t, dns, "2 "+stack.Image)
	c.Kubectl("create", "service", "loadbalancer", "open", "--tcp=8000").Run(t)
	c.Kubectl("get", "-n", "kube-system", "daemonsets,configmaps", "-o", "yaml").Retry(t, "svclb-open", " mine\n")

	w.Patch(t, c.Name, `{"addons":{"localPathStorage":false,"metricsServer":false,"serviceLB":false}}`)
	c.Wait(t, "delete", "storageclass/local-path", "apiservice/v1beta1.metrics.k8s.io")
	w.WaitForUpToDate(t, c.Name, v1alpha1.ReasonCurrent)
	c.Kubectl("delete", "service", "open", "--timeout", stack.Timeout.String()).Run(t)
	assert.NotContains(t, c.Kubectl("get", "-n", "kube-system", "daemonsets", "-o", "name").Run(t), "svclb")
}

func testNodeReplacement(t *testing.T, in *stack.Instance, w stack.Workspace, archive string) {
	w.Apply(t,
		stack.PoolYAML("work", "dev", "small", "max: 1, scaleDownAfter: 1s, taints: [{key: team, effect: NoSchedule}]"),
		stack.ClusterYAML("dev", `{mount: false, secrets: {enabled: false},
  controllerManager: {nodeMonitorGracePeriod: 40s}, scheduler: {scoringStrategy: MostAllocated}}`))
	c := w.Connect(t, "dev")
	w.Plugin("load", "dev", archive).Run(t)
	w.Wait(t, "condition=Ready", "nodepool", "work")
	c.Apply(t, stack.DeploymentYAML("web", "", "tolerations: [{key: team, operator: Exists}]"))
	first := c.WaitForPod(t, "web").Spec.NodeName

	t.Log("a new version brings a successor first, and the old node's drain respects a budget")
	c.Kubectl("create", "poddisruptionbudget", "web", "--selector=app=web", "--min-available=1").Run(t)
	w.Patch(t, "dev", `{"version":"`+newer+`"}`)
	w.Kubectl("get", "nodeclaim", first).Retry(t, "a disruption budget keeps the pod default/web-")
	assert.Len(t, w.Claims(t), 2)
	assert.Equal(t, first, c.WaitForPod(t, "web").Spec.NodeName)
	c.Kubectl("delete", "poddisruptionbudget", "web").Run(t)
	w.Wait(t, "delete", "nodeclaim", first)
	second := c.WaitForPod(t, "web").Spec.NodeName
	stack.Contains(t, c.Kubectl("get", "node", second).Run(t), newer)

	t.Log("a node that holds a local volume is not scaled away, and comes back after down and up")
	c.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {
  capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: /var/lib},
  nodeAffinity: {required: {nodeSelectorTerms: [
    {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}]}}}}`, second))
	c.Kubectl("scale", "deployment", "web", "--replicas=0").Run(t)
	w.Kubectl("get", "nodeclaim", second).Retry(t, "holds the volume disk")
	endpoint := w.Get(t, "dev").Status.NodeEndpoint
	require.NoError(t, in.Down())
	assert.Empty(t, nodeProcesses(t, second))
	require.NoError(t, in.Up())
	c.Kubectl("scale", "deployment", "web", "--replicas=1").Retry(t)
	assert.Equal(t, second, c.WaitForPod(t, "web").Spec.NodeName)
	assert.Equal(t, endpoint, w.Get(t, "dev").Status.NodeEndpoint)

	t.Log("the sample admin role may discard a claim's volumes")
	w.Grant(t, "admin", "--user=bob")
	discard := v1alpha1.DiscardVolumesAnnotation + "=true"
	w.As(t, "bob").Kubectl("annotate", "--dry-run=server", "nodeclaim", second, discard).Retry(t)
	w.As(t, "bob").Kubectl("delete", "--dry-run=server", "nodeclaim", second).Run(t)

	t.Log("deleting the cluster does not wait for the volume")
	w.Plugin("delete", "dev").Run(t)
	assert.Zero(t, in.Status(t).PID("node", c.ID()))
	waitForMachinesGone(t, in, first, second)
}
