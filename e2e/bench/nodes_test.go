//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/e2e/internal/stack"
)

const nodeStarts = 5

func TestAgainstABareAgent(t *testing.T) {
	stack.RequireRoot(t)
	classes := stack.WriteClasses(t, t.TempDir(), stack.LocalClass("small", ""))
	in, archive := stack.Start(t, "--local-nodes", "--node-classes", classes), stack.ImageArchive(t)
	w := in.Demo()
	pooled, plain := w.Create(t, "pooled"), w.Create(t, "plain")
	w.Apply(t, stack.PoolYAML("work", "pooled", "small", "scaleDownAfter: 1s"))
	userData := w.Plugin("join", "plain", "--cloud-init").Run(t)
	w.Wait(t, "condition=Ready", "nodepool", "work")
	for _, c := range []stack.Cluster{pooled, plain} {
		w.Plugin("load", c.Name, archive).Run(t)
	}
	var slipway, baseline []float64
	for n := range nodeStarts {
		name := fmt.Sprint("web", n)
		slipway = append(slipway, timeUntilRunning(t, pooled, name, func() {}))
		w.Wait(t, "jsonpath={.status.machines}=0", "nodepool", "work")

		baseline = append(baseline, timeUntilRunning(t, plain, name, func() {
			in.LocalNode("create", name).WithStdin(userData).Run(t)
		}))
		in.LocalNode("destroy", name).Run(t)
		plain.Kubectl("delete", "node", name).Run(t)
		plain.Kubectl("delete", "pods", "--all", "--all-namespaces", "--force").Run(t)
	}
	t.Logf("to a running pod, in seconds: a pool %.2f, an agent by hand %.2f", slipway, baseline)
	report(t, []figure{{
		name: "apply to pod Running, from zero nodes",
		unit: "s", slipway: median(slipway), baseline: median(baseline), target: maxExtra(3),
	}})
}

// timeUntilRunning applies a Deployment, calls afterApply, and deletes the Deployment once its pod runs.
func timeUntilRunning(t *testing.T, c stack.Cluster, name string, afterApply func()) float64 {
	t.Helper()
	<-time.After(5 * time.Second) // for the last round's own work to end
	client := c.Client(t)
	pods, err := client.CoreV1().Pods("default").
		Watch(t.Context(), metav1.ListOptions{LabelSelector: "app=" + name, TimeoutSeconds: new(int64(120))})
	require.NoError(t, err)
	defer pods.Stop()
	start := time.Now()
	_, err = client.AppsV1().Deployments("default").Patch(t.Context(), name, types.ApplyYAMLPatchType,
		[]byte(stack.DeploymentYAML(name, "", "")), metav1.PatchOptions{FieldManager: "bench"})
	require.NoError(t, err)
	afterApply()
	for event := range pods.ResultChan() {
		if pod, ok := event.Object.(*corev1.Pod); ok && pod.Status.Phase == corev1.PodRunning {
			took := time.Since(start).Seconds()
			c.Kubectl("delete", "deployment", name).Run(t)
			return took
		}
	}
	t.Fatal("the pod does not run")
	return 0
}
