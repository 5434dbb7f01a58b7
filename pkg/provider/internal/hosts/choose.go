package hosts

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// slack is how much fuller than the emptiest a host may be, and still be chosen. It lets several hosts take clusters at the
// same time.
const slack = 1.1

const callInterval = 5 * time.Millisecond

// Need is what a cluster asks of a host.
type Need struct {
	Key      kcpwatch.Key
	Selector labels.Set
	// Datastore and Version are any when they are empty.
	Datastore v1alpha1.Datastore
	Version   string
	// Leaving is a host that will not do.
	Leaving string
}

// highest picks a host for a subject by rendezvous hashing: every host picks the same, and few picks change when hosts come
// and go.
func highest(subject string, hosts []string) (best string) {
	var most [sha256.Size]byte
	for _, name := range hosts {
		if weight := sha256.Sum256([]byte(name + "\n" + subject)); bytes.Compare(weight[:], most[:]) >= 0 {
			best, most = name, weight
		}
	}
	return best
}

// choose returns the host with the most room, or else why there is none. Each one's Status.Clusters has to be current.
func choose(need Need, hosts []*v1alpha1.Host) (name, whyNone string) {
	for _, test := range []struct {
		passes func(*v1alpha1.Host) bool
		none   string
	}{
		{func(h *v1alpha1.Host) bool {
			return h.Status.Phase == v1alpha1.HostReady && !h.Spec.Drain && h.Name != need.Leaving
		}, "no host takes clusters now"},
		{func(h *v1alpha1.Host) bool { return matches(h, need.Selector) }, fmt.Sprintf("no host that takes clusters has the labels %s of spec.hostSelector", need.Selector)},
		{func(h *v1alpha1.Host) bool {
			return need.Datastore == "" || slices.Contains(h.Status.Datastores, need.Datastore)
		}, fmt.Sprintf("no host that would do has the datastore %s: ask the operator for --postgres-url-file", need.Datastore)},
		{func(h *v1alpha1.Host) bool {
			return need.Version == "" || slices.Contains(h.Status.Versions, need.Version)
		}, fmt.Sprintf("no host that would do has k3s %.64s", need.Version)},
		{func(h *v1alpha1.Host) bool {
			return h.Status.Capacity.Clusters == 0 || h.Status.Clusters < h.Status.Capacity.Clusters
		}, "every host that would do has all the clusters that it takes"},
	} {
		if hosts = slices.DeleteFunc(hosts, func(h *v1alpha1.Host) bool { return !test.passes(h) }); len(hosts) == 0 {
			return "", test.none
		}
	}
	if able := slices.DeleteFunc(slices.Clone(hosts), func(h *v1alpha1.Host) bool {
		return h.Status.PostgresError != "" && cmp.Or(append([]v1alpha1.Datastore{need.Datastore}, h.Status.Datastores...)...) == v1alpha1.DatastorePostgres
	}); len(able) > 0 {
		hosts = able
	}
	load := func(h *v1alpha1.Host) float64 {
		return float64(h.Status.Clusters+1) / float64(max(1, h.Status.Capacity.AwakeClusters))
	}
	least := load(slices.MinFunc(hosts, func(a, b *v1alpha1.Host) int { return cmp.Compare(load(a), load(b)) }))
	var roomy []string
	for _, h := range hosts {
		if load(h) < least*slack {
			roomy = append(roomy, h.Name)
		}
	}
	return highest(need.Key.String(), roomy), ""
}

func matches(host *v1alpha1.Host, selector labels.Set) bool {
	return labels.SelectorFromValidatedSet(selector).Matches(labels.Set(host.Labels))
}

// Choose returns the host that a cluster falls to now, or else why there is none. The cluster is touched when
// that may have changed.
func (r *Registry) Choose(need Need) (name, whyNone string) {
	if !r.shared {
		need.Version = "" // the cluster's own condition says that better
		return choose(need, []*v1alpha1.Host{r.self()})
	}
	r.mu.Lock()
	r.waiting[need.Key] = true
	r.mu.Unlock()
	hosts, listed := r.hosts.List(), false
	for i, host := range hosts {
		counted := *host
		counted.Status.Clusters, hosts[i] = int64(r.count(host.Name)), &counted
		listed = listed || slices.Contains(host.Status.Versions, need.Version)
	}
	if !listed { // likewise
		need.Version = ""
	}
	return choose(need, hosts)
}

// callWaiting has the clusters that wait for a host look again after each change. It does so at a steady pace, as
// each move of a drain is a change for all that have not moved yet.
func (r *Registry) callWaiting(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
		}
		r.mu.Lock()
		waiting := r.waiting
		r.waiting = map[kcpwatch.Key]bool{}
		r.mu.Unlock()
		for key := range waiting {
			r.config.KCP.Enqueue(key)
			select {
			case <-ctx.Done():
				return
			case <-time.After(callInterval):
			}
		}
	}
}

// IfChosen calls take if a cluster falls to this host. No other cluster is taken meanwhile, so that the host's count holds.
func (r *Registry) IfChosen(need Need, take func() error) (chosen bool, err error) {
	if r.shared || r.config.Capacity.Clusters > 0 {
		r.placing.Lock()
		defer r.placing.Unlock()
	}
	if name, _ := r.Choose(need); name != r.Name() {
		return false, nil
	}
	return true, take()
}

// MustLeave says why a cluster cannot stay on a host, if it cannot.
func (r *Registry) MustLeave(name string, selector labels.Set) string {
	host := r.hosts.Get(name)
	if !r.shared {
		host = r.self()
	}
	switch {
	case host == nil:
	case host.Spec.Drain:
		return fmt.Sprintf("the host %s is being drained", name)
	case !matches(host, selector):
		return fmt.Sprintf("the host %s does not fit spec.hostSelector", name)
	}
	return ""
}

// OwnsKey reports whether what is no host's own, such as a workspace's Vault, falls to this one. Two hosts may
// think so for a moment.
func (r *Registry) OwnsKey(subject string) bool {
	if !r.shared {
		return true
	}
	var ready []string
	for _, host := range r.hosts.List() {
		if host.Status.Phase == v1alpha1.HostReady {
			ready = append(ready, host.Name)
		}
	}
	return r.LeaseValid() && highest(subject, ready) == r.Name()
}

// OwnsCluster reports whether what names a Cluster, such as its Snapshots and its machines, falls to this host: if it
// has the cluster or, where no host that is there has, by Stewards.
func (r *Registry) OwnsCluster(key kcpwatch.Key) bool {
	if !r.shared {
		return true
	} else if all := r.PlacementsOf(key); len(all) > 0 && r.Phase(all[0].Spec.Host) == v1alpha1.HostReady {
		return all[0].Spec.Host == r.Name() && r.LeaseValid()
	}
	return r.OwnsKey(key.String())
}
