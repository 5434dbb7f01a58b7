// Package placement decides which host runs a cluster, and brings the cluster there: by creating it, by a move from a
// host that is being drained, or by failover from a lost one. On PostgreSQL it also fences the previous host.
package placement

import (
	"context"
	"net"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/teardown"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// ErrNotOwned ends the reconciliation of a Cluster that is another host's to reconcile.
var ErrNotOwned = reconcile.Waiting("", "another host reconciles the Cluster")

// Placer is implemented once for a single host, and once for several.
type Placer interface {
	// Get returns a Cluster's cached Placement, or nil.
	Get(uid types.UID) *v1alpha1.Placement
	// Keys returns the keys that have a Placement.
	Keys() []kcpwatch.Key
	// Holders lists the installation's clusters, for the Policies to count.
	Holders(in logicalcluster.Name) map[string]policies.Holder

	// Reconcile takes the next step of any move or failover, and sets s.Placement. It returns nil if this host has the
	// cluster, is to create it, or reports on a cluster that no host has. It returns ErrNotOwned if another host
	// reconciles the Cluster.
	Reconcile(ctx context.Context, s *scope.Scope) error
	// Assign calls create if a new cluster belongs on this host, which counts it from then on.
	Assign(ctx context.Context, s *scope.Scope, create func() error) error
	// RaiseEpoch makes sure that a new cluster's epoch is at least the given one.
	RaiseEpoch(ctx context.Context, s *scope.Scope, epoch int64) error
	// PublishID tells the other hosts the id of a cluster that this host has.
	PublishID(ctx context.Context, s *scope.Scope) error
	// DeletePlacement deletes the Placement of a Cluster whose data has gone.
	DeletePlacement(ctx context.Context, s *scope.Scope) error

	// DeleteOrphanedPlacements deletes the Placements under s.Key whose Clusters have gone without being finalized.
	DeleteOrphanedPlacements(ctx context.Context, s *scope.Scope) error
	// DropStaleCopy takes a record whose Cluster is not in the cache. If another host has taken the cluster, it removes
	// this host's folder unless that may be the only copy of something, and handled is true.
	DropStaleCopy(ctx context.Context, record *state.Cluster) (handled bool, err error)
	// DeletedElsewhere reports whether another host has finalized the Cluster of a record, which no longer exists.
	DeletedElsewhere(ctx context.Context, record *state.Cluster) bool
}

// Config configures a Placer.
type Config struct {
	Host     *scope.Host
	Teardown *teardown.Teardown
	// Peers is not used on a single host.
	Peers PeerDialer
	// InstallationKey returns the key that opens a backup.
	InstallationKey func() (*agestream.Key, error)
}

// PeerDialer reaches another host's front. *peer.Identity implements it.
type PeerDialer interface {
	Dial(ctx context.Context, address string, request peer.Request) (net.Conn, error)
}

// New returns the Placer that fits the host's Registry.
func New(config Config) Placer {
	if registry, ok := config.Host.Registry.(*hosts.Multi); ok {
		return &multiHost{
			Config: config, registry: registry,
			failedMoves: utilcache.NewExpiring(), unreachableHosts: utilcache.NewExpiring(),
		}
	}
	return &singleHost{Config: config}
}

func hostSelector(s *scope.Scope) labels.Set {
	selector := labels.Set{}
	for key, value := range s.Cluster.Spec.HostSelector {
		selector[key] = string(value)
	}
	return selector
}

// requirements returns what the cluster needs of its next host. A placed cluster's version comes from its status,
// because no other host knows it. A tenant who forges that harms only this cluster.
func requirements(s *scope.Scope) hosts.Requirements {
	spec := s.Cluster.Spec
	needs := hosts.Requirements{Key: s.Key, Selector: hostSelector(s), Datastore: spec.Datastore, Version: spec.Version}
	if s.Placement != nil {
		needs.Datastore = s.Placement.Spec.Datastore
		needs.Version = s.Cluster.Status.Version
		needs.Exclude = s.Placement.Spec.Host
	}
	if s.Deleting() {
		needs.Selector, needs.Version = nil, ""
	}
	return needs
}

// CheckAvailable returns an error that tells the tenant why no host can take a cluster, if none can.
func CheckAvailable(s *scope.Scope) error {
	_, err := s.Host.Registry.Choose(requirements(s))
	return err
}

// isChosen reports whether this host is the best one for the cluster now.
func isChosen(s *scope.Scope) bool {
	chosen, _ := s.Host.Registry.Choose(requirements(s))
	return chosen == s.Host.Registry.Name()
}

// Condition returns the Placed condition of a cluster that this host has.
func Condition(s *scope.Scope) conditions.State {
	registry := s.Host.Registry
	mustLeave := registry.CheckMayStay(registry.Name(), hostSelector(s))
	if mustLeave == nil {
		return conditions.New(v1alpha1.ReasonPlaced, "the cluster is on the host %s", registry.Name())
	}
	needs := requirements(s)
	needs.Exclude = registry.Name()
	if _, err := registry.Choose(needs); err != nil {
		return conditions.New(v1alpha1.ReasonNoHost, "%v, but the cluster stays there: %v", mustLeave, err)
	}
	return conditions.New(v1alpha1.ReasonMoving, "%v: the cluster serves there until its turn to move", mustLeave)
}
