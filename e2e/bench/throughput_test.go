//go:build e2e

package bench

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/e2e/internal/stack"
)

const (
	readers, readRounds = 64, 7
	readFor             = 3 * time.Second
	// listMB is the size of the large list, as JSON.
	listMB = 100
)

// TestThroughput isolates the keeper's proxy: it reads from one k3s, through its keeper and past it.
func TestThroughput(t *testing.T) {
	stack.RequireRoot(t)
	k3s, err := stack.Component("k3s")
	require.NoError(t, err)
	c := stack.Start(t).Demo().Create(t, "read", "--secrets=false")
	b := startBare(t, stack.Build(t, "pkg/internal/process/sandbox/insandbox"), k3s, t.TempDir())
	targets := []reader{newReader(t, c.Config(t)), newReader(t, c.BypassKeeper(t)), newReader(t, b.config)}
	series := make([][]float64, len(targets))
	for range readRounds {
		for i, target := range targets {
			series[i] = append(series[i], readRate(t, target))
		}
	}
	memory, bareMemory := privateMemory(t, c.Instance.ClusterPIDs(t, c.ID())...), privateMemory(t, b.pid)
	b.stop()
	t.Logf("GETs a second through the keeper, past it, and from bare k3s: %.0f", series)
	rates := medians(series)
	report(t, []figure{
		{
			name: fmt.Sprint(readers, " readers, beside the same k3s with no keeper between"),
			unit: "/s", slipway: rates[0], baseline: rates[1], target: minRatio(0.8),
		},
		{name: "the same, beside bare k3s", unit: "/s", slipway: rates[0], baseline: rates[2], target: minRatio(1)},
		{name: "private memory under that load", unit: "MB", slipway: memory, baseline: bareMemory},
	})
}

// readRate returns GETs a second.
func readRate(t *testing.T, from reader) float64 {
	t.Helper()
	var answers atomic.Int64
	group, ctx := errgroup.WithContext(t.Context())
	start := time.Now()
	for range readers {
		group.Go(func() error {
			for ; time.Since(start) < readFor; answers.Add(1) {
				if _, err := from.get(ctx, smallObjectPath); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	return float64(answers.Load()) / time.Since(start).Seconds()
}

// TestALargeList lists from the apiserver's cache, as clients do by default.
func TestALargeList(t *testing.T) {
	w := stack.Start(t).Demo()
	c := w.Create(t, "listed", "--secrets=false")
	keeper, from := w.Instance.PID(t, "keeper", c.ID()), newReader(t, c.Config(t))
	c.Fill(t, "small", listMB*3/40+1) // base64 makes four bytes of three
	c.Fill(t, "large", listMB*3/4)
	<-time.After(settleTime) // for the keeper to give back what the writes took
	var figures []figure
	for _, fill := range []string{"small", "large"} {
		var length int64
		before := privateMemory(t, keeper)
		peak := peakMemory(keeper, func() {
			for range copies {
				var err error
				length, err = from.get(t.Context(), "/api/v1/namespaces/default/configmaps?labelSelector=fill="+fill)
				require.NoError(t, err)
			}
		})
		if fill == "large" && length < listMB*1e6 {
			t.Fatalf("the list has only %d bytes", length)
		}
		figures = append(figures, figure{
			name: fmt.Sprintf("the keeper's peak memory in lists of %d MB, beside that before", length/1e6), unit: "MB",
			slipway: peak, baseline: before, target: maxExtra(5),
		})
	}
	report(t, figures)
}
