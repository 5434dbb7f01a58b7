// Package metrics counts a keeper's requests and lifecycle events, and sends the counts to the provider.
package metrics

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"slipway.dev/slipway/pkg/internal/network/httpmetrics"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// maxEvents limits the events that are kept while no provider runs.
const maxEvents = 64

// Recorder keeps counts until a provider has received them. It is safe for concurrent use.
type Recorder struct {
	host state.Dir

	mu       sync.Mutex
	counters []*requestCounter
	unsent   keeperlink.Report
}

// NewRecorder returns the Recorder of one cluster.
func NewRecorder(host state.Dir, id state.ID) *Recorder {
	return &Recorder{host: host, unsent: keeperlink.Report{ID: id}}
}

// NewRequestCounter returns a lock-free counter for the requests on one of keeperlink.Routes.
func (r *Recorder) NewRequestCounter(route string) httpmetrics.Counter {
	r.mu.Lock()
	defer r.mu.Unlock()
	counter := &requestCounter{route: route}
	r.counters = append(r.counters, counter)
	return counter
}

// RecordEvent records a lifecycle event. The duration is zero for a kind that has none.
func (r *Recorder) RecordEvent(kind keeperlink.EventKind, duration time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.unsent.Events) < maxEvents {
		r.unsent.Events = append(r.unsent.Events, keeperlink.Event{Kind: kind, Duration: duration})
	}
}

// Flush sends the counts to the provider. If that fails, they are kept for the next call.
func (r *Recorder) Flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, counter := range r.counters {
		counter.moveTo(&r.unsent)
	}
	if len(r.unsent.Requests)+len(r.unsent.Events) > 0 && r.unsent.Send(r.host) == nil {
		r.unsent = keeperlink.Report{ID: r.unsent.ID}
	}
}

type requestCounter struct {
	route          string
	byClass        [len(httpmetrics.Labels)]atomic.Uint64
	latencyBuckets [len(keeperlink.LatencyBounds) + 1]atomic.Uint64
	latencySum     atomic.Int64
}

// Count implements httpmetrics.Counter.
func (c *requestCounter) Count(class httpmetrics.Class, latency time.Duration) {
	bucket, _ := slices.BinarySearch(keeperlink.LatencyBounds[:], latency.Seconds())
	c.latencyBuckets[bucket].Add(1)
	c.latencySum.Add(int64(latency))
	// The class is counted last, because it is what makes Flush send a report.
	c.byClass[class].Add(1)
}

// moveTo adds the counts to report, and resets them.
func (c *requestCounter) moveTo(report *keeperlink.Report) {
	for class, label := range httpmetrics.Labels {
		count := c.byClass[class].Swap(0)
		i := slices.IndexFunc(report.Requests, func(r keeperlink.RequestCount) bool {
			return r.Route == c.route && r.Class == label
		})
		switch {
		case i >= 0:
			report.Requests[i].Count += count
		case count > 0:
			report.Requests = append(
				report.Requests,
				keeperlink.RequestCount{Route: c.route, Class: label, Count: count},
			)
		}
	}
	for i := range c.latencyBuckets {
		report.LatencyBuckets[i] += c.latencyBuckets[i].Swap(0)
	}
	report.LatencySum += time.Duration(c.latencySum.Swap(0))
}
