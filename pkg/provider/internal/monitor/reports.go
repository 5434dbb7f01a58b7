package monitor

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"slipway.dev/slipway/pkg/internal/network/httpmetrics"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

var requestDuration = newDesc("slipway_request_duration_seconds",
	"How long keepers took to begin an answer, with any wait for a wake.")

// reportCollector adds up the keepers' reports.
type reportCollector struct {
	dir                  state.Dir
	requests             *prometheus.CounterVec
	wakes, rolls         prometheus.Histogram
	failedRolls, crashes prometheus.Counter

	mu             sync.Mutex
	latencyBuckets [len(keeperlink.LatencyBounds) + 1]uint64
	latencySum     time.Duration
	byCluster      map[state.ID]requestCount
}

type requestCount struct{ all, failed uint64 }

func newReportCollector(dir state.Dir) *reportCollector {
	c := &reportCollector{
		dir:       dir,
		byCluster: map[state.ID]requestCount{},
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "slipway_requests_total", Help: "The requests that the host's keepers have answered.",
		}, []string{"route", "answer"}),
		wakes: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "slipway_wake_duration_seconds",
			Help:    "From the call for a sleeping cluster until it takes requests.",
			Buckets: []float64{1, 2, 3, 4, 6, 10, 15, 30, 60, 120, 300},
		}),
		rolls: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "slipway_roll_duration_seconds", Help: "From a roll's turn on the host until the old slot has ended.",
			Buckets: []float64{2, 4, 6, 10, 15, 30, 60, 90, 120, 300},
		}),
		failedRolls: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "slipway_roll_failures_total",
			Help: "The times that a cluster's new version or settings did not come up.",
		}),
		crashes: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "slipway_control_plane_failures_total",
			Help: "The times that a cluster's k3s ended, hung or did not start.",
		}),
	}
	// A series that began above zero would hide its first increase.
	for _, route := range keeperlink.Routes {
		for _, answer := range httpmetrics.Labels {
			c.requests.WithLabelValues(route, answer)
		}
	}
	return c
}

// add counts a keeper's report. It ignores the routes and answers that only a later release knows.
func (c *reportCollector) add(report *keeperlink.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	count, known := c.byCluster[report.ID]
	if !known {
		c.forgetDeleted()
	}
	for _, r := range report.Requests {
		count.all += r.Count
		if r.Class == httpmetrics.Labels[httpmetrics.ServerError] {
			count.failed += r.Count
		}
		if slices.Contains(keeperlink.Routes[:], r.Route) && slices.Contains(httpmetrics.Labels[:], r.Class) {
			c.requests.WithLabelValues(r.Route, r.Class).Add(float64(r.Count))
		}
	}
	c.byCluster[report.ID] = count

	for i, n := range report.LatencyBuckets {
		c.latencyBuckets[i] += n
	}
	c.latencySum += report.LatencySum
	for _, event := range report.Events {
		switch event.Kind {
		case keeperlink.Woke:
			c.wakes.Observe(event.Duration.Seconds())
		case keeperlink.Rolled:
			c.rolls.Observe(event.Duration.Seconds())
		case keeperlink.RollFailed:
			c.failedRolls.Inc()
		case keeperlink.Crashed:
			c.crashes.Inc()
		}
	}
}

func (c *reportCollector) forgetDeleted() {
	if ids, err := c.dir.IDs(); err == nil { // The ids are sorted.
		maps.DeleteFunc(c.byCluster, func(id state.ID, _ requestCount) bool {
			_, found := slices.BinarySearch(ids, id)
			return !found
		})
	}
}

func (c *reportCollector) requestsOf(id state.ID) requestCount {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byCluster[id]
}

func (c *reportCollector) Describe(descs chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(c, descs)
}

func (c *reportCollector) Collect(out chan<- prometheus.Metric) {
	for _, part := range []prometheus.Collector{c.requests, c.wakes, c.rolls, c.failedRolls, c.crashes} {
		part.Collect(out)
	}
	c.mu.Lock()
	latencyBuckets, latencySum := c.latencyBuckets, c.latencySum
	c.mu.Unlock()
	var count uint64
	buckets := map[float64]uint64{}
	for i, n := range latencyBuckets {
		count += n
		if i < len(keeperlink.LatencyBounds) {
			buckets[keeperlink.LatencyBounds[i]] = count
		}
	}
	out <- prometheus.MustNewConstHistogram(requestDuration, count, latencySum.Seconds(), buckets)
}
