package monitor

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"slipway.dev/slipway/pkg/internal/health/hoststatus"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

func newDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

func newClusterDesc(name, help string, labels ...string) *prometheus.Desc {
	return newDesc(name, help, append([]string{"workspace", "cluster", "id"}, labels...)...)
}

var (
	clustersByState = newDesc("slipway_clusters", "The host's clusters, by state.", "state")
	sparesByPower   = newDesc("slipway_spares", "The host's spares, by power.", "power")
	awakeCount      = newDesc("slipway_awake", "The clusters and spares that are awake.")
	frozenCount     = newDesc("slipway_frozen",
		"The clusters and spares in light sleep, by where their memory is.", "memory")
	totalMemory = newDesc("slipway_memory_bytes", "The private memory of all clusters and spares.")

	clusterInfo = newClusterDesc("slipway_cluster_info",
		"1 for each cluster, with its state and the version that it is to run.", "state", "version")
	clusterMemory = newClusterDesc("slipway_cluster_memory_bytes",
		"The private memory of a cluster's keeper, k3s and External Secrets.")
	clusterMemoryLimit  = newClusterDesc("slipway_cluster_memory_limit_bytes", "The limit on that memory.")
	clusterOpenRequests = newClusterDesc("slipway_cluster_open_requests",
		"A cluster's requests and watches that are under way.")
	clusterDatastore = newClusterDesc("slipway_cluster_datastore_bytes", "The space that a cluster's datastore takes.")
	clusterExpiry    = newClusterDesc("slipway_cluster_certificate_expiry_timestamp_seconds",
		"When a certificate of a cluster expires.", "certificate")
	clusterRequests = newClusterDesc("slipway_cluster_requests_total",
		"The requests that a cluster's keepers have answered.")
	clusterErrors = newClusterDesc("slipway_cluster_request_errors_total",
		"The requests that a cluster's keepers have answered with a 5xx.")
)

// clusterCollector collects the metrics of each cluster on the host, from its files and its keeper.
type clusterCollector struct {
	dir     state.Dir
	reports *reportCollector

	mu    sync.Mutex
	known map[state.ID]staticInfo
}

// staticInfo holds the facts about a cluster that are read only once.
type staticInfo struct {
	// workspace is empty until its path is known, and then never changes. A tenant can rewrite that path, and each new
	// value would create new series.
	workspace       string
	authorityExpiry time.Time
}

// Describe describes nothing, which makes this one of Prometheus's unchecked collectors.
func (*clusterCollector) Describe(chan<- *prometheus.Desc) {}

func (c *clusterCollector) Collect(out chan<- prometheus.Metric) {
	all, err := hoststatus.List(context.Background(), c.dir)
	if err != nil { // No sample is better than a report of zero clusters.
		out <- prometheus.NewInvalidMetric(clustersByState, err)
		return
	}
	var awake, memory float64
	spares := map[string]float64{"Awake": 0, "Asleep": 0}
	frozen := map[string]float64{"resident": 0, "swap": 0}
	states := map[keeperlink.State]float64{}
	for _, name := range hoststatus.States {
		states[name] = 0
	}
	known := c.updateStaticInfo(all)
	for _, cluster := range all {
		memory += float64(cluster.MemoryBytes)
		if cluster.Power() == "Awake" {
			awake++
		}
		switch {
		case cluster.Keeper.PagedOut:
			frozen["swap"]++
		case cluster.Keeper.Frozen:
			frozen["resident"]++
		}
		if cluster.IsSpare() {
			spares[cluster.Power()]++
			continue
		}
		states[cluster.State]++
		c.collectCluster(out, cluster, known[cluster.ID])
	}
	for name, count := range states {
		out <- gauge(clustersByState, count, string(name))
	}
	for power, count := range spares {
		out <- gauge(sparesByPower, count, power)
	}
	for where, count := range frozen {
		out <- gauge(frozenCount, count, where)
	}
	out <- gauge(awakeCount, awake)
	out <- gauge(totalMemory, memory)
}

// updateStaticInfo returns each cluster's staticInfo, and forgets the clusters that have gone. Nothing changes the map
// that it returns.
func (c *clusterCollector) updateStaticInfo(all []*hoststatus.Cluster) map[state.ID]staticInfo {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := make(map[state.ID]staticInfo, len(all))
	for _, cluster := range all {
		known := c.known[cluster.ID]
		if record := cluster.Record; known.workspace == "" && record != nil && record.Owner.Workspace != "" {
			known.workspace = record.Owner.DisplayPath()
		}
		if known.authorityExpiry.IsZero() {
			if keys, err := c.dir.Cluster(cluster.ID).Keys(); err == nil { // Missing keys show in its state.
				known.authorityExpiry = expiryOf(keys.ServerCA) // All four authorities are created together.
			}
		}
		next[cluster.ID] = known
	}
	c.known = next
	return next
}

func (c *clusterCollector) collectCluster(out chan<- prometheus.Metric, cluster *hoststatus.Cluster, known staticInfo) {
	record := cmp.Or(cluster.Record, &state.Cluster{})
	labels := []string{cmp.Or(known.workspace, record.Owner.LogicalCluster), record.Owner.Name, string(cluster.ID)}
	withLabels := func(more ...string) []string { return slices.Concat(labels, more) }

	out <- gauge(clusterInfo, 1, withLabels(string(cluster.State), record.Release.Version)...)
	requests := c.reports.requestsOf(cluster.ID)
	out <- prometheus.MustNewConstMetric(clusterRequests, prometheus.CounterValue, float64(requests.all), labels...)
	out <- prometheus.MustNewConstMetric(clusterErrors, prometheus.CounterValue, float64(requests.failed), labels...)
	if cluster.MemoryBytes > 0 {
		out <- gauge(clusterMemory, float64(cluster.MemoryBytes), labels...)
		out <- gauge(clusterMemoryLimit, float64(record.Capacity.MemoryMB)*(1<<20), labels...)
	}
	if open := cluster.Keeper.OpenRequests; open != nil {
		out <- gauge(clusterOpenRequests, float64(*open), labels...)
	}
	if cluster.DatastoreBytes > 0 {
		out <- gauge(clusterDatastore, float64(cluster.DatastoreBytes), labels...)
	}
	if record.Lifecycle != state.Active { // Nothing renews or needs its certificates.
		return
	}
	expiries := map[string]time.Time{"authority": known.authorityExpiry, "k3s": cluster.Keeper.CertificatesExpire}
	if n := len(record.AdminCertificates); n > 0 {
		expiries["kubeconfig"] = record.AdminCertificates[n-1].Expires
	}
	for name, expiry := range expiries {
		if !expiry.IsZero() {
			out <- gauge(clusterExpiry, float64(expiry.Unix()), withLabels(name)...)
		}
	}
}
