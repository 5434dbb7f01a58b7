//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/e2e/internal/stack"
)

const nodeStarts = 5

func TestAgainstABareAgent(t *testing.T) {
	stack.NeedRoot(t)
	classes, err := stack.Classes(t.TempDir(), stack.LocalClass("small", ""))
	stack.Must(t, err)
	in, archive := stack.Start(t, "--local-nodes", "--node-classes", classes), stack.ImageArchive(t)
	w := in.Demo()
	pooled, plain := w.Create(t, "pooled"), w.Create(t, "plain")
	w.Apply(t, stack.Pool("work", "pooled", "small", "scaleDownAfter: 1s"))
	userData := w.Kubectl("slipway", "join", "plain", "--cloud-init").Run(t)
	w.Await(t, "condition=Ready", "nodepool", "work")
	for _, c := range []stack.Cluster{pooled, plain} {
		w.Kubectl("slipway", "load", c.Name, archive).Run(t)
	}
	var ours, theirs []float64
	for n := range nodeStarts {
		name := fmt.Sprint("web", n)
		ours = append(ours, untilRunning(t, pooled, name, func() {}))
		w.Await(t, "jsonpath={.status.machines}=0", "nodepool", "work")

		theirs = append(theirs, untilRunning(t, plain, name, func() { in.LocalNode("create", name).With(userData).Run(t) }))
		in.LocalNode("destroy", name).Run(t)
		plain.Kubectl("delete", "node", name).Run(t)
		plain.Kubectl("delete", "pods", "--all", "--all-namespaces", "--force").Run(t)
	}
	t.Logf("to a running pod, in seconds: a pool %.2f, an agent by hand %.2f", ours, theirs)
	report(t, []figure{{name: "apply to pod Running, from zero nodes", unit: "s", slipway: median(ours), beside: median(theirs), target: maxExtra(3)}})
}

// untilRunning applies a Deployment, calls then, and deletes the Deployment once its pod runs.
func untilRunning(t *testing.T, c stack.Cluster, name string, then func()) float64 {
	t.Helper()
	<-time.After(5 * time.Second) // for the last round's own work to end
	client := c.Client(t)
	pods, err := client.CoreV1().Pods("default").Watch(t.Context(), metav1.ListOptions{LabelSelector: "app=" + name, TimeoutSeconds: new(int64(120))})
	stack.Must(t, err)
	defer pods.Stop()
	began := time.Now()
	_, err = client.AppsV1().Deployments("default").Patch(t.Context(), name, types.ApplyYAMLPatchType, []byte(stack.Deployment(name, "", "")), metav1.PatchOptions{FieldManager: "bench"})
	stack.Must(t, err)
	then()
	for event := range pods.ResultChan() {
		if pod, ok := event.Object.(*corev1.Pod); ok && pod.Status.Phase == corev1.PodRunning {
			took := time.Since(began).Seconds()
			c.Kubectl("delete", "deployment", name).Run(t)
			return took
		}
	}
	t.Fatal("the pod does not run")
	return 0
}
