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

var waitDesc = prometheus.NewDesc("slipway_request_duration_seconds", "How long keepers took to begin an answer, with any wait for a wake.", nil, nil)

// totals adds up the keepers' reports.
type totals struct {
	dir                  state.Dir
	requests             *prometheus.CounterVec
	wakes, rolls         prometheus.Histogram
	failedRolls, crashes prometheus.Counter

	mu        sync.Mutex
	waits     [len(keeperlink.WaitBounds) + 1]uint64
	waited    time.Duration
	byCluster map[state.ID]requestCount
}

type requestCount struct{ all, failed uint64 }

func newTotals(dir state.Dir) *totals {
	t := &totals{
		dir: dir, byCluster: map[state.ID]requestCount{},
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "slipway_requests_total", Help: "The requests that the host's keepers have answered.",
		}, []string{"route", "answer"}),
		wakes: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "slipway_wake_duration_seconds", Help: "From the call for a sleeping cluster until it takes requests.",
			Buckets: []float64{1, 2, 3, 4, 6, 10, 15, 30, 60, 120, 300},
		}),
		rolls: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "slipway_roll_duration_seconds", Help: "From a roll's turn on the host until the old slot has ended.",
			Buckets: []float64{2, 4, 6, 10, 15, 30, 60, 90, 120, 300},
		}),
		failedRolls: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "slipway_roll_failures_total", Help: "The times that a cluster's new version or settings did not come up.",
		}),
		crashes: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "slipway_control_plane_failures_total", Help: "The times that a cluster's k3s ended, hung or did not start.",
		}),
	}
	// A series that began above zero would hide its first increase.
	for _, route := range keeperlink.Routes {
		for _, answer := range httpmetrics.Labels {
			t.requests.WithLabelValues(route, answer)
		}
	}
	return t
}

// add counts a keeper's report. It passes over the routes and answers that only a later release knows.
func (t *totals) add(report *keeperlink.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	count, known := t.byCluster[report.ID]
	if !known {
		t.forgetDeleted()
	}
	for _, r := range report.Requests {
		count.all += r.Count
		if r.Answer == httpmetrics.Labels[httpmetrics.Failed] {
			count.failed += r.Count
		}
		if slices.Contains(keeperlink.Routes[:], r.Route) && slices.Contains(httpmetrics.Labels[:], r.Answer) {
			t.requests.WithLabelValues(r.Route, r.Answer).Add(float64(r.Count))
		}
	}
	t.byCluster[report.ID] = count
	for i, n := range report.Waits {
		t.waits[i] += n
	}
	t.waited += report.Waited
	for _, event := range report.Events {
		switch event.Kind {
		case keeperlink.Woke:
			t.wakes.Observe(event.Took.Seconds())
		case keeperlink.Rolled:
			t.rolls.Observe(event.Took.Seconds())
		case keeperlink.RollFailed:
			t.failedRolls.Inc()
		case keeperlink.Crashed:
			t.crashes.Inc()
		}
	}
}

func (t *totals) forgetDeleted() {
	if ids, err := t.dir.IDs(); err == nil { // they are sorted
		maps.DeleteFunc(t.byCluster, func(id state.ID, _ requestCount) bool {
			_, found := slices.BinarySearch(ids, id)
			return !found
		})
	}
}

func (t *totals) of(id state.ID) requestCount {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byCluster[id]
}

func (t *totals) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(t, descs) }

func (t *totals) Collect(out chan<- prometheus.Metric) {
	for _, c := range []prometheus.Collector{t.requests, t.wakes, t.rolls, t.failedRolls, t.crashes} {
		c.Collect(out)
	}
	t.mu.Lock()
	waits, waited := t.waits, t.waited
	t.mu.Unlock()
	var count uint64
	buckets := map[float64]uint64{}
	for i, n := range waits {
		count += n
		if i < len(keeperlink.WaitBounds) {
			buckets[keeperlink.WaitBounds[i]] = count
		}
	}
	out <- prometheus.MustNewConstHistogram(waitDesc, count, waited.Seconds(), buckets)
}
