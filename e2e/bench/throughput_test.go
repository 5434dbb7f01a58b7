//go:build e2e

package bench

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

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
	stack.NeedRoot(t)
	k3s, err := stack.Component("k3s")
	stack.Must(t, err)
	c, roomy := stack.Start(t).Demo().Create(t, "read", "--secrets=false"), stack.Start(t, "--k3s-gc-percent=100").Demo().Create(t, "read", "--secrets=false")
	b := startBare(t, stack.Build(t, "pkg/internal/process/sandbox/insandbox"), k3s, t.TempDir())
	targets := []reader{newReader(t, c.Config(t)), newReader(t, c.PastTheKeeper(t)), newReader(t, roomy.Config(t)), newReader(t, b.config)}
	series := make([][]float64, len(targets))
	for range readRounds {
		for i, target := range targets {
			series[i] = append(series[i], readRate(t, target))
		}
	}
	b.stop()
	t.Logf("GETs a second through the keeper, past it, with --k3s-gc-percent=100, and from bare k3s: %.0f", series)
	rates := medians(series)
	memory := func(c stack.Cluster) float64 { return privateMemory(t, c.Instance.Family(t, c.ID())...) }
	report(t, []figure{
		{name: fmt.Sprint(readers, " readers, beside the same k3s with no keeper between"), unit: "/s", slipway: rates[0], beside: rates[1], target: minRatio(0.8)},
		{name: "the same, beside bare k3s", unit: "/s", slipway: rates[0], beside: rates[3]},
		{name: "the same, with --k3s-gc-percent=100", unit: "/s", slipway: rates[2], beside: rates[3]},
		{name: "private memory afterwards with that, beside the default's", unit: "MB", slipway: memory(roomy), beside: memory(c)},
	})
}

// readRate is in GETs a second.
func readRate(t *testing.T, from reader) float64 {
	t.Helper()
	var answers atomic.Int64
	group, ctx := errgroup.WithContext(t.Context())
	began := time.Now()
	for range readers {
		group.Go(func() error {
			for ; time.Since(began) < readFor; answers.Add(1) {
				if _, err := from.get(ctx, small); err != nil {
					return err
				}
			}
			return nil
		})
	}
	stack.Must(t, group.Wait())
	return float64(answers.Load()) / time.Since(began).Seconds()
}

// TestALargeList lists from the apiserver's cache, as clients do by default.
func TestALargeList(t *testing.T) {
	w := stack.Start(t).Demo()
	c := w.Create(t, "listed", "--secrets=false")
	keeper, from := w.Instance.PID(t, "keeper", c.ID()), newReader(t, c.Config(t))
	c.Fill(t, "small", listMB*3/40+1) // base64 makes four bytes of three
	c.Fill(t, "large", listMB*3/4)
	<-time.After(settle) // for the keeper to give back what the writes took
	var figures []figure
	for _, fill := range []string{"small", "large"} {
		var length int64
		before := privateMemory(t, keeper)
		peak := peakMemory(keeper, func() {
			for range copies {
				var err error
				length, err = from.get(t.Context(), "/api/v1/namespaces/default/configmaps?labelSelector=fill="+fill)
				stack.Must(t, err)
			}
		})
		if fill == "large" && length < listMB*1e6 {
			t.Fatalf("the list has only %d bytes", length)
		}
		figures = append(figures, figure{
			name: fmt.Sprintf("the keeper's peak memory in lists of %d MB, beside that before", length/1e6), unit: "MB", slipway: peak, beside: before, target: maxExtra(5),
		})
	}
	report(t, figures)
}
