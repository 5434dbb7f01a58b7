// Package spares keeps clusters booted ahead of demand. A spare becomes a tenant's by a single write of its record, and
// nothing ever turns a tenant's cluster into a spare.
package spares

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Pool holds the spares that no tenant has claimed.
type Pool struct {
	host *scope.Host
	// awake and asleep are how many spares should be in each state.
	awake, asleep int
	changed       trigger.Trigger

	// mu is held for each claim, and while the next step is planned.
	mu        sync.Mutex
	spares    []*state.Cluster
	lastClaim time.Time
	demand    demand
}

// NewPool returns an empty Pool, which Run fills.
func NewPool(host *scope.Host, awake, asleep int) *Pool {
	return &Pool{host: host, awake: awake, asleep: asleep, changed: trigger.New(), demand: demand{}}
}

// Enqueue makes Run reconcile the pool again.
func (p *Pool) Enqueue() { p.changed.Fire() }

// Add puts a spare that exists on disk into the pool.
func (p *Pool) Add(spare *state.Cluster) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spares = append(p.spares, spare)
	p.host.Keepers.Track(spare)
}

// Has reports whether a spare fits a new cluster's record.
func (p *Pool) Has(wanted *state.Cluster) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.spares, func(spare *state.Cluster) bool { return fits(spare, wanted) })
}

// Claim takes the spare that fits, and would serve soonest, out of the pool. A workspace that has lately created
// more clusters than a neighbour leaves that one to it, and takes the next.
func (p *Pool) Claim(wanted *state.Cluster) (_ state.ID, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ranks := map[*state.Cluster]rank{}
	usable := slices.DeleteFunc(slices.Clone(p.spares), func(spare *state.Cluster) bool {
		ranks[spare] = p.rank(spare)
		keeperTooOld := wanted.Template.HasContent() && ranks[spare] > asleep && !p.status(spare).InstallsContent
		return ranks[spare] == broken || !fits(spare, wanted) || keeperTooOld
	})
	slices.SortStableFunc(usable, func(a, b *state.Cluster) int { return cmp.Compare(ranks[b], ranks[a]) })

	workspace := wanted.Owner.LogicalCluster
	if p.demand.isBusierThanANeighbour(workspace, p.host.Store.Owners()) && len(usable) > 0 {
		usable = usable[1:]
	}
	p.demand.record(workspace)
	if len(usable) == 0 {
		return "", false
	}
	best := usable[0]
	p.removeLocked(best)
	p.lastClaim = time.Now()
	p.host.Keepers.Untrack(best.ID)
	p.Enqueue()
	return best.ID, true
}

// Unclaim puts a spare back into the pool, unless its record on disk already names the tenant.
func (p *Pool) Unclaim(key kcpwatch.Key, id state.ID) {
	spare, err := p.host.Store.Dir.Cluster(id).Load()
	if err != nil || spare.Lifecycle != state.Spare {
		return
	}
	p.host.Store.Forget(key, id)
	p.host.Store.Index(spare)
	p.Add(spare)
	p.Enqueue()
}

func (p *Pool) removeLocked(spare *state.Cluster) {
	p.spares = slices.DeleteFunc(p.spares, func(other *state.Cluster) bool { return other == spare })
}

func fits(spare, wanted *state.Cluster) bool {
	return spare.Revision() == wanted.Revision() && spare.Network == wanted.Network &&
		spare.OnPostgres() == wanted.OnPostgres() && wanted.Secrets.Enabled && wanted.Power != v1alpha1.PowerOff
}

// rank orders spares by how soon each would serve.
type rank int

const (
	broken rank = iota
	starting
	asleep
	waking
	ready
)

var rankOfState = map[keeperlink.State]rank{
	keeperlink.Starting: starting, keeperlink.Asleep: asleep, keeperlink.Waking: waking, keeperlink.Ready: ready,
}

func (p *Pool) rank(spare *state.Cluster) rank {
	if p.host.Store.Dir.Cluster(spare.ID).Fenced() {
		return broken
	}
	return rankOfState[p.status(spare).State]
}

func (p *Pool) status(spare *state.Cluster) *keeperlink.Status {
	return cmp.Or(p.host.Keepers.Status(spare.ID), &keeperlink.Status{State: keeperlink.Starting})
}
