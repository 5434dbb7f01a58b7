// Package hosts is what a provider knows of its installation's hosts, and of which has what.
//
// No host leads. Each decides from its own copy of the same objects whether a cluster falls to it, and then
// takes that with a write that kcp lets only one win. A lone host has everything, and writes no Placement.
package hosts

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/trigger"
)

// writeTimeout bounds a request to the provider's workspace.
const writeTimeout = 2 * renewInterval

// Config configures a Registry.
type Config struct {
	KCP  *kcpwatch.Watcher
	Dir  state.Dir
	Self *state.Host
	// Front is published for users to verify.
	Front frontinfo.Front
	// Labels are set on the Host object, beside those that it has.
	Labels     map[string]string
	Capacity   v1alpha1.HostCapacity
	Datastores []v1alpha1.Datastore
	// Versions returns the catalogue's versions, and Clusters how many clusters a lone host has.
	Versions func() []string
	Clusters func() int
	// PostgresError says why the last check of the PostgreSQL server failed, or is "".
	PostgresError func() string
}

// Registry is safe for any number of goroutines. The zero value is that of a lone host.
type Registry struct {
	config Config
	shared bool

	hosts      *kube.Cache[v1alpha1.Host]
	placements *kube.Cache[v1alpha1.Placement]
	records    *kube.Cache[corev1.ConfigMap]
	// followers hear of a kind of record, by its name.
	followers map[string]func(name string)

	// renewed is when the last successful renewal of the Lease began.
	renewed atomic.Pointer[time.Time]
	// placing is held from choosing this host until that has been written.
	placing sync.Mutex
	// stale has the routes written anew, and changed has those who wait for a host look again.
	stale, changed trigger.Trigger

	mu    sync.Mutex
	index index
	// waiting are the clusters that might fall to this host after any change.
	waiting map[kcpwatch.Key]bool
}

// New returns a Registry that tells config.KCP's handlers of its changes.
func New(config Config) *Registry {
	r := &Registry{
		config: config, shared: config.Self.PeerAddress != "", followers: map[string]func(string){},
		stale: trigger.New(), changed: trigger.New(), index: newIndex(), waiting: map[kcpwatch.Key]bool{},
	}
	home := config.KCP.ExportClient()
	r.hosts = kube.NewCache(kube.Hosts.On(home), r.hostChanged)
	r.placements = kube.NewCache(kube.Placements.On(home), r.placementChanged)
	r.records = kube.NewCache(kube.ConfigMaps.In(home, v1alpha1.ProviderNamespace), r.recordChanged)
	return r
}

// Name returns this host's name.
func (r *Registry) Name() string {
	if r.config.Self == nil {
		return ""
	}
	return r.config.Self.Name
}

// MultiHost reports whether this host is one of several, or can be.
func (r *Registry) MultiHost() bool { return r.shared }

// LeaseValid reports whether this host may change anything. It is false while its Lease is not fresh, as others may have taken its
// clusters. Everything is touched when it is true again.
func (r *Registry) LeaseValid() bool {
	if !r.shared {
		return true
	}
	renewed := r.renewed.Load()
	return renewed != nil && time.Since(*renewed) < leaseDuration && r.Phase(r.Name()) == v1alpha1.HostReady
}

// Phase returns a host's phase, or "" if the installation has no such host.
func (r *Registry) Phase(name string) v1alpha1.HostPhase {
	if !r.shared {
		if name == r.Name() {
			return v1alpha1.HostReady
		}
		return ""
	}
	if host := r.hosts.Get(name); host != nil {
		return host.Status.Phase
	}
	return ""
}

// Address returns a host's peer address, or "" if the installation has no such host.
func (r *Registry) Address(name string) string {
	if host := r.hosts.Get(name); host != nil {
		return host.Status.PeerAddress
	}
	return ""
}

func (r *Registry) hostChanged(old, now *v1alpha1.Host) {
	if old != nil && now != nil && maps.Equal(old.Labels, now.Labels) && old.Spec == now.Spec {
		before := old.Status
		before.Clusters = now.Status.Clusters
		if equality.Semantic.DeepEqual(before, now.Status) {
			return
		}
	}
	r.noteStale()
	r.config.KCP.EnqueueAll()
}

func (r *Registry) noteStale() {
	r.stale.Fire()
	r.changed.Fire()
}

// Run registers the host, calls joined, and keeps the Lease until ctx ends. It fails if the host does not
// fit the installation.
func (r *Registry) Run(ctx context.Context, joined func()) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() { r.hosts.Run(ctx) })
	if r.shared {
		running.Go(func() { r.placements.Run(ctx) })
		running.Go(func() { r.records.Run(ctx) })
	}
	select {
	case <-ctx.Done():
		return nil
	case <-r.hosts.Synced():
	}
	if err := admissible(r.config.Self, r.hosts.List()); err != nil {
		return err
	}
	return r.keepLease(ctx, sync.OnceFunc(func() {
		running.Go(func() { r.followChanges(ctx) })
		running.Go(func() { r.callWaiting(ctx) })
		joined()
	}))
}
