package scope

import (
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

// Endpoint returns the URL of a cluster's direct route, and the TLS server name that selects the cluster there.
func (s *Settings) Endpoint(id state.ID) (url, serverName string) {
	if s.Self.Domain == "" {
		return s.FrontURL(), string(id) + "." + state.DefaultDomain
	}
	serverName = string(id) + "." + s.Self.Domain
	return "https://" + net.JoinHostPort(serverName, s.Port), serverName
}

// Host is what all reconciliations on this host share.
type Host struct {
	Settings
	KCP      *kcpwatch.Watcher
	Registry hosts.Registry
	Store    *store.Store
	Keepers  *keepers.Manager
	Policies *policies.Controller

	// Catalog and ESO are replaced while the provider runs. Neither holds nil.
	Catalog atomic.Pointer[catalog.Catalog]
	ESO     atomic.Pointer[ESO]
}

// ESO is the host's copy of External Secrets. Both fields are zero until the provider has looked for one.
type ESO struct {
	Installed state.ESO
	// Missing says why there is none.
	Missing conditions.State
}
