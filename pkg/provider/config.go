package provider

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/cgroup"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/state"
)

// A certificate counts in whole seconds, and its renewal has to fit into the last third.
const minKubeconfigLifetime = 10 * time.Second

// awakeClusterMB is about twice what an idle cluster takes, which leaves room for use and for rolls.
const awakeClusterMB = 600

// A roll has to fit into the last third of a certificate's life.
const minCertificateLifetime = 30 * time.Second

// Below minGCPercent, k3s does little but collect. Above maxGCPercent, an empty cluster nears the default memory limit.
const minGCPercent, maxGCPercent = 10, 800

func hostMemoryMB() int {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only for a bad address
	return int(info.Totalram * uint64(info.Unit) >> 20)
}

// capacity returns the host's limits. A host that allows no cgroup gets only a warning, unless the operator has named one.
func (c *Config) capacity() (state.Capacity, error) {
	parent, err := cgroup.Parent(c.Cgroup)
	if err != nil && c.Cgroup != "" {
		return state.Capacity{}, fmt.Errorf("--cgroup: %w", err)
	} else if err != nil {
		slog.Warn("clusters have no memory limit: give --cgroup", "error", err)
	}
	return state.Capacity{
		Awake: c.MaxAwake, Boots: c.MaxBoots, Rolls: c.MaxRolls, MemoryMB: c.ClusterMemoryMB, Cgroup: parent, GCPercent: c.K3sGCPercent,
	}, nil
}

// Config configures a provider. A number that is zero has the value of Defaults.
type Config struct {
	// KCP leads to the workspace that holds the export, as the identity that "slipway install" made.
	KCP *rest.Config
	// StateDir is the host's state folder, the same as its front's.
	StateDir string
	// PublicAddress is the host:port at which users, and kcp, reach the front.
	PublicAddress string
	// Domain, if set, has wildcard DNS that leads to the front, and gives each cluster a name in it.
	Domain string
	// CatalogFile lists the k3s versions and channels. Without it, there is one version: K3s.
	CatalogFile string
	// K3s is the path of a k3s binary. Without it, that is found or built as a component.
	K3s string
	// KubeconfigLifetime is how long the certificate in a Cluster's kubeconfig Secret lasts.
	KubeconfigLifetime time.Duration
	// AuditCaps is the most of its audit log that a cluster may keep.
	AuditCaps v1alpha1.AuditRetention
	// EgressAllow are the private ranges in which clusters may reach webhooks, OIDC issuers and secret stores.
	EgressAllow []netip.Prefix
	// MaxConnections bounds one cluster's connections on the direct route.
	MaxConnections int
	// MaxRequests bounds one cluster's requests in flight, watches included, on all routes together.
	MaxRequests int
	// Spares is how many clusters are kept booted ahead, and SleepingSpares how many more are kept asleep.
	// Zero is none.
	Spares, SleepingSpares int
	// MaxAwake, MaxBoots and MaxRolls bound how many clusters do each at once.
	MaxAwake, MaxBoots, MaxRolls int
	// ClusterMemoryMB bounds each cluster, in a cgroup under Cgroup, or else under the provider's own.
	ClusterMemoryMB int
	Cgroup          string
	// K3sGCPercent is by how much k3s's heap grows between two collections. More takes more memory, and less processor time.
	K3sGCPercent int
	// PauseAfter is in how many workspaces a channel's version may fail to come up before it is paused.
	PauseAfter int
	// CertificateLifetime is how long servers' certificates last. They are renewed after two thirds.
	CertificateLifetime time.Duration
	// Vault is the path of a bao or vault binary to supervise. Without it, that is found or installed.
	Vault string
	// VaultKeyFile holds that server's unseal key. Without it, that is where it was, or in StateDir.
	VaultKeyFile string
	// VaultAddress is the URL of an external server to use instead. VaultTokenFile holds the token for
	// it, and VaultCAFile, if set, the authority that verifies it.
	VaultAddress, VaultTokenFile, VaultCAFile string
	// ExternalSecrets is the path of an external-secrets binary, and ExternalSecretsCRDs that of its
	// release's bundle of CRDs. Without them, those of the component are used.
	ExternalSecrets, ExternalSecretsCRDs string
	// MaxImagesMB bounds the images that one cluster's tenant has loaded.
	MaxImagesMB int
	Nodes       Nodes
	Snapshots   Snapshots
	Datastores  Datastores
	Host        Host
	Monitoring  Monitoring
	// Executable is the slipway binary that keepers are started from.
	Executable string
	// Progress gets the progress of a component's build. It may be nil.
	Progress io.Writer
}

// Defaults returns what applies where a Config has a zero.
func Defaults() Config {
	return Config{
		KubeconfigLifetime:  90 * 24 * time.Hour,
		AuditCaps:           v1alpha1.AuditRetention{MaxSizeMB: 100, MaxAgeDays: 30, MaxBackups: 10},
		MaxConnections:      5000,
		MaxRequests:         10_000,
		MaxAwake:            max(2, hostMemoryMB()/awakeClusterMB),
		MaxBoots:            max(2, runtime.NumCPU()),
		MaxRolls:            4,
		ClusterMemoryMB:     2048,
		K3sGCPercent:        state.DefaultGCPercent,
		PauseAfter:          3,
		MaxImagesMB:         4096,
		Nodes:               Nodes{Ports: "16000-16999"},
		CertificateLifetime: pki.Year,
	}
}

func (c *Config) complete() error {
	if c.KCP == nil {
		return errors.New("no kcp is named: give the --kubeconfig that slipway install wrote")
	}
	if !isDialable(c.PublicAddress) {
		return fmt.Errorf("--public-address %q is not a host:port that users can dial, such as slipway.example.com:7443", c.PublicAddress)
	}
	if c.Domain != "" && (!isDNSName(c.Domain) || net.ParseIP(c.Domain) != nil) {
		return fmt.Errorf("--domain %q is not a lower-case DNS name with no wildcard, such as clusters.example.com", c.Domain)
	}
	d := Defaults()
	if c.KubeconfigLifetime = cmp.Or(c.KubeconfigLifetime, d.KubeconfigLifetime); c.KubeconfigLifetime < minKubeconfigLifetime {
		return fmt.Errorf("--kubeconfig-lifetime %s is too short: give at least %s", c.KubeconfigLifetime, minKubeconfigLifetime)
	}
	if c.CertificateLifetime = cmp.Or(c.CertificateLifetime, d.CertificateLifetime); c.CertificateLifetime < minCertificateLifetime {
		return fmt.Errorf("--certificate-lifetime %s is too short: give at least %s", c.CertificateLifetime, minCertificateLifetime)
	}
	if c.K3sGCPercent = cmp.Or(c.K3sGCPercent, d.K3sGCPercent); c.K3sGCPercent < minGCPercent || c.K3sGCPercent > maxGCPercent {
		return fmt.Errorf("--k3s-gc-percent is %d: give a number from %d to %d", c.K3sGCPercent, minGCPercent, maxGCPercent)
	}
	if c.Spares < 0 || c.SleepingSpares < 0 {
		return errors.New("--spares and --sleeping-spares cannot be negative")
	}
	if c.Progress == nil {
		c.Progress = io.Discard
	}
	if _, err := components.ESO.Find(c.ExternalSecrets); err != nil {
		return err
	}
	if c.ExternalSecretsCRDs != "" {
		if _, err := eso.Slim(c.ExternalSecretsCRDs); err != nil {
			return fmt.Errorf("--external-secrets-crds: %w", err)
		}
	}
	return errors.Join(
		c.Host.Check(),
		c.Monitoring.Check(),
		positive("--audit-max-size-mb", &c.AuditCaps.MaxSizeMB, d.AuditCaps.MaxSizeMB),
		positive("--audit-max-age-days", &c.AuditCaps.MaxAgeDays, d.AuditCaps.MaxAgeDays),
		positive("--audit-max-backups", &c.AuditCaps.MaxBackups, d.AuditCaps.MaxBackups),
		positive("--max-connections", &c.MaxConnections, d.MaxConnections),
		positive("--max-awake", &c.MaxAwake, d.MaxAwake),
		positive("--max-boots", &c.MaxBoots, d.MaxBoots),
		positive("--max-rolls", &c.MaxRolls, d.MaxRolls),
		positive("--cluster-memory-mb", &c.ClusterMemoryMB, d.ClusterMemoryMB),
		positive("--max-images-mb", &c.MaxImagesMB, d.MaxImagesMB),
		positive("--pause-after", &c.PauseAfter, d.PauseAfter),
		positive("--max-requests", &c.MaxRequests, d.MaxRequests),
	)
}

func isDialable(address string) bool {
	host, port, err := net.SplitHostPort(address)
	ip := net.ParseIP(host)
	number, notAPort := strconv.ParseUint(port, 10, 16)
	return err == nil && notAPort == nil && number != 0 && !ip.IsUnspecified() && (ip != nil || isDNSName(strings.ToLower(host)))
}

func isDNSName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

func positive[T int | int32](flag string, value *T, byDefault T) error {
	if *value = cmp.Or(*value, byDefault); *value < 0 {
		return fmt.Errorf("%s is %d: give a number above zero", flag, *value)
	}
	return nil
}
