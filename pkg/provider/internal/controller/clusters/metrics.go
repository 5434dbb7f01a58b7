package clusters

import (
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// stallTimeout is how long all workers may be busy without progress before the provider counts as hung.
const stallTimeout = 5 * reconcileTimeout

// These say what a new cluster is made from, in the label "from".
const (
	fromNothing  = "nothing"
	fromSpare    = "spare"
	fromSnapshot = "snapshot"
)

// metrics measures the controller's own work.
type metrics struct {
	creates  *prometheus.HistogramVec
	failures prometheus.Counter

	mu sync.Mutex
	// creating has the clusters that this run of the provider has created, until they are Ready.
	creating map[kcpwatch.Key]creation
	// busyWorkers counts the workers that have a key, and lastProgress is when that count last changed.
	busyWorkers  int
	lastProgress time.Time
}

type creation struct {
	source string
	began  time.Time
}

func newMetrics() *metrics {
	m := &metrics{
		creating: map[kcpwatch.Key]creation{},
		creates: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "slipway_create_duration_seconds",
			Help:    "From making or claiming a cluster's data until its Cluster is Ready, and serves.",
			Buckets: []float64{0.1, 0.25, 0.5, 1, 2.5, 5, 7.5, 10, 15, 30, 60, 120, 300},
		}, []string{"from"}),
		failures: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "slipway_reconcile_errors_total",
			Help: "The reconciliations of Clusters that have failed, and are in the provider's log.",
		}),
	}
	for _, source := range []string{fromNothing, fromSpare, fromSnapshot} {
		m.creates.WithLabelValues(source)
	}
	return m
}

func (m *metrics) creationBegan(key kcpwatch.Key, source string, began time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.creating[key] = creation{source, began}
}

// observeStatus records the duration of a creation when the cluster first serves. It drops the measurement if the
// cluster is switched off before that.
func (m *metrics) observeStatus(key kcpwatch.Key, status v1alpha1.ClusterStatus) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	serving := ready != nil && ready.Reason == v1alpha1.ReasonServing
	if c, found := m.creating[key]; found && serving {
		m.creates.WithLabelValues(c.source).Observe(time.Since(c.began).Seconds())
	}
	if serving || status.Phase == v1alpha1.ClusterOff {
		delete(m.creating, key)
	}
}

func (m *metrics) forget(key kcpwatch.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.creating, key)
}

// workerBusy counts a worker as busy until done is called.
func (m *metrics) workerBusy() (done func()) {
	add := func(n int) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.busyWorkers += n
		m.lastProgress = time.Now()
	}
	add(1)
	return func() { add(-1) }
}

func (m *metrics) checkWorkers() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.busyWorkers == workers && time.Since(m.lastProgress) > stallTimeout {
		return fmt.Errorf("all %d workers have hung for %s: restart the provider", workers, stallTimeout)
	}
	return nil
}

// CheckWorkers returns an error if no Cluster can be reconciled any more.
func (c *Controller) CheckWorkers() error { return c.reconciler.metrics.checkWorkers() }

// Collectors returns the controller's metrics.
func (c *Controller) Collectors() []prometheus.Collector {
	queueLength := prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "slipway_reconcile_queue_length", Help: "The Clusters that wait for a worker."},
		func() float64 { return float64(c.queue.Len()) })
	return []prometheus.Collector{c.reconciler.metrics.creates, c.reconciler.metrics.failures, queueLength}
}
