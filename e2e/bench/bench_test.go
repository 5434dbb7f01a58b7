//go:build e2e

// Package bench compares Slipway with bare k3s, the same binary in the same run. Run it with
// "make bench", on a machine that does nothing else. docs/performance.md gives the method.
package bench

import (
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const boots = 5

func TestAgainstBareK3s(t *testing.T) {
	k3s, err := stack.Component("k3s")
	stack.Must(t, err)
	helper := stack.Build(t, "pkg/internal/process/sandbox/insandbox")
	in := stack.Start(t)
	w := in.Demo()

	// They take turns, and neither runs while the other boots.
	var ours, theirs []float64
	for range boots {
		began := time.Now()
		w.Kubectl("slipway", "create", "timed").Run(t)
		ours = append(ours, time.Since(began).Seconds())
		if !meta.IsStatusConditionTrue(w.Get(t, "timed").Status.Conditions, v1alpha1.ConditionSecretsReady) {
			t.Fatal("the time does not include the secret store")
		}
		w.Kubectl("slipway", "delete", "timed").Run(t)

		b := startBare(t, helper, k3s, t.TempDir())
		theirs = append(theirs, b.acting)
		b.stop()
	}
	t.Logf("boots, in seconds: Slipway %.2f, bare %.2f", ours, theirs)
	figures := []figure{{name: "create to Ready", unit: "s", slipway: median(ours), beside: median(theirs), target: maxRatio(1.25)}}

	c, off, b := w.Create(t, "idle"), w.Create(t, "off", "--secrets=false"), startBare(t, helper, k3s, t.TempDir())
	w.AwaitReason(t, "idle", v1alpha1.ConditionSecretsReady, v1alpha1.ReasonIdle)
	memory := idleMemory(t, in.Family(t, c.ID()), in.Family(t, off.ID()), []int{b.pid})
	figures = append(figures,
		figure{name: "idle private memory, secrets unused", unit: "MB", slipway: memory[0], beside: memory[2], target: maxRatio(1.3)},
		figure{name: "idle private memory, secrets off", unit: "MB", slipway: memory[1], beside: memory[2], target: maxRatio(0.9)})
	w.Kubectl("slipway", "delete", "off").Run(t)

	latency := medianGET(t, b.config, c.Config(t), w.Virtual(t, c).Config(t))
	figures = append(figures,
		figure{name: "median GET, direct route", unit: "ms", slipway: latency[1], beside: latency[0], target: maxExtra(0.5)},
		figure{name: "median GET, virtual apiserver", unit: "ms", slipway: latency[2], beside: latency[0], target: maxExtra(1)})
	b.stop()
	figures = append(figures, secretFigures(t, w, c)...)
	w.Kubectl("slipway", "delete", "idle").Run(t)

	c = w.Create(t, "slots")
	figures = slices.Concat(figures, wakeFigures(t, w, c, helper, k3s), rollFigures(t, w, c))
	w.Kubectl("slipway", "delete", "slots").Run(t)
	report(t, append(figures, spareFigures(t, in, median(theirs))...))
}
