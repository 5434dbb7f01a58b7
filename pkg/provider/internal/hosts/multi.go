package hosts

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// requeueInterval paces the requeueing of the clusters that wait for a host. During a drain, each move requeues all the
// clusters that have not moved yet.
const requeueInterval = 5 * time.Millisecond

// Multi is the Registry of an installation that can have several hosts.
type Multi struct {
	*member
	Placements *Placements

	records *recordCache
	claims  Records[Claim]
	// routesStale and waitersDue both fire after each change of a Host, a Placement or a Claim.
	routesStale, waitersDue trigger.Trigger

	mu sync.Mutex
	// waiters are the clusters that Choose has been called for since the last change.
	waiters sets.Set[kcpwatch.Key]
}

func newMulti(config Config) *Multi {
	m := &Multi{
		records:     newRecordCache(config.KCP.ExportClient()),
		routesStale: trigger.New(),
		waitersDue:  trigger.New(),
		waiters:     sets.New[kcpwatch.Key](),
	}
	m.member = newMember(config, m.changed)
	m.Placements = newPlacements(config.KCP, m.changed)
	m.claims = SharedRecords[Claim](m, "claim", func(string) { m.changed() })
	return m
}

func (m *Multi) changed() {
	m.routesStale.Fire()
	m.waitersDue.Fire()
}

// Run implements Registry.
func (m *Multi) Run(ctx context.Context, joined func()) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() { m.Placements.cache.Run(ctx) })
	running.Go(func() { m.records.cache.Run(ctx) })

	renewer := &leaseRenewer{member: m.member, registry: m, countClusters: m.Placements.count, refresh: m.refresh}
	return renewer.run(ctx, func() {
		running.Go(func() { m.syncRoutes(ctx) })
		running.Go(func() { m.requeueWaiters(ctx) })
		joined()
	})
}

func (m *Multi) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, leaseDuration)
	defer cancel()
	return errors.Join(m.hosts.Refresh(ctx), m.Placements.cache.Refresh(ctx), m.records.cache.Refresh(ctx))
}

// MultiHost implements Registry.
func (*Multi) MultiHost() bool { return true }

// LeaseValid implements Registry.
func (m *Multi) LeaseValid() bool {
	return m.CheckLease() == nil && m.Phase(m.Name()) == v1alpha1.HostReady
}

// Phase implements Registry.
func (m *Multi) Phase(host string) v1alpha1.HostPhase { return m.statusOf(host).Phase }

// PeerAddress returns a host's peer address, or "" if the installation has no such host.
func (m *Multi) PeerAddress(host string) string { return m.statusOf(host).PeerAddress }

func (m *Multi) statusOf(name string) v1alpha1.HostStatus {
	return cmp.Or(m.hosts.Get(name), &v1alpha1.Host{}).Status
}

// OwnsKey implements Registry.
func (m *Multi) OwnsKey(key string) bool {
	var ready []string
	for _, host := range m.hosts.List() {
		if host.Status.Phase == v1alpha1.HostReady {
			ready = append(ready, host.Name)
		}
	}
	return m.LeaseValid() && rendezvous(key, ready) == m.Name()
}

// OwnsCluster implements Registry.
func (m *Multi) OwnsCluster(key kcpwatch.Key) bool {
	if all := m.Placements.ForKey(key); len(all) > 0 && m.Phase(all[0].Spec.Host) == v1alpha1.HostReady {
		return all[0].Spec.Host == m.Name() && m.LeaseValid()
	}
	return m.OwnsKey(key.String())
}

// PlacedElsewhere implements Registry.
func (m *Multi) PlacedElsewhere(id state.ID) bool {
	placement := m.Placements.forID(id)
	return placement != nil && placement.Spec.Host != m.Name()
}

// CheckMayStay implements Registry.
func (m *Multi) CheckMayStay(host string, selector labels.Set) error {
	return checkMayStay(m.hosts.Get(host), selector)
}

// Choose implements Registry.
func (m *Multi) Choose(needs Requirements) (string, error) {
	m.mu.Lock()
	m.waiters.Insert(needs.Key)
	m.mu.Unlock()

	hosts := m.hosts.List()
	for i, host := range hosts {
		counted := *host
		counted.Status.Clusters = int64(m.Placements.count(host.Name))
		hosts[i] = &counted
	}
	return choose(needs, hosts)
}

func (m *Multi) requeueWaiters(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.waitersDue:
		}
		m.mu.Lock()
		waiters := m.waiters
		m.waiters = sets.New[kcpwatch.Key]()
		m.mu.Unlock()
		for key := range waiters {
			m.config.KCP.Enqueue(key)
			if !backoff.Sleep(ctx, requeueInterval) {
				return
			}
		}
	}
}
