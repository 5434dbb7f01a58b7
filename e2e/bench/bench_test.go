//go:build e2e

// Package bench compares Slipway with bare k3s, the same binary in the same run. Run it with
// "make bench", on a machine that does nothing else. docs/performance.md gives the method.
package bench

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// A figure is from as many boots, or from as many wakes.
const boots, wakes = 5, 20

func TestMain(m *testing.M) {
	// Slipway would inherit a GOGC that is meant for the compiler, and the figures are for default settings.
	if err := os.Unsetenv("GOGC"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// comparison is an instance of Slipway, and what is needed to start bare k3s beside it.
type comparison struct {
	in          *stack.Instance
	w           stack.Workspace
	helper, k3s string
	// bareStarts holds the seconds of bare k3s's first starts so far.
	bareStarts []float64
}

func newComparison(t *testing.T) *comparison {
	t.Helper()
	k3s, err := stack.Component("k3s")
	require.NoError(t, err)
	helper := stack.Build(t, "pkg/internal/process/sandbox/insandbox")
	in := stack.Start(t)
	return &comparison{in: in, w: in.Demo(), helper: helper, k3s: k3s}
}

// TestAgainstBareK3s has subtests that can each be run alone.
func TestAgainstBareK3s(t *testing.T) {
	b := newComparison(t)
	t.Run("create", func(t *testing.T) { report(t, b.createFigures(t)) })
	t.Run("idle", b.measureIdleCluster)
	t.Run("rolls", func(t *testing.T) { report(t, rollFigures(t, b.w, b.create(t, "rolled"))) })
}

// bareFirstStart returns the median seconds of bare k3s's first start.
func (b *comparison) bareFirstStart(t *testing.T) float64 {
	t.Helper()
	for len(b.bareStarts) < boots {
		b.timeBareStart(t)
	}
	return median(b.bareStarts)
}

// create returns a new cluster, which is deleted when the subtest ends.
func (b *comparison) create(t *testing.T, name string, flags ...string) stack.Cluster {
	t.Helper()
	t.Cleanup(func() { require.NoError(t, b.w.Plugin("delete", name).Try(context.Background()).Err()) })
	return b.w.Create(t, name, flags...)
}

func (b *comparison) timeBareStart(t *testing.T) {
	t.Helper()
	bare := startBare(t, b.helper, b.k3s, t.TempDir())
	b.bareStarts = append(b.bareStarts, bare.acting)
	bare.stop()
}

// createFigures lets Slipway and bare k3s take turns, so that neither runs while the other boots.
func (b *comparison) createFigures(t *testing.T) []figure {
	var creates []float64
	for range boots {
		creates = append(creates, timed(func() { b.w.Plugin("create", "timed").Run(t) }))
		if !meta.IsStatusConditionTrue(b.w.Get(t, "timed").Status.Conditions, v1alpha1.ConditionSecretsReady) {
			t.Fatal("the time does not include the secret store")
		}
		b.w.Plugin("delete", "timed").Run(t)
		b.timeBareStart(t)
	}
	t.Logf("boots, in seconds: Slipway %.2f, bare %.2f", creates, b.bareStarts)
	return []figure{{
		name: "create to Ready",
		unit: "s", slipway: median(creates), baseline: median(b.bareStarts), target: maxRatio(0.5),
	}}
}

// measureIdleCluster takes four measurements of one cluster. If "memory" is left out, the cluster has not been idle
// for long when the others are taken.
func (b *comparison) measureIdleCluster(t *testing.T) {
	c := b.create(t, "idle", "--power=On")
	bare := startBare(t, b.helper, b.k3s, t.TempDir())
	b.w.WaitForReason(t, "idle", v1alpha1.ConditionSecretsReady, v1alpha1.ReasonIdle)

	t.Run("memory", func(t *testing.T) {
		off := b.create(t, "off", "--power=On", "--secrets=false")
		memory := idleMemory(t, b.in.ClusterPIDs(t, c.ID()), b.in.ClusterPIDs(t, off.ID()), []int{bare.pid})
		report(t, []figure{
			{
				name: "idle private memory, secrets unused",
				unit: "MB", slipway: memory[0], baseline: memory[2], target: maxRatio(1.4),
			},
			{
				name: "idle private memory, secrets off",
				unit: "MB", slipway: memory[1], baseline: memory[2], target: maxRatio(1.4),
			},
		})
	})
	t.Run("processor", func(t *testing.T) {
		pids := b.in.ClusterPIDs(t, c.ID())
		before, bareBefore := stack.CPUTime(t, pids...), stack.CPUTime(t, bare.pid)
		<-time.After(time.Minute)
		report(t, []figure{{
			name: "idle processor time in a minute", unit: "s",
			slipway:  (stack.CPUTime(t, pids...) - before).Seconds(),
			baseline: (stack.CPUTime(t, bare.pid) - bareBefore).Seconds(),
		}})
	})
	t.Run("requests", func(t *testing.T) {
		latency := medianGET(t, bare.config, c.Config(t), b.w.Virtual(t, c).Config(t))
		report(t, []figure{
			{
				name: "median GET, direct route",
				unit: "ms", slipway: latency[1], baseline: latency[0], target: maxExtra(0.5),
			},
			{
				name: "median GET, virtual apiserver",
				unit: "ms", slipway: latency[2], baseline: latency[0], target: maxExtra(1),
			},
		})
	})
	bare.stop()
	t.Run("secrets", func(t *testing.T) { report(t, secretFigures(t, b.w, c)) })
}
