//go:build e2e

package bench

import (
	"testing"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const rounds = 3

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
