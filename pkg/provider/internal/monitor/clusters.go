package monitor

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"slipway.dev/slipway/pkg/internal/health/hoststatus"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

func ofCluster(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"workspace", "cluster", "id"}, labels...), nil)
}

var (
	clustersByState = prometheus.NewDesc("slipway_clusters", "The host's clusters, by state.", []string{"state"}, nil)
	sparesByPower   = prometheus.NewDesc("slipway_spares", "The host's spares, by power.", []string{"power"}, nil)
	awakeCount      = prometheus.NewDesc("slipway_awake", "The clusters and spares that are awake.", nil, nil)
	memoryOfAll     = prometheus.NewDesc("slipway_memory_bytes", "The private memory of all clusters and spares.", nil, nil)

	clusterInfo      = ofCluster("slipway_cluster_info", "1 for each cluster, with its state and the version that it is to run.", "state", "version")
	clusterMemory    = ofCluster("slipway_cluster_memory_bytes", "The private memory of a cluster's keeper, k3s and External Secrets.")
	clusterOpen      = ofCluster("slipway_cluster_open_requests", "A cluster's requests and watches that are under way.")
	clusterDatastore = ofCluster("slipway_cluster_datastore_bytes", "The space that a cluster's datastore takes.")
	clusterExpiry    = ofCluster("slipway_cluster_certificate_expiry_timestamp_seconds", "When a certificate of a cluster expires.", "certificate")
	clusterRequests  = ofCluster("slipway_cluster_requests_total", "The requests that a cluster's keepers have answered.")
	clusterErrors    = ofCluster("slipway_cluster_request_errors_total", "Those of them that got a 5xx.")
)

// clusters collects from a survey of the host.
type clusters struct {
	dir    state.Dir
	totals *totals

	mu    sync.Mutex
	known map[state.ID]constants
}

// constants is what is read only once of a cluster.
type constants struct {
	// workspace is empty until its path is known. It then stays: a tenant can rewrite that path, and each
	// new one would be new series.
	workspace    string
	authorityEnd time.Time
}

func (*clusters) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		clustersByState, sparesByPower, awakeCount, memoryOfAll,
		clusterInfo, clusterMemory, clusterOpen, clusterDatastore, clusterExpiry, clusterRequests, clusterErrors,
	} {
		descs <- desc
	}
}

func (c *clusters) Collect(out chan<- prometheus.Metric) {
	all, err := hoststatus.List(context.Background(), c.dir)
	if err != nil { // no sample, rather than a host with no clusters
		out <- prometheus.NewInvalidMetric(clustersByState, err)
		return
	}
	var awake, memory float64
	states, spares := map[keeperlink.State]float64{}, map[string]float64{"Awake": 0, "Asleep": 0}
	for _, name := range hoststatus.States {
		states[name] = 0
	}
	known := c.learn(all)
	for _, cluster := range all {
		memory += float64(cluster.MemoryBytes)
		if cluster.Power() == "Awake" {
			awake++
		}
		if cluster.IsSpare() {
			spares[cluster.Power()]++
			continue
		}
		states[cluster.State]++
		c.describe(out, cluster, known[cluster.ID])
	}
	for name, count := range states {
		out <- gauge(clustersByState, count, string(name))
	}
	for power, count := range spares {
		out <- gauge(sparesByPower, count, power)
	}
	out <- gauge(awakeCount, awake)
	out <- gauge(memoryOfAll, memory)
}

// learn returns each cluster's constants, and forgets those of the clusters that have gone. Its result is never changed.
func (c *clusters) learn(all []*hoststatus.Cluster) map[state.ID]constants {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := make(map[state.ID]constants, len(all))
	for _, cluster := range all {
		known := c.known[cluster.ID]
		if record := cluster.Record; known.workspace == "" && record != nil && record.Owner.Workspace != "" {
			known.workspace = record.Owner.DisplayPath()
		}
		if known.authorityEnd.IsZero() {
			if keys, err := c.dir.Cluster(cluster.ID).Keys(); err == nil { // its state says so if they are missing
				known.authorityEnd = endOf(keys.ServerCA) // all four are made together
			}
		}
		next[cluster.ID] = known
	}
	c.known = next
	return next
}

func (c *clusters) describe(out chan<- prometheus.Metric, cluster *hoststatus.Cluster, known constants) {
	record := cluster.Record
	if record == nil {
		record = &state.Cluster{}
	}
	if known.workspace == "" {
		known.workspace = record.Owner.LogicalCluster
	}
	labels := []string{known.workspace, record.Owner.Name, string(cluster.ID)}
	with := func(more ...string) []string { return slices.Concat(labels, more) }

	out <- gauge(clusterInfo, 1, with(string(cluster.State), record.Release.Version)...)
	requests := c.totals.of(cluster.ID)
	out <- prometheus.MustNewConstMetric(clusterRequests, prometheus.CounterValue, float64(requests.all), labels...)
	out <- prometheus.MustNewConstMetric(clusterErrors, prometheus.CounterValue, float64(requests.failed), labels...)
	if cluster.MemoryBytes > 0 {
		out <- gauge(clusterMemory, float64(cluster.MemoryBytes), labels...)
	}
	if open := cluster.Keeper.OpenRequests; open != nil {
		out <- gauge(clusterOpen, float64(*open), labels...)
	}
	if cluster.DatastoreBytes > 0 {
		out <- gauge(clusterDatastore, float64(cluster.DatastoreBytes), labels...)
	}
	if record.Lifecycle != state.Active { // nothing renews its certificates, or needs them
		return
	}
	ends := map[string]time.Time{"authority": known.authorityEnd, "k3s": cluster.Keeper.CertificatesExpire}
	if n := len(record.Credentials); n > 0 {
		ends["kubeconfig"] = record.Credentials[n-1].Expires
	}
	for name, end := range ends {
		if !end.IsZero() {
			out <- gauge(clusterExpiry, float64(end.Unix()), with(name)...)
		}
	}
}
