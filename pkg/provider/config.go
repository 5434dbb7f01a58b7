package provider

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// minKubeconfigLifetime leaves room for a renewal in the last third, given that certificates count in seconds.
	minKubeconfigLifetime = 10 * time.Second
	// minCertificateLifetime leaves room for a roll in the last third.
	minCertificateLifetime = 30 * time.Second
	// awakeClusterMB is about twice what an idle cluster takes, which leaves room for load and for rolls.
	awakeClusterMB = 600
	// Below minGCPercent, k3s does little but collect garbage. Above maxGCPercent, an empty cluster nears the default
	// memory limit.
	minGCPercent, maxGCPercent = 10, 800
)

// Config configures a provider. A number that is zero gets its value from Defaults.
type Config struct {
	// KCP points at the workspace that holds the export, as the identity that "slipway install" made.
	KCP *rest.Config
	// StateDir is the host's state folder, the same as its front's.
	StateDir string
	// PublicAddress is the host:port at which users, and kcp, reach the front.
	PublicAddress string
	// Domain, if set, has wildcard DNS that leads to the front, and gives each cluster a name in it.
	Domain string
	// CatalogFile lists the k3s versions and channels. Without it, there is one version: K3s.
	CatalogFile string
	// K3s is the path of a k3s binary. Without it, k3s is found or built as a component.
	K3s string
	// KubeconfigLifetime is how long the certificate in a Cluster's kubeconfig Secret lasts.
	KubeconfigLifetime time.Duration
	// AuditCaps limits how much of its audit log a cluster may keep.
	AuditCaps v1alpha1.AuditRetention
	// EgressAllow are the private ranges in which clusters may reach webhooks, OIDC issuers, secret stores and charts.
	EgressAllow []netip.Prefix
	// MaxConnections bounds one cluster's connections on the direct route.
	MaxConnections int
	// MaxRequests bounds one cluster's requests in flight, watches included, on the direct and virtual routes
	// together. The node route has the same bound to itself, so that users cannot starve the nodes.
	MaxRequests int
	// Spares is how many clusters are always kept booted and frozen, and SleepingSpares how many more are kept in deep
	// sleep. Zero means none.
	Spares, SleepingSpares int
	// MaxSpares is how many frozen spares the demand can lead to. By default that is half of MaxAwake, or none if
	// Spares is zero.
	MaxSpares int
	// MaxAwake, MaxBoots and MaxRolls limit how many clusters may be awake, booting and rolling at once.
	MaxAwake, MaxBoots, MaxRolls int
	// ClusterMemoryMB is the memory limit of each cluster. Cgroup is the parent of the clusters' cgroups, and is by
	// default the provider's own.
	ClusterMemoryMB int
	Cgroup          string
	// LightSleep is how long a sleeping cluster stays frozen, before its processes end. With zero, they end at once.
	LightSleep time.Duration
	// K3sGCPercent is the GOGC of an idle k3s. A higher value takes more memory, and less processor time.
	K3sGCPercent int
	// PauseAfter is the number of workspaces in which a channel's version has to fail for the channel to be paused.
	PauseAfter int
	// CertificateLifetime is how long servers' certificates last. They are renewed after two thirds.
	CertificateLifetime time.Duration
	// Vault is the path of a bao or vault binary to supervise. Without it, one is found or installed.
	Vault string
	// VaultKeyFile holds that server's unseal key. Without it, the key stays where it is, which is at first in
	// StateDir.
	VaultKeyFile string
	// VaultAddress is the URL of an external server to use instead. VaultTokenFile holds the token for
	// it, and VaultCAFile, if set, the authority that verifies it.
	VaultAddress, VaultTokenFile, VaultCAFile string
	// ExternalSecrets is the path of an external-secrets binary, and ExternalSecretsCRDs the path of its
	// release's bundle of CRDs. Without them, the component's files are used.
	ExternalSecrets, ExternalSecretsCRDs string
	// Helm is the path of a Helm 4 binary. Without it, Helm is found or built when a template first needs it.
	Helm string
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

// Defaults returns the values that replace the zeros in a Config.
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
		Nodes:               Nodes{Ports: defaultNodePorts},
		CertificateLifetime: pki.DefaultLifetime,
	}
}

// complete fills in the defaults, and validates the settings that do not depend on the state folder.
func (c *Config) complete() error {
	if c.KCP == nil {
		return errors.New("no kcp is configured: give the --kubeconfig that slipway install wrote")
	}
	if !isDialable(c.PublicAddress) {
		return fmt.Errorf("--public-address %q is not a host:port that users can dial, "+
			"such as slipway.example.com:7443", c.PublicAddress)
	}
	if c.Domain != "" && (!isDNSName(c.Domain) || net.ParseIP(c.Domain) != nil) {
		return fmt.Errorf("--domain %q is not a lower-case DNS name with no wildcard, "+
			"such as clusters.example.com", c.Domain)
	}
	c.Progress = cmp.Or(c.Progress, io.Discard)
	return errors.Join(c.completeLimits(), c.checkESO(), c.checkHelm(), c.Host.Check(), c.Monitoring.Check())
}

// CheckLimits validates the numbers and the durations, and changes nothing.
func (c *Config) CheckLimits() error { return new(*c).completeLimits() }

func (c *Config) completeLimits() error {
	if c.LightSleep < 0 {
		return errors.New("--light-sleep cannot be negative: 0 turns it off")
	}
	d := Defaults()
	c.K3sGCPercent = cmp.Or(c.K3sGCPercent, d.K3sGCPercent)
	if c.K3sGCPercent < minGCPercent || c.K3sGCPercent > maxGCPercent {
		return fmt.Errorf("--k3s-gc-percent is %d: give a number from %d to %d",
			c.K3sGCPercent, minGCPercent, maxGCPercent)
	}
	return errors.Join(
		completeDuration("--kubeconfig-lifetime", &c.KubeconfigLifetime, d.KubeconfigLifetime, minKubeconfigLifetime),
		completeDuration("--certificate-lifetime",
			&c.CertificateLifetime, d.CertificateLifetime, minCertificateLifetime),
		c.completeSpares(cmp.Or(c.MaxAwake, d.MaxAwake)),
		completeCount("--audit-max-size-mb", &c.AuditCaps.MaxSizeMB, d.AuditCaps.MaxSizeMB),
		completeCount("--audit-max-age-days", &c.AuditCaps.MaxAgeDays, d.AuditCaps.MaxAgeDays),
		completeCount("--audit-max-backups", &c.AuditCaps.MaxBackups, d.AuditCaps.MaxBackups),
		completeCount("--max-connections", &c.MaxConnections, d.MaxConnections),
		completeCount("--max-awake", &c.MaxAwake, d.MaxAwake),
		completeCount("--max-boots", &c.MaxBoots, d.MaxBoots),
		completeCount("--max-rolls", &c.MaxRolls, d.MaxRolls),
		completeCount("--cluster-memory-mb", &c.ClusterMemoryMB, d.ClusterMemoryMB),
		completeCount("--max-images-mb", &c.MaxImagesMB, d.MaxImagesMB),
		completeCount("--pause-after", &c.PauseAfter, d.PauseAfter),
		completeCount("--max-requests", &c.MaxRequests, d.MaxRequests),
	)
}

func (c *Config) completeSpares(maxAwake int) error {
	if c.MaxSpares == 0 && c.Spares > 0 {
		c.MaxSpares = max(c.Spares, maxAwake/2)
	}
	switch {
	case c.Spares < 0 || c.SleepingSpares < 0:
		return errors.New("--spares and --sleeping-spares cannot be negative")
	case c.MaxSpares < c.Spares:
		return fmt.Errorf("--max-spares (%d) must be at least --spares (%d)", c.MaxSpares, c.Spares)
	}
	return nil
}

// completeCount gives a zero its default, and refuses a negative number.
func completeCount[T int | int32](flag string, value *T, byDefault T) error {
	*value = cmp.Or(*value, byDefault)
	if *value < 0 {
		return fmt.Errorf("%s is %d: give a number above zero", flag, *value)
	}
	return nil
}

// completeDuration gives a zero its default, and refuses less than minimum.
func completeDuration(flag string, value *time.Duration, byDefault, minimum time.Duration) error {
	*value = cmp.Or(*value, byDefault)
	if *value < minimum {
		return fmt.Errorf("%s %s is too short: give at least %s", flag, *value, minimum)
	}
	return nil
}

func isDialable(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil || parsePort(port) == 0 {
		return false
	}
	if ip := net.ParseIP(host); ip != nil {
		return !ip.IsUnspecified()
	}
	return isDNSName(strings.ToLower(host))
}

// parsePort returns 0 if text is not a port.
func parsePort(text string) uint16 {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return uint16(port)
}

func isDNSName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }
