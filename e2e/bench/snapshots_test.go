//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const (
	copies  = 5
	updates = 50_000
	smallMB = 30
)

func TestSnapshots(t *testing.T) {
	in := stack.Start(t)
	t.Run("clones", func(t *testing.T) { report(t, cloneFigures(t, in.Demo())) })
	t.Run("sizes", func(t *testing.T) { report(t, snapshotFigures(t, in.Demo())) })
	t.Run("datastore", func(t *testing.T) { report(t, sizeFigures(t, in.Demo())) })
}

func cloneFigures(t *testing.T, w stack.Workspace) []figure {
	t.Helper()
	var boots, clones []float64
	for i := range copies {
		boots = append(boots, timed(func() { w.Plugin("create", "timed").Run(t) }))
		w.Plugin("snapshot", "timed", fmt.Sprint("new-", i)).Run(t)
		w.Plugin("delete", "timed").Run(t)
		clones = append(clones, timed(func() { w.Plugin("clone", fmt.Sprint("new-", i), "timed").Run(t) }))
		w.Plugin("delete", "timed").Run(t)
	}
	t.Logf("to Ready, in seconds: clones %.2f, first boots %.2f", clones, boots)
	return []figure{
		{
			name: "clone to Ready, beside a first boot",
			unit: "s", slipway: median(clones), baseline: median(boots), target: maxRatio(1),
		},
	}
}

func snapshotFigures(t *testing.T, w stack.Workspace) []figure {
	t.Helper()
	// For each size, costs holds the time of a snapshot, the time of a restore, and the provider's memory.
	var costs [][]float64
	c, provider := w.Create(t, "sized"), w.Instance.PID(t, "provider", "")
	for step, more := range []int{10, 45, 45} {
		c.Fill(t, fmt.Sprint("step", step), more)
		series := make([][]float64, 3)
		for i := range copies {
			name := fmt.Sprint("sized-", step, "-", i)
			series[2] = append(series[2], peakMemory(provider, func() {
				series[0] = append(series[0], timed(func() { w.Plugin("snapshot", "sized", name).Run(t) }))
				series[1] = append(series[1], timed(func() {
					patch := `{"spec":{"restore":{"snapshot":"` + name + `"}}}`
					w.Kubectl("patch", "cluster", "sized", "--type=merge", "-p", patch).Run(t)
					w.WaitForReason(t, "sized", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored, name)
				}))
			}))
			w.WaitForReady(t, "sized", v1alpha1.ReasonServing)
			w.Kubectl("delete", "snapshot", name).Run(t)
		}
		costs = append(costs, medians(series))
	}
	t.Logf("at 10, 55 and 100 MB, a snapshot's seconds, a restore's seconds, and the provider's MB: %.2f", costs)
	w.Plugin("delete", "sized").Run(t)
	return []figure{
		{
			name: "snapshot of 100 MB, beside 10 MB",
			unit: "s", slipway: costs[2][0], baseline: costs[0][0], target: maxRatio(10),
		},
		{
			name: "restore of 100 MB, beside 10 MB",
			unit: "s", slipway: costs[2][1], baseline: costs[0][1], target: maxRatio(10),
		},
		{
			name: "the provider's peak memory in those",
			unit: "MB", slipway: costs[2][2], baseline: costs[0][2], target: maxExtra(10),
		},
	}
}

// sizeFigures measures the datastore of a cluster that stays awake.
func sizeFigures(t *testing.T, w stack.Workspace) []figure {
	t.Helper()
	c := w.Create(t, "busy", "--power=On")
	size := func() float64 { return float64(w.Instance.DatastoreSize(c.ID())) / 1e6 }
	settled := func(after string) figure {
		most, start := size(), time.Now()
		<-time.After(time.Minute) // being left alone is what is measured
		t.Logf("the datastore had %.1f MB after %s, and %.1f MB %s later", most, after, size(),
			time.Since(start).Round(time.Second))
		return figure{name: "datastore, a minute after " + after, unit: "MB", slipway: size(), target: atMost(smallMB)}
	}
	c.Kubectl("create", "configmap", "counter").Run(t)
	configMaps := c.Client(t).CoreV1().ConfigMaps("default")
	for i := range updates {
		_, err := configMaps.Update(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "counter"},
			Data: map[string]string{"count": fmt.Sprintf("%01000d", i)}}, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	first := settled("50,000 updates")
	c.Fill(t, "big", 150)
	require.NoError(t, configMaps.DeleteCollection(t.Context(), metav1.DeleteOptions{},
		metav1.ListOptions{LabelSelector: "fill=big"}))
	return []figure{first, settled("150 MB came and went")}
}
