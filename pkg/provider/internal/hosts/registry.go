// Package hosts registers this host with its installation, and knows the other hosts and which clusters they have.
//
// There is no leader. Each host computes from its own cache of the same objects whether a cluster should be placed on
// it, and then takes the cluster with a write that kcp lets only one host win. A single host has every cluster, and
// writes no Placement.
package hosts

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// requestTimeout bounds a request to the provider's workspace.
const requestTimeout = 2 * renewInterval

// save creates obj, or updates it if it has a resource version.
func save[T any](ctx context.Context, client kube.Client[T], obj *T) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if kube.MetaOf(obj).GetResourceVersion() == "" {
		return client.Create(ctx, obj)
	}
	return client.Update(ctx, obj)
}

// Registry is this host's view of its installation. It is a *Single or a *Multi, and is safe for concurrent use.
type Registry interface {
	// Run registers the host, calls joined, and renews the host's Lease until ctx ends. It fails if the host does not
	// fit the installation.
	Run(ctx context.Context, joined func()) error
	// Name returns this host's name.
	Name() string
	// MultiHost reports whether the installation can have other hosts.
	MultiHost() bool
	// Phase returns a host's phase, or "" if the installation has no such host.
	Phase(host string) v1alpha1.HostPhase

	// LeaseValid reports whether this host may change anything. While it is false, other hosts may have taken its
	// clusters. Everything is requeued when it is true again.
	LeaseValid() bool
	// CheckLease returns an error if the Lease has not been renewed lately. It makes no request.
	CheckLease() error

	// OwnsKey reports whether this host reconciles something that has no host of its own, such as a workspace's Vault.
	// Two hosts may both think so for a moment.
	OwnsKey(key string) bool
	// OwnsCluster reports whether this host reconciles the objects that name a Cluster, such as its Snapshots. That is
	// the host on which the cluster is placed. If no Ready host has it, OwnsKey decides.
	OwnsCluster(key kcpwatch.Key) bool
	// PlacedElsewhere reports whether a cluster is placed on another host.
	PlacedElsewhere(id state.ID) bool

	// Choose returns the best host for a cluster, or an error that tells the tenant why there is none. With several
	// hosts, the cluster is requeued when the answer may have changed.
	Choose(needs Requirements) (string, error)
	// CheckMayStay returns nil if a cluster may stay on a host, and otherwise an error that says why it has to leave.
	CheckMayStay(host string, selector labels.Set) error

	// Claim gives a DNS name or a node port to a placed cluster, unless another cluster has it.
	Claim(ctx context.Context, claim Claim) (granted bool, err error)
	// Unclaim gives up those of a cluster's claims that match.
	Unclaim(holder types.UID, match func(Claim) bool) error
}

// Config configures a Registry.
type Config struct {
	KCP  *kcpwatch.Watcher
	Dir  state.Dir
	Self *state.Host
	// Front is published for users to verify.
	Front frontinfo.Front
	// Labels are added to the Host object.
	Labels     map[string]string
	Capacity   v1alpha1.HostCapacity
	Datastores []v1alpha1.Datastore
	// Versions returns the k3s versions in the catalog.
	Versions func() []string
	// Clusters returns how many clusters a single host has.
	Clusters func() int
	// PostgresError returns the text for the Host's status.postgresError.
	PostgresError func() string
}

// New returns a *Multi for a host with a peer address, and otherwise a *Single.
func New(config Config) Registry {
	if config.Self.PeerAddress != "" {
		return newMulti(config)
	}
	return &Single{newMember(config, func() {})}
}
