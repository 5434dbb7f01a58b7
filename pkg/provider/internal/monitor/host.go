package monitor

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/unix"
	certutil "k8s.io/client-go/util/cert"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
)

var (
	kcpUp       = prometheus.NewDesc("slipway_kcp_up", "1 if the provider renews its Lease in kcp, and its caches have filled.", nil, nil)
	vaultUp     = prometheus.NewDesc("slipway_vault_up", "1 if the vault server can be used.", nil, nil)
	maxAwake    = prometheus.NewDesc("slipway_awake_limit", "How many clusters and spares may be awake at once.", nil, nil)
	memoryLimit = prometheus.NewDesc("slipway_memory_limit_bytes", "The memory limit of one cluster's sandboxes, or 0 if the host has no cgroup for that.", nil, nil)
	diskFree    = prometheus.NewDesc("slipway_disk_free_bytes", "What is free on the state folder's file system.", nil, nil)
	diskSize    = prometheus.NewDesc("slipway_disk_size_bytes", "The size of that file system.", nil, nil)
	hostExpiry  = prometheus.NewDesc("slipway_authority_expiry_timestamp_seconds", "When an authority of the host expires.", []string{"authority"}, nil)
)

// host collects what is no one cluster's.
type host struct{ *Monitor }

func (host) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{kcpUp, vaultUp, maxAwake, memoryLimit, diskFree, diskSize, hostExpiry} {
		descs <- desc
	}
}

func (h host) Collect(out chan<- prometheus.Metric) {
	var disk unix.Statfs_t
	if unix.Statfs(string(h.dir), &disk) == nil {
		out <- gauge(diskFree, float64(disk.Bavail)*float64(disk.Bsize))
		out <- gauge(diskSize, float64(disk.Blocks)*float64(disk.Bsize))
	}
	if self, err := state.Read[state.Host](h.dir.HostFile()); err == nil {
		for name, ca := range map[string]pki.Pair{"front": self.CA, "peer": self.PeerCA} {
			if end := endOf(ca); !end.IsZero() {
				out <- gauge(hostExpiry, float64(end.Unix()), name)
			}
		}
	}
	p := h.provider.Load()
	if p == nil {
		out <- gauge(kcpUp, 0)
		return
	}
	limit := 0
	if p.Capacity.Cgroup != "" {
		limit = p.Capacity.MemoryMB << 20
	}
	out <- gauge(kcpUp, oneUnless(p.KCP()))
	out <- gauge(vaultUp, oneUnless(p.Vault()))
	out <- gauge(maxAwake, float64(p.Capacity.Awake))
	out <- gauge(memoryLimit, float64(limit))
}

// endOf is zero for a pair that is empty or damaged.
func endOf(ca pki.Pair) time.Time {
	certs, err := certutil.ParseCertsPEM([]byte(ca.Cert))
	if err != nil {
		return time.Time{}
	}
	return certs[0].NotAfter
}

func gauge(desc *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func oneUnless(problem error) float64 {
	if problem != nil {
		return 0
	}
	return 1
}
