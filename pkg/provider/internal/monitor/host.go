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
	kcpUp    = newDesc("slipway_kcp_up", "1 if the provider renews its Lease in kcp, and its caches have filled.")
	vaultUp  = newDesc("slipway_vault_up", "1 if the vault server can be used.")
	maxAwake = newDesc("slipway_awake_limit",
		"How many clusters and spares may be awake, or frozen and resident, at once.")
	diskFree = newDesc("slipway_disk_free_bytes", "The free space on the state folder's file system.")
	diskSize = newDesc("slipway_disk_size_bytes", "The size of the state folder's file system.")

	memoryLimit = newDesc("slipway_memory_limit_bytes", "The default memory limit of one cluster.")
	hostExpiry  = newDesc("slipway_authority_expiry_timestamp_seconds",
		"When an authority of the host expires.", "authority")
)

// hostCollector collects the metrics that are not about any one cluster.
type hostCollector struct{ *Monitor }

// Describe describes nothing, which makes this one of Prometheus's unchecked collectors.
func (hostCollector) Describe(chan<- *prometheus.Desc) {}

func (h hostCollector) Collect(out chan<- prometheus.Metric) {
	var disk unix.Statfs_t
	if unix.Statfs(string(h.dir), &disk) == nil {
		out <- gauge(diskFree, float64(disk.Bavail)*float64(disk.Bsize))
		out <- gauge(diskSize, float64(disk.Blocks)*float64(disk.Bsize))
	}
	if self, err := state.Read[state.Host](h.dir.HostFile()); err == nil {
		for name, ca := range map[string]pki.Pair{"front": self.CA, "peer": self.PeerCA} {
			if expiry := expiryOf(ca); !expiry.IsZero() {
				out <- gauge(hostExpiry, float64(expiry.Unix()), name)
			}
		}
	}
	p := h.provider.Load()
	if p == nil {
		out <- gauge(kcpUp, 0)
		return
	}
	out <- gauge(kcpUp, upValue(p.KCP()))
	out <- gauge(vaultUp, upValue(p.Vault()))
	out <- gauge(maxAwake, float64(p.Capacity.Awake))
	out <- gauge(memoryLimit, float64(p.Capacity.MemoryMB<<20))
}

// expiryOf returns the zero time for a pair that is empty or damaged.
func expiryOf(ca pki.Pair) time.Time {
	certs, err := certutil.ParseCertsPEM([]byte(ca.Cert))
	if err != nil {
		return time.Time{}
	}
	return certs[0].NotAfter
}

func gauge(desc *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

// upValue returns 1 if there is no error, and otherwise 0.
func upValue(err error) float64 {
	if err != nil {
		return 0
	}
	return 1
}
