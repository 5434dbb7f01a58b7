package keeper

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"slipway.dev/slipway/pkg/internal/network/httpmetrics"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	reportInterval = 5 * time.Second
	// maxEvents bounds those that wait for a provider.
	maxEvents = 64
)

// tally is what the keeper has counted, and no provider has heard of yet. The zero value is ready.
type tally struct {
	direct, virtual, node routeTally

	mu     sync.Mutex
	events []keeperlink.Event
}

type routeTally struct {
	answered [len(httpmetrics.Labels)]atomic.Uint64
	waits    [len(keeperlink.WaitBounds) + 1]atomic.Uint64
	waited   atomic.Int64
}

// Count implements httpmetrics.Counter.
func (t *routeTally) Count(class httpmetrics.Class, waited time.Duration) {
	bucket, _ := slices.BinarySearch(keeperlink.WaitBounds[:], waited.Seconds())
	t.waits[bucket].Add(1)
	t.waited.Add(int64(waited))
	t.answered[class].Add(1) // last, as it is what has a report sent
}

func (t *tally) note(kind keeperlink.EventKind, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.events) < maxEvents {
		t.events = append(t.events, keeperlink.Event{Kind: kind, Took: took})
	}
}

func (t *tally) keepReporting(ctx context.Context, host state.Dir, id state.ID) {
	tick := time.NewTicker(reportInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			t.report(host, id)
		}
	}
}

// report takes off what it could send, and leaves the rest for the next time.
func (t *tally) report(host state.Dir, id state.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	report := keeperlink.Report{ID: id, Events: t.events}
	var settle []func()
	read := func(counter *atomic.Uint64) uint64 {
		n := counter.Load()
		if n > 0 {
			settle = append(settle, func() { counter.Add(-n) })
		}
		return n
	}
	for name, route := range map[string]*routeTally{keeperlink.RouteDirect: &t.direct, keeperlink.RouteVirtual: &t.virtual, keeperlink.RouteNode: &t.node} {
		for class, answer := range httpmetrics.Labels {
			if n := read(&route.answered[class]); n > 0 {
				report.Requests = append(report.Requests, keeperlink.Requests{Route: name, Answer: answer, Count: n})
			}
		}
		for i := range route.waits {
			report.Waits[i] += read(&route.waits[i])
		}
		waited := route.waited.Load()
		report.Waited += time.Duration(waited)
		settle = append(settle, func() { route.waited.Add(-waited) })
	}
	if len(report.Requests)+len(report.Events) == 0 || report.Send(host) != nil {
		return
	}
	t.events = nil
	for _, takeOff := range settle {
		takeOff()
	}
}
