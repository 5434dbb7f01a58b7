package hosts

import (
	"cmp"
	"context"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// index holds the Placements, as the mirror last had them.
type index struct {
	byName map[string]*v1alpha1.Placement
	// byKey has the newest first.
	byKey map[kcpwatch.Key][]*v1alpha1.Placement
	byID  map[string]*v1alpha1.Placement
	// counts are by host. One that moves counts for both, and in arriving for the second.
	counts, arriving map[string]int
}

func newIndex() index {
	return index{
		byName: map[string]*v1alpha1.Placement{}, byKey: map[kcpwatch.Key][]*v1alpha1.Placement{}, byID: map[string]*v1alpha1.Placement{},
		counts: map[string]int{}, arriving: map[string]int{},
	}
}

// KeyOf returns the key of a Placement's Cluster.
func KeyOf(p *v1alpha1.Placement) kcpwatch.Key {
	return kcpwatch.Key{LogicalCluster: logicalcluster.Name(p.Spec.LogicalCluster), Name: p.Spec.ClusterName}
}

func (x index) set(name string, now *v1alpha1.Placement) {
	tally := func(p *v1alpha1.Placement, n int) {
		x.counts[p.Spec.Host] += n
		x.counts[p.Spec.MovingTo] += n
		x.arriving[p.Spec.MovingTo] += n
	}
	if old := x.byName[name]; old != nil {
		tally(old, -1)
		delete(x.byName, name)
		delete(x.byID, old.Spec.ID)
		key := KeyOf(old)
		if x.byKey[key] = slices.DeleteFunc(x.byKey[key], func(p *v1alpha1.Placement) bool { return p == old }); len(x.byKey[key]) == 0 {
			delete(x.byKey, key)
		}
	}
	if now != nil {
		tally(now, 1)
		key := KeyOf(now)
		x.byName[name], x.byID[now.Spec.ID], x.byKey[key] = now, now, append(x.byKey[key], now)
		slices.SortFunc(x.byKey[key], func(a, b *v1alpha1.Placement) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	}
}

func (r *Registry) placementChanged(old, now *v1alpha1.Placement) {
	about := cmp.Or(now, old)
	r.mu.Lock()
	r.index.set(about.Name, r.placements.Get(about.Name)) // calls may overtake each other
	r.mu.Unlock()
	r.noteStale()
	r.config.KCP.Enqueue(KeyOf(about))
}

func (r *Registry) count(host string) int {
	if !r.shared && host == r.Name() {
		return r.config.Clusters()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.index.counts[host]
}

// Arriving returns how many clusters are moving to this host.
func (r *Registry) Arriving() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.index.arriving[r.Name()]
}

// Placement returns a Cluster's Placement, or nil. No Placement that a Registry returns may be changed.
func (r *Registry) Placement(uid types.UID) *v1alpha1.Placement {
	if !r.shared {
		return nil
	}
	return r.placements.Get(string(uid))
}

// IsPlaced asks kcp, and not the cache, whether a Cluster has a Placement.
func (r *Registry) IsPlaced(ctx context.Context, uid types.UID) (bool, error) {
	if !r.shared {
		return false, nil
	}
	_, err := kube.Placements.On(r.config.KCP.ExportClient()).Get(ctx, string(uid))
	if kube.IsObjectNotFound(err, string(uid)) {
		return false, nil
	}
	return err == nil, err
}

// Placements returns all of the installation's Placements.
func (r *Registry) Placements() []*v1alpha1.Placement {
	if !r.shared {
		return nil
	}
	return r.placements.List()
}

// PlacementsOf returns the Placements of the Clusters that have had a name, the newest first.
func (r *Registry) PlacementsOf(key kcpwatch.Key) []*v1alpha1.Placement {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.index.byKey[key])
}

// PlacedElsewhere reports whether another host has a cluster.
func (r *Registry) PlacedElsewhere(id state.ID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.index.byID[string(id)]
	return p != nil && p.Spec.Host != r.Name()
}

// Place creates a Placement, or changes one. It fails if another host has been quicker.
func (r *Registry) Place(ctx context.Context, was *v1alpha1.Placement, edit func(*v1alpha1.PlacementSpec)) (_ *v1alpha1.Placement, err error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	next, placements := was.DeepCopy(), kube.Placements.On(r.config.KCP.ExportClient())
	edit(&next.Spec)
	switch {
	case was.ResourceVersion == "":
		next, err = r.placements.Assume(placements.Create(ctx, next))
	case next.Spec == was.Spec:
		return was, nil
	default:
		next, err = r.placements.Assume(placements.Update(ctx, next))
	}
	if err != nil {
		return was, err
	}
	r.placementChanged(was, next)
	return next, nil
}

// Unplace deletes a Placement, and gives up its cluster's claims.
func (r *Registry) Unplace(ctx context.Context, p *v1alpha1.Placement) error {
	if err := r.Unclaim(types.UID(p.Name), func(Claim) bool { return true }); err != nil {
		return err
	} else if err := r.placements.Delete(ctx, p); err != nil {
		return err
	}
	r.placementChanged(p, nil)
	return nil
}
