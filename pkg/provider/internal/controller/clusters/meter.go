package clusters

import (
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// stallAfter is far above what a reconciliation is given.
const stallAfter = 5 * reconcileTimeout

// What a new cluster is made from.
const (
	fromNothing  = "nothing"
	fromSpare    = "spare"
	fromSnapshot = "snapshot"
)

// meter measures the controller's own work.
type meter struct {
	creates  *prometheus.HistogramVec
	failures prometheus.Counter

	mu sync.Mutex
	// creating holds the clusters that this run of the provider has made, until they are Ready.
	creating map[kcpwatch.Key]creation
	// busy counts the workers that have a key, and moved is when that count last changed.
	busy  int
	moved time.Time
}

type creation struct {
	from  string
	began time.Time
}

func newMeter() *meter {
	m := &meter{
		creating: map[kcpwatch.Key]creation{},
		creates: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "slipway_create_duration_seconds", Help: "From making or claiming a cluster's data until its Cluster is Ready, and serves.",
			Buckets: []float64{0.1, 0.25, 0.5, 1, 2.5, 5, 7.5, 10, 15, 30, 60, 120, 300},
		}, []string{"from"}),
		failures: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "slipway_reconcile_errors_total", Help: "The reconciliations of Clusters that have failed, and are in the provider's log.",
		}),
	}
	for _, from := range []string{fromNothing, fromSpare, fromSnapshot} {
		m.creates.WithLabelValues(from)
	}
	return m
}

func (m *meter) beginCreation(key kcpwatch.Key, c creation) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.creating[key] = c
}

// endCreation records how long a cluster took to be Ready. With ready false, as for one that has gone or is switched off, it
// only forgets the start.
func (m *meter) endCreation(key kcpwatch.Key, ready bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if c, found := m.creating[key]; found && ready {
		m.creates.WithLabelValues(c.from).Observe(time.Since(c.began).Seconds())
	}
	delete(m.creating, key)
}

func (m *meter) working(workers int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.busy, m.moved = m.busy+workers, time.Now()
}

func (m *meter) stalled() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.busy == workers && time.Since(m.moved) > stallAfter {
		return fmt.Errorf("all %d workers have hung for %s: restart the provider", workers, stallAfter)
	}
	return nil
}

// Stalled says so if no Cluster can be reconciled any more.
func (c *Controller) Stalled() error { return c.meter.stalled() }

// Collectors returns the controller's metrics.
func (c *Controller) Collectors() []prometheus.Collector {
	return []prometheus.Collector{c.meter.creates, c.meter.failures, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "slipway_reconcile_queue_length", Help: "The Clusters that wait for a worker.",
	}, func() float64 { return float64(c.queue.Len()) })}
}
