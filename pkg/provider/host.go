package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"

	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Host says what this host is to its installation. A name or an address that is empty is the one of last time.
type Host struct {
	// Name is that of its Host object. At first, it is made from the machine's.
	Name string
	// Labels are set on that object, for spec.hostSelector.
	Labels map[string]string
	// MaxClusters bounds the clusters that are placed on it. Zero is no bound.
	MaxClusters int
	// PeerAddress is the host:port at which other hosts reach its front. Without one, it is the only host.
	PeerAddress string
}

// Check says what is wrong with the settings.
func (h Host) Check() error {
	switch bad := metav1validation.ValidateLabels(h.Labels, field.NewPath("--host-labels")); {
	case h.Name != "" && len(validation.IsDNS1123Label(h.Name)) > 0:
		return fmt.Errorf("--host-name %q is not a DNS label, such as host-1", h.Name)
	case len(bad) > 0:
		return fmt.Errorf("--host-labels: %q cannot be in a label, such as zone=a", bad[0].BadValue)
	case h.MaxClusters < 0:
		return errors.New("--max-clusters cannot be negative")
	case h.PeerAddress != "" && !isDialable(h.PeerAddress):
		return fmt.Errorf("--peer-address %q is not a host:port that other hosts can dial, such as 10.0.0.7:7443", h.PeerAddress)
	}
	return nil
}

func machineName() string {
	name, _ := os.Hostname() // without one, it is "host"
	name, _, _ = strings.Cut(strings.ToLower(name), ".")
	name = regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(name, "-")
	return cmp.Or(strings.Trim(name[:min(len(name), validation.DNS1123LabelMaxLength)], "-"), "host")
}

// describeHost returns what the front has to know: where kcp is, and what the host is called.
func (c *Config) describeHost(dir state.Dir) (*state.Host, error) {
	host, err := state.Read[state.Host](dir.HostFile())
	if errors.Is(err, os.ErrNotExist) {
		host = &state.Host{}
		host.CA, err = pki.NewCA("slipway-front-ca")
	}
	if err != nil {
		return nil, err
	}
	joins, renamed := host.PeerAddress == "" && c.Host.PeerAddress != "", host.Name != "" && c.Host.Name != "" && c.Host.Name != host.Name
	if renamed && (joins || (host.PeerAddress != "" && hasClusters(dir))) {
		return nil, fmt.Errorf("this state folder is the host %s, and is known by that name: leave --host-name out", host.Name)
	}
	kcp := rest.CopyConfig(c.KCP)
	if err := rest.LoadTLSFiles(kcp); err != nil {
		return nil, err
	}
	base, _ := kube.SplitHost(kcp.Host)
	host.KCP = state.KCP{URL: base, CA: string(kcp.CAData), ServerName: kcp.ServerName, Insecure: kcp.Insecure}
	publicHost, _, _ := net.SplitHostPort(c.PublicAddress)
	host.PublicHost, host.Domain, host.CertificateLifetime = strings.ToLower(publicHost), c.Domain, c.CertificateLifetime
	host.Name, host.StateID = cmp.Or(c.Host.Name, host.Name, machineName()), cmp.Or(host.StateID, state.NewID())
	host.PeerAddress = cmp.Or(c.Host.PeerAddress, host.PeerAddress)
	host.JSONLogs = c.Monitoring.JSONLogs
	return host, nil
}

func hasClusters(dir state.Dir) bool {
	ids, err := dir.IDs()
	return err != nil || slices.ContainsFunc(ids, func(id state.ID) bool {
		record, err := dir.Cluster(id).Load()
		return err != nil || record.Lifecycle != state.Spare
	})
}

// checkShareable says what a host lacks to be one of several.
func (c *Config) checkShareable(externalVault bool, snapshots state.SnapshotSettings) error {
	switch {
	case !externalVault:
		return errors.New("hosts with a --peer-address share a vault server: give --vault-address")
	case snapshots.Store == "":
		return errors.New("hosts with a --peer-address share their snapshots: give --snapshot-store a bucket, or a folder that they all mount")
	case c.Nodes.Local:
		return errors.New("a local node cannot follow its cluster to another host: leave out --local-nodes, or --peer-address")
	}
	return nil
}

// enlist waits for kcp the first time that a host is one of several, and takes the others' authorities.
func enlist(ctx context.Context, kcp *kcpwatch.Watcher, host *state.Host, keyFile string) error {
	if host.PeerAddress == "" || host.PeerCA != (pki.Pair{}) {
		return nil
	}
	key, err := agestream.ReadKey(keyFile)
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("hosts with a --peer-address share an installation key, and %s is missing: copy the other hosts' there or, for the first, run slipway key %[1]s", keyFile)
	} else if err != nil {
		return err
	}
	if err := kcp.AwaitExportWorkspace(ctx); err != nil {
		return err
	}
	return hosts.ShareAuthorities(ctx, kcp.ExportClient(), host, key)
}

// join keeps the host registered until ctx ends. It calls joined once the host knows the other hosts, and the Policies.
func join(ctx context.Context, kcp *kcpwatch.Watcher, registry hosts.Registry, policiesKnown <-chan struct{}, joined func()) error {
	err := kcp.AwaitExportWorkspace(ctx)
	if err == nil {
		select {
		case <-ctx.Done():
		case <-policiesKnown:
			return registry.Run(ctx, joined)
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}
