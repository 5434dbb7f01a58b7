//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const rounds = 3

// leaderElectionFlags makes k3s elect its leaders, as it does by itself over any datastore but its own SQLite.
var leaderElectionFlags = []string{
	"--kube-controller-manager-arg=leader-elect=true",
	"--kube-scheduler-arg=leader-elect=true",
}

func wakeFigures(t *testing.T, w stack.Workspace, c stack.Cluster, helper, k3s string) []figure {
	t.Helper()
	var answer, acting, bareReady, bareActing, bareAlone []float64
	for range rounds {
		w.Plugin("sleep", c.Name).Run(t)
		if left := stack.ProcessesMatching(t, "--id="+c.ID()); len(left) > 0 {
			t.Errorf("a sleeping cluster has the processes %v", left)
		}
		dir := t.TempDir()
		startBare(t, helper, k3s, dir, leaderElectionFlags...).stop()
		b := startBare(t, helper, k3s, dir, leaderElectionFlags...)
		b.stop()
		bareReady, bareActing = append(bareReady, b.ready), append(bareActing, b.acting)
		b = startBare(t, helper, k3s, dir)
		b.stop()
		bareAlone = append(bareAlone, b.acting)

		client, start := c.Client(t), time.Now()
		_, err := client.CoreV1().Namespaces().Get(t.Context(), "default", metav1.GetOptions{})
		require.NoError(t, err)
		answer = append(answer, time.Since(start).Seconds())
		waitForControllers(t, client)
		acting = append(acting, time.Since(start).Seconds())
	}
	w.Plugin("sleep", c.Name).Run(t)
	t.Logf("wakes, in seconds: %.2f and %.2f; bare restarts: %.2f and %.2f, or with no election %.2f", answer, acting,
		bareReady, bareActing, bareAlone)
	return []figure{
		{
			name: "wake to the first answer",
			unit: "s", slipway: median(answer), baseline: median(bareReady), target: maxRatio(1.1),
		},
		{
			name: "wake to controllers acting",
			unit: "s", slipway: median(acting), baseline: median(bareActing), target: maxRatio(0.3),
		},
		{
			name: "the same, beside a k3s that elects no leader",
			unit: "s", slipway: median(acting), baseline: median(bareAlone),
		},
		{
			name: "a sleeping cluster's disk",
			unit: "MB", slipway: float64(c.Instance.DiskUsage(t, c.ID())) / (1 << 20), target: atMost(5),
		},
	}
}

func rollFigures(t *testing.T, w stack.Workspace, c stack.Cluster) []figure {
	t.Helper()
	load := stack.StartLoad(t, 16, 100*time.Millisecond, c.Login)
	w.WaitForReady(t, c.Name, v1alpha1.ReasonServing)
	<-time.After(5 * time.Second) // for the wake's own work to end
	load.TakeMaxLatency()
	start := time.Now()
	for range rounds {
		w.Plugin("roll", c.Name).Run(t)
	}
	took, rolling := time.Since(start), load.TakeMaxLatency()
	<-time.After(took) // the same load, for as long
	steady := load.TakeMaxLatency()
	load.Stop()
	t.Logf("%d requests, in all", load.Requests())
	return []figure{
		{name: "a roll under load", unit: "s", slipway: took.Seconds() / rounds},
		{name: "the longest request during rolls", unit: "ms", slipway: rolling.Seconds() * 1000},
		{name: "the longest request with no roll", unit: "ms", slipway: steady.Seconds() * 1000},
	}
}

func spareFigures(t *testing.T, in *stack.Instance, bareStart float64) (figures []figure) {
	t.Helper()
	for _, pool := range []struct {
		name          string
		awake, asleep int
		maxRatio      float64
	}{{"an awake", 1, 0, 0.05}, {"a sleeping", 0, 1, 0.6}} {
		require.NoError(t, in.Down())
		require.NoError(t, in.Up(fmt.Sprint("--spares=", pool.awake), fmt.Sprint("--sleeping-spares=", pool.asleep)))
		var times []float64
		for range rounds {
			in.WaitForSpares(t, pool.awake, pool.asleep)
			<-time.After(3 * time.Second) // for its boot's own work to end
			times = append(times, createToWrite(t, in.Demo()))
		}
		t.Logf("from %s spare, in seconds: %.2f", pool.name, times)
		figures = append(figures, figure{
			name: "create to a first write, from " + pool.name + " spare",
			unit: "s", slipway: median(times), baseline: bareStart, target: maxRatio(pool.maxRatio),
		})
	}
	return figures
}

// createToWrite times what a program would do: it creates a Cluster, and uses the kubeconfig as it appears.
func createToWrite(t *testing.T, w stack.Workspace) float64 {
	t.Helper()
	workspace, name := w.Client(t), fmt.Sprint("spare-", time.Now().UnixMilli())
	secrets, err := workspace.CoreV1().Secrets("default").
		Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name + "-kubeconfig"})
	require.NoError(t, err)
	defer secrets.Stop()
	start := time.Now()
	require.NoError(t, workspace.RESTClient().Post().AbsPath("/apis/slipway.dev/v1alpha1/clusters").
		SetHeader("Content-Type", "application/yaml").
		Body([]byte(stack.ClusterYAML(name, "{}"))).Do(t.Context()).Error())
	secret := (<-secrets.ResultChan()).Object.(*corev1.Secret)
	config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data[v1alpha1.KubeconfigKey])
	require.NoError(t, err)
	_, err = kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps("default").
		Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "first"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	took := time.Since(start).Seconds()
	w.Plugin("delete", name).Run(t)
	return took
}
