package hosts

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Placements reads and writes an installation's Placements. Each is named after its Cluster's UID. The objects that it
// returns must not be changed.
type Placements struct {
	kcp      *kcpwatch.Watcher
	client   kube.Client[v1alpha1.Placement]
	cache    *kube.Cache[v1alpha1.Placement]
	onChange func()

	// mu guards these indexes of the cache.
	mu     sync.Mutex
	byName map[string]*v1alpha1.Placement
	byID   map[string]*v1alpha1.Placement
	// byKey has the newest first.
	byKey map[kcpwatch.Key][]*v1alpha1.Placement
	// placedOn and movingTo count Placements by host.
	placedOn, movingTo map[string]int
	// reserved holds, by name, what the Placements that are being written will say.
	reserved map[string]Reservation
}

// Reservation says that a cluster is about to be placed on a host, or to begin its move there.
type Reservation struct {
	Host   string
	IsMove bool
}

// isShownBy reports whether a Placement, which may be nil, counts for the reservation's host already.
func (r Reservation) isShownBy(saved *v1alpha1.Placement) bool {
	return saved != nil && (saved.Spec.Host == r.Host || saved.Spec.MovingTo == r.Host)
}

func newPlacements(kcp *kcpwatch.Watcher, onChange func()) *Placements {
	p := &Placements{
		kcp:      kcp,
		client:   kube.Placements.On(kcp.ExportClient()),
		onChange: onChange,
		byName:   map[string]*v1alpha1.Placement{},
		byID:     map[string]*v1alpha1.Placement{},
		byKey:    map[kcpwatch.Key][]*v1alpha1.Placement{},
		placedOn: map[string]int{},
		movingTo: map[string]int{},
		reserved: map[string]Reservation{},
	}
	p.cache = kube.NewCache(p.client, func(old, now *v1alpha1.Placement) { p.changed(cmp.Or(now, old)) })
	return p
}

// KeyOf returns the key of a Placement's Cluster.
func KeyOf(p *v1alpha1.Placement) kcpwatch.Key {
	return kcpwatch.Key{LogicalCluster: logicalcluster.Name(p.Spec.LogicalCluster), Name: p.Spec.ClusterName}
}

func (p *Placements) changed(placement *v1alpha1.Placement) {
	p.reindex(placement.Name)
	p.onChange()
	p.kcp.Enqueue(KeyOf(placement))
}

// reindex reads the Placement from the cache again, because notifications can arrive out of order.
func (p *Placements) reindex(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if old := p.byName[name]; old != nil {
		p.placedOn[old.Spec.Host]--
		p.movingTo[old.Spec.MovingTo]--
		delete(p.byName, name)
		delete(p.byID, old.Spec.ID)
		key := KeyOf(old)
		p.byKey[key] = slices.DeleteFunc(p.byKey[key], func(other *v1alpha1.Placement) bool { return other == old })
		if len(p.byKey[key]) == 0 {
			delete(p.byKey, key)
		}
	}
	if now := p.cache.Get(name); now != nil {
		p.placedOn[now.Spec.Host]++
		p.movingTo[now.Spec.MovingTo]++
		p.byName[name], p.byID[now.Spec.ID] = now, now
		key := KeyOf(now)
		p.byKey[key] = append(p.byKey[key], now)
		slices.SortFunc(p.byKey[key], func(a, b *v1alpha1.Placement) int {
			return b.CreationTimestamp.Compare(a.CreationTimestamp.Time)
		})
	}
}

// count returns how many clusters a host has. A cluster that is moving counts for both of its hosts.
func (p *Placements) count(host string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	placed, moving := p.countReserved(host)
	return p.placedOn[host] + placed + p.movingTo[host] + moving
}

// MovingTo returns how many clusters are moving to a host.
func (p *Placements) MovingTo(host string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, moving := p.countReserved(host)
	return p.movingTo[host] + moving
}

// countReserved counts a host's reservations that the indexes do not show yet. The caller holds mu.
func (p *Placements) countReserved(host string) (placed, moving int) {
	for name, reservation := range p.reserved {
		switch {
		case reservation.Host != host || reservation.isShownBy(p.byName[name]):
		case reservation.IsMove:
			moving++
		default:
			placed++
		}
	}
	return placed, moving
}

// Reserve counts a cluster for a host until release is called. So no lock has to be held while kcp saves its Placement.
func (p *Placements) Reserve(uid types.UID, reservation Reservation) (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reserved[string(uid)] = reservation
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.reserved, string(uid))
		// If the write has failed, a cluster that found no room has to look again. The delay keeps a write that goes on
		// failing from being retried at once.
		if !reservation.isShownBy(p.byName[string(uid)]) {
			time.AfterFunc(renewInterval, p.onChange)
		}
	}
}

// Get returns a Cluster's Placement, or nil.
func (p *Placements) Get(uid types.UID) *v1alpha1.Placement { return p.cache.Get(string(uid)) }

// List returns all of the installation's Placements.
func (p *Placements) List() []*v1alpha1.Placement { return p.cache.List() }

// ForKey returns the Placements of all the Clusters that have had a name, the newest first.
func (p *Placements) ForKey(key kcpwatch.Key) []*v1alpha1.Placement {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.byKey[key])
}

func (p *Placements) forID(id state.ID) *v1alpha1.Placement {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byID[string(id)]
}

// Exists asks kcp, and not the cache, whether a Cluster has a Placement.
func (p *Placements) Exists(ctx context.Context, uid types.UID) (bool, error) {
	_, err := p.client.Get(ctx, string(uid))
	if kube.IsObjectNotFound(err, string(uid)) {
		return false, nil
	}
	return err == nil, err
}

// Save creates or updates a Placement. It fails with AlreadyExists or Conflict if another host has written it first.
func (p *Placements) Save(ctx context.Context, placement *v1alpha1.Placement) (*v1alpha1.Placement, error) {
	saved, err := p.cache.Assume(save(ctx, p.client, placement))
	if err == nil {
		p.changed(saved)
	}
	return saved, err
}

// Delete deletes a Placement, unless it has changed.
func (p *Placements) Delete(ctx context.Context, placement *v1alpha1.Placement) error {
	if err := p.cache.Delete(ctx, placement); err != nil {
		return err
	}
	p.changed(placement)
	return nil
}
