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
)

// Host describes this host to its installation. An empty Name or PeerAddress keeps its value from the previous run.
type Host struct {
	// Name is the name of its Host object. At first, it is derived from the machine's host name.
	Name string
	// Labels are set on that object, for spec.hostSelector.
	Labels map[string]string
	// MaxClusters bounds the clusters that are placed on it. Zero means no limit.
	MaxClusters int
	// PeerAddress is the host:port at which other hosts reach its front. Without one, it is the only host.
	PeerAddress string
}

// Check validates the settings.
func (h Host) Check() error {
	switch badLabels := metav1validation.ValidateLabels(h.Labels, field.NewPath("--host-labels")); {
	case h.Name != "" && len(validation.IsDNS1123Label(h.Name)) > 0:
		return fmt.Errorf("--host-name %q is not a DNS label, such as host-1", h.Name)
	case len(badLabels) > 0:
		return fmt.Errorf("--host-labels: %q cannot be in a label, such as zone=a", badLabels[0].BadValue)
	case h.MaxClusters < 0:
		return errors.New("--max-clusters cannot be negative")
	case h.PeerAddress != "" && !isDialable(h.PeerAddress):
		return fmt.Errorf("--peer-address %q is not a host:port that other hosts can dial, such as 10.0.0.7:7443",
			h.PeerAddress)
	}
	return nil
}

func defaultHostName() string {
	name, _ := os.Hostname() // A failure gives the fallback below.
	name, _, _ = strings.Cut(strings.ToLower(name), ".")
	name = regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(name, "-")
	return cmp.Or(strings.Trim(name[:min(len(name), validation.DNS1123LabelMaxLength)], "-"), "host")
}

// hostRecord returns the stored record of the host, updated from the settings. It tells the front where kcp is, and
// what the host is called.
func (c *Config) hostRecord(dir state.Dir) (*state.Host, error) {
	host, err := state.Read[state.Host](dir.HostFile())
	if errors.Is(err, os.ErrNotExist) {
		host = &state.Host{}
		host.CA, err = pki.NewCA("slipway-front-ca")
	}
	if err != nil {
		return nil, err
	}
	renamed := host.Name != "" && c.Host.Name != "" && c.Host.Name != host.Name
	joining := host.PeerAddress == "" && c.Host.PeerAddress != ""
	if renamed && (joining || (host.PeerAddress != "" && hasClusters(dir))) {
		return nil, fmt.Errorf("this state folder is the host %s, and is known by that name: leave --host-name out",
			host.Name)
	}

	kcp := rest.CopyConfig(c.KCP)
	if err := rest.LoadTLSFiles(kcp); err != nil {
		return nil, err
	}
	base, _ := kube.SplitHost(kcp.Host)
	host.KCP = state.KCP{URL: base, CA: string(kcp.CAData), ServerName: kcp.ServerName, Insecure: kcp.Insecure}

	publicHost, _, _ := net.SplitHostPort(c.PublicAddress)
	host.PublicHost = strings.ToLower(publicHost)
	host.Domain = c.Domain
	host.CertificateLifetime = c.CertificateLifetime
	host.Name = cmp.Or(c.Host.Name, host.Name, defaultHostName())
	host.StateID = cmp.Or(host.StateID, state.NewID())
	host.PeerAddress = cmp.Or(c.Host.PeerAddress, host.PeerAddress)
	host.JSONLogs = c.Monitoring.JSONLogs
	return host, nil
}

// hasClusters reports whether the state folder holds a cluster other than a spare. It is true if the folder cannot be
// read.
func hasClusters(dir state.Dir) bool {
	ids, err := dir.IDs()
	return err != nil || slices.ContainsFunc(ids, func(id state.ID) bool {
		record, err := dir.Cluster(id).Load()
		return err != nil || !record.IsSpare()
	})
}

// checkMultiHost validates the settings that a host needs to be one of several.
func (p *provider) checkMultiHost() error {
	switch {
	case p.host.PeerAddress == "":
		return nil
	case p.vault.External == nil:
		return errors.New("hosts with a --peer-address share a vault server: give --vault-address")
	case p.snapshotSettings.Store == "":
		return errors.New("hosts with a --peer-address share their snapshots: " +
			"give --snapshot-store a bucket, or a folder that they all mount")
	case p.config.Nodes.Local:
		return errors.New("a local node cannot follow its cluster to another host: " +
			"leave out --local-nodes, or --peer-address")
	}
	return nil
}

// shareAuthorities gives a host the installation's certificate authorities, the first time that it runs as one of
// several. Only then does it wait for kcp.
func (p *provider) shareAuthorities(ctx context.Context) error {
	if p.host.PeerAddress == "" || p.host.PeerCA != (pki.Pair{}) {
		return nil
	}
	keyFile := p.dir.Snapshots().KeyFile(p.snapshotSettings)
	key, err := agestream.ReadKey(keyFile)
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("hosts with a --peer-address share an installation key, and %s is missing: "+
			"copy the other hosts' there or, for the first, run slipway key %[1]s", keyFile)
	}
	if err != nil {
		return err
	}
	if err := p.kcp.AwaitExportWorkspace(ctx); err != nil {
		return err
	}
	return hosts.ShareAuthorities(ctx, p.kcp.ExportClient(), p.host, key)
}

// runRegistry keeps the host registered until ctx ends. It calls joined once the host knows the other hosts, and the
// Policies.
func (p *provider) runRegistry(ctx context.Context, joined func()) error {
	err := p.kcp.AwaitExportWorkspace(ctx)
	if err == nil {
		select {
		case <-ctx.Done():
		case <-p.policies.Synced():
			return p.registry.Run(ctx, joined)
		}
	}
	if ctx.Err() != nil {
		return nil //nolint:nilerr // the provider is stopping
	}
	return err
}
