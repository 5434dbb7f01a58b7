package scope

import (
	"cmp"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/keepers"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/store"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Settings are the operator's settings for the clusters of a host. They do not change while the provider runs.
type Settings struct {
	// Self has the host's public name, its domain and its front's authority. Port is the front's public port.
	Self state.Host
	Port string
	// Datastore is used for a Cluster that names none.
	Datastore          v1alpha1.Datastore
	KubeconfigLifetime time.Duration
	AuditCaps          v1alpha1.AuditRetention
	EgressAllow        []netip.Prefix
	Limits             state.Limits
	Capacity           state.Capacity
	Nodes              NodeSettings
	// AccessCutoff ends the Credentials and JoinTokens that came back with a backup.
	AccessCutoff state.AccessCutoff
}

// NodeSettings are the operator's settings for clusters that have nodes.
type NodeSettings struct {
	// Address is what nodes dial. Without it, no cluster gets a node route.
	Address             netip.Addr
	FirstPort, LastPort uint16
	// Manifests is the path of the add-ons' manifests.
	Manifests string
}

// FrontURL returns the URL of the front's virtual apiserver.
func (s *Settings) FrontURL() string { return "https://" + net.JoinHostPort(s.Self.PublicHost, s.Port) }

// ServerName returns the TLS server name that selects a cluster on the direct route.
func (s *Settings) ServerName(id state.ID) string {
	return string(id) + "." + cmp.Or(s.Self.Domain, state.DefaultDomain)
}

// Endpoint returns the URL of a cluster's direct route. With a domain, its host name selects the cluster.
func (s *Settings) Endpoint(record *state.Cluster) string {
	switch {
	case s.Self.Domain != "":
		return "https://" + net.JoinHostPort(s.ServerName(record.ID), s.Port)
	case record.ServesEndpointPath:
		return s.FrontURL() + v1alpha1.EndpointPath(string(record.ID))
	}
	return s.FrontURL()
}

// Host is what all reconciliations on this host share.
type Host struct {
	Settings
	KCP      *kcpwatch.Watcher
	Registry hosts.Registry
	Store    *store.Store
	Keepers  *keepers.Manager
	Policies *policies.Controller
	// Helm does not block. Its first call makes the host get Helm, which may mean a build.
	Helm func() Helm

	// These are replaced while the provider runs. None holds nil.
	Catalog atomic.Pointer[catalog.Catalog]
	ESO     atomic.Pointer[ESO]
	// FrontCAs are the CAs, in PEM, that verify the front under its public name.
	FrontCAs atomic.Pointer[string]
}

// EndpointCAs returns the CAs, in PEM, that verify a cluster's endpoint. A client that does not send the cluster's
// server name sees the front's certificate.
func (h *Host) EndpointCAs(keys *state.Keys) string {
	if h.Self.Domain != "" {
		return keys.ServerCA.Cert
	}
	return keys.ServerCA.Cert + *h.FrontCAs.Load()
}

// ESO is the host's copy of External Secrets. Both fields are zero until the provider has looked for one.
type ESO struct {
	Installed state.ESO
	// Missing says why there is none.
	Missing conditions.State
}

// Helm is the host's copy of Helm.
type Helm struct {
	// Path is empty while there is none, and Missing then says why.
	Path    string
	Missing conditions.State
}
