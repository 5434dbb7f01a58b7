//go:build e2e

package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const (
	burst, crds = 20, 50
	// spareAge is longer than the period of most of k3s's timers.
	spareAge = 70 * time.Second
)

// A write is the first object that a new cluster gets.
type write struct{ path, body string }

var (
	configMapWrite = write{"/api/v1/namespaces/default/configmaps", `{"metadata":{"name":"first"}}`}
	customWrite    = write{
		"/apis/bench.slipway.dev/v1/namespaces/default/kind0s",
		`{"apiVersion":"bench.slipway.dev/v1","kind":"Kind0","metadata":{"name":"first"}}`,
	}
)

// TestSpares has subtests that can each be run alone.
func TestSpares(t *testing.T) {
	b := newComparison(t)
	firstStart := b.bareFirstStart(t)
	restart := func(t *testing.T, frozen, most, sleeping int) {
		require.NoError(t, b.in.Down())
		require.NoError(t, b.in.Up(fmt.Sprint("--spares=", frozen), fmt.Sprint("--max-spares=", most),
			fmt.Sprint("--sleeping-spares=", sleeping)))
	}

	t.Run("one", func(t *testing.T) {
		restart(t, 1, 1, 0)
		times := b.timeCreates(t, wakes, "{}", configMapWrite, func() { b.in.WaitForSpares(t, 1, 0) })
		report(t, medianAndWorst("create to a first write, from a frozen spare", times, firstStart, maxRatio(0.05)))
	})
	t.Run("sleeping", func(t *testing.T) {
		restart(t, 0, 0, 1)
		times := b.timeCreates(t, boots, "{}", configMapWrite, func() { b.in.WaitForSpares(t, 0, 1) })
		report(t, medianAndWorst("create to a first write, from a sleeping spare", times, firstStart, maxRatio(0.6)))
	})
	t.Run("burst", func(t *testing.T) {
		restart(t, burst, burst, 0)
		b.in.WaitForSpares(t, burst, 0)
		<-time.After(spareAge)
		times := b.timeBurst(t)
		report(t, []figure{
			{name: fmt.Sprint("the median of ", burst, " creates at once"), unit: "s", slipway: median(times)},
			{name: "the slowest", unit: "s", slipway: slices.Max(times), baseline: firstStart, target: maxRatio(0.2)},
		})
	})

	prepared := func(t *testing.T, source, spec string) {
		restart(t, 0, 1, 0)
		b.timeCreates(t, 2, spec, configMapWrite, func() {}) // the demand
		times := b.timeCreates(t, wakes, spec, customWrite, func() { b.in.WaitForPreparedSpare(t, b.w) })
		name := fmt.Sprintf("create to a first write, from a spare of a %s with %d CRDs", source, crds)
		report(t, medianAndWorst(name, times, firstStart, maxRatio(0.05)))
	}
	t.Run("snapshot", func(t *testing.T) {
		b.w.Create(t, "source").Apply(t, strings.Join(crdsYAML(), "---\n"))
		b.w.Plugin("snapshot", "source", "crds").Run(t)
		b.w.Plugin("delete", "source").Run(t)
		prepared(t, "Snapshot", "{from: {snapshot: crds}}")
	})
	t.Run("template", func(t *testing.T) {
		b.w.Apply(t, "{apiVersion: slipway.dev/v1alpha1, kind: ClusterTemplate, metadata: {name: crds}, spec: "+
			stack.ManifestsSpec(t, "crds", crdsYAML()...)+"}")
		prepared(t, "template", "{template: {name: crds}}")
	})
}

// crdsYAML returns CRDs whose schemas have 40 fields each.
func crdsYAML() (all []string) {
	var fields []string
	for n := range 40 {
		fields = append(fields, fmt.Sprintf("field%d: {type: string, description: One of the kind's fields.}", n))
	}
	for n := range crds {
		all = append(all, fmt.Sprintf(`apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: kind%[1]ds.bench.slipway.dev}
spec:
  group: bench.slipway.dev
  scope: Namespaced
  names: {plural: kind%[1]ds, kind: Kind%[1]d}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%[2]s}}}}}
`, n, strings.Join(fields, ", ")))
	}
	return all
}

// timeCreates returns the seconds of createToWrite for clusters that are created, and purged, one after another.
func (b *comparison) timeCreates(t *testing.T, count int, spec string, first write, await func()) (times []float64) {
	t.Helper()
	workspace := b.w.Client(t)
	for range count {
		await()
		name := fmt.Sprint("timed-", time.Now().UnixMilli())
		took, err := createToWrite(t.Context(), workspace, name, spec, first)
		require.NoError(t, err)
		times = append(times, took)
		b.w.Plugin("delete", "--purge", name).Run(t)
	}
	t.Logf("in seconds: %.2f", times)
	return times
}

func (b *comparison) timeBurst(t *testing.T) []float64 {
	t.Helper()
	workspace, times, names := b.w.Client(t), make([]float64, burst), make([]string, burst)
	var jobs errgroup.Group
	for n := range burst {
		names[n] = fmt.Sprint("burst-", n)
		jobs.Go(func() (err error) {
			times[n], err = createToWrite(t.Context(), workspace, names[n], "{}", configMapWrite)
			return err
		})
	}
	require.NoError(t, jobs.Wait())
	t.Logf("in seconds: %.2f", times)
	b.w.Plugin(append([]string{"delete", "--purge"}, names...)...).Run(t)
	return times
}

// createToWrite times what a program would do: it creates a Cluster, and uses the kubeconfig as it appears.
func createToWrite(
	ctx context.Context, workspace *kubernetes.Clientset, name, spec string, first write,
) (seconds float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, stack.Timeout)
	defer cancel()
	secrets, err := workspace.CoreV1().Secrets("default").
		Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name + "-kubeconfig"})
	if err != nil {
		return 0, err
	}
	defer secrets.Stop()

	start := time.Now()
	err = workspace.RESTClient().Post().AbsPath(clustersPath).SetHeader("Content-Type", "application/yaml").
		Body([]byte(stack.ClusterYAML(name, spec))).Do(ctx).Error()
	if err != nil {
		return 0, err
	}
	secret, ok := (<-secrets.ResultChan()).Object.(*corev1.Secret)
	if !ok {
		return 0, fmt.Errorf("%s has got no kubeconfig", name)
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data[v1alpha1.KubeconfigKey])
	if err != nil {
		return 0, err
	}
	err = kubernetes.NewForConfigOrDie(config).RESTClient().Post().AbsPath(first.path).
		SetHeader("Content-Type", "application/json").Body([]byte(first.body)).Do(ctx).Error()
	return time.Since(start).Seconds(), err
}
