// Package spares keeps clusters booted ahead of demand. Each spare's keeper freezes it once it is ready. A spare
// becomes a tenant's by a single write of its record, and nothing ever turns a tenant's cluster into a spare.
//
// An empty spare belongs to no workspace. A prepared spare holds a template's content or a Snapshot's data. So only the
// workspace that it was made for can claim it, and it counts against that workspace's limits.
//
// The demand is kept in memory. A provider that starts keeps the empty spares that it finds, and discards the others.
package spares

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/desired"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Size holds the operator's settings for the pool.
type Size struct {
	// Min is how many empty spares are kept frozen without any demand. Max bounds the frozen spares of all kinds.
	Min, Max int
	// Sleeping is how many more empty spares are kept in deep sleep.
	Sleeping int
}

// Pool holds the spares that no tenant has claimed.
type Pool struct {
	host    *scope.Host
	size    Size
	changed trigger.Trigger

	// mu is held for each claim, and while the next step is planned.
	mu    sync.Mutex
	empty *kind
	// prepared is in the order of last use, the latest first.
	prepared  []*kind
	spares    []*Spare
	lastClaim time.Time
	claims    byWorkspace
}

// Spare is a member of a Pool.
type Spare struct {
	*state.Cluster
	// kind is nil for a prepared spare that an earlier provider has left.
	kind *kind
	// startingSince is when the pool last saw it ready or asleep, or first saw it.
	startingSince time.Time
}

// NewPool returns an empty Pool, which Run fills.
func NewPool(host *scope.Host, size Size) *Pool {
	empty := &kind{blueprint: desired.Spare(host)}
	return &Pool{host: host, size: size, changed: trigger.New(), empty: empty, claims: byWorkspace{}}
}

// Enqueue makes Run reconcile the pool again.
func (p *Pool) Enqueue() { p.changed.Fire() }

// Adopt puts a spare that an earlier provider has made into the pool.
func (p *Pool) Adopt(record *state.Cluster) {
	spare := &Spare{Cluster: record}
	p.mu.Lock()
	defer p.mu.Unlock()
	if record.Lifecycle == state.Spare {
		spare.kind = p.empty
	}
	p.addLocked(spare)
	if record.Lifecycle == state.Spare && len(p.sparesOf(p.empty)) > p.size.Sleeping {
		p.empty.demand = p.empty.demand.plusOne() // the demand that it was made for
	}
}

func (p *Pool) add(spare *Spare) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.addLocked(spare)
}

func (p *Pool) addLocked(spare *Spare) {
	p.spares = append(p.spares, spare)
	p.host.Keepers.Track(spare.Cluster)
}

func (p *Pool) removeLocked(spare *Spare) {
	p.spares = slices.DeleteFunc(p.spares, func(other *Spare) bool { return other == spare })
}

func (p *Pool) sparesOf(k *kind) []*Spare {
	return slices.DeleteFunc(slices.Clone(p.spares), func(spare *Spare) bool { return spare.kind != k })
}

// Has reports whether a spare fits a request.
func (p *Pool) Has(r Request) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.spares, func(spare *Spare) bool { return spare.serves(r) })
}

func (s *Spare) serves(r Request) bool {
	return s.kind != nil && s.kind.serves(r) && fits(s.Cluster, r.Record)
}

// Claim takes the spare that fits, and would serve soonest, out of the pool. It returns nil if there is none. With
// onlyPrepared, it takes no empty spare. A workspace that has lately created more clusters than a neighbour leaves the
// best empty spare to that neighbour.
func (p *Pool) Claim(r Request, onlyPrepared bool) *Spare {
	p.mu.Lock()
	defer p.mu.Unlock()
	ranks := map[*Spare]rank{}
	usable := slices.DeleteFunc(slices.Clone(p.spares), func(spare *Spare) bool {
		if !spare.serves(r) || (onlyPrepared && !spare.kind.isPrepared()) {
			return true
		}
		ranks[spare] = p.rank(spare)
		keeperTooOld := r.Record.Template.HasContent() && ranks[spare] > asleep && !p.status(spare).InstallsContent
		return ranks[spare] == broken || keeperTooOld
	})
	slices.SortStableFunc(usable, func(a, b *Spare) int {
		// At equal rank, prefer a prepared spare.
		return cmp.Or(cmp.Compare(ranks[b], ranks[a]), cmp.Compare(b.kind.workspace(), a.kind.workspace()))
	})

	isEmpty := func(spare *Spare) bool { return spare.kind == p.empty }
	if i := slices.IndexFunc(usable, isEmpty); i >= 0 &&
		p.claims.isBusierThanANeighbour(r.Record.Owner.LogicalCluster, p.host.Store.Owners()) {
		usable = slices.Delete(usable, i, i+1)
	}
	if len(usable) == 0 {
		return nil
	}
	best := usable[0]
	p.removeLocked(best)
	p.lastClaim = time.Now()
	p.host.Keepers.Untrack(best.ID)
	p.Enqueue()
	return best
}

// Unclaim puts a spare back into the pool, unless its record on disk already names the tenant.
func (p *Pool) Unclaim(key kcpwatch.Key, spare *Spare) {
	record, err := p.host.Store.Dir.Cluster(spare.ID).Load()
	if err != nil || !record.IsSpare() {
		return
	}
	p.host.Store.Forget(key, spare.ID)
	p.host.Store.Index(record)
	p.add(spare)
	p.Enqueue()
}

// RecordDemand counts a request whose cluster has been created, from a spare or not.
func (p *Pool) RecordDemand(r Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.Enqueue()
	workspace := r.Record.Owner.LogicalCluster
	p.claims[workspace] = p.claims[workspace].plusOne()

	emptyIsEnough := p.empty.serves(r) && !r.Record.Template.HasContent()
	if !emptyIsEnough && canPrepare(r) {
		p.recordUseLocked(r)
	} else if p.empty.serves(r) {
		p.empty.demand = p.empty.demand.plusOne()
	}
}

// recordUseLocked counts a use of a prepared kind. It forgets the workspace's least recently used kind if it has too
// many.
func (p *Pool) recordUseLocked(r Request) {
	used := &kind{}
	if i := slices.IndexFunc(p.prepared, func(k *kind) bool { return k.serves(r) }); i >= 0 {
		used = p.prepared[i]
		p.prepared = slices.Delete(p.prepared, i, i+1)
	}
	used.blueprint, used.snapshot, used.demand = desired.PreparedSpare(r.Record), r.Snapshot, used.demand.plusOne()

	count := 0
	p.prepared = slices.DeleteFunc(slices.Insert(p.prepared, 0, used), func(k *kind) bool {
		if k.workspace() == used.workspace() {
			count++
			return count > maxKindsPerWorkspace
		}
		return false
	})
}

// ForgetTemplate discards the spares of a template that has been changed or deleted, and the demand for them. It does
// so in one workspace or, if in is empty, in all.
func (p *Pool) ForgetTemplate(in logicalcluster.Name, name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.Enqueue()
	p.prepared = slices.DeleteFunc(p.prepared, func(k *kind) bool {
		template := k.blueprint.Template
		return template != nil && template.Request.Name == name && (in.Empty() || k.workspace() == in.String())
	})
}

// Holders lists the prepared spares, which count as their workspaces' clusters.
func (p *Pool) Holders(in logicalcluster.Name) map[string]policies.Holder {
	holders := map[string]policies.Holder{}
	for id, footprint := range p.host.Store.Footprints(in) {
		if footprint.IsSpare {
			holders[string(id)] = policies.Holder{LogicalCluster: footprint.Workspace, IsSpare: true}
		}
	}
	return holders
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

func (p *Pool) rank(spare *Spare) rank {
	status := p.status(spare)
	switch {
	case p.host.Store.Dir.Cluster(spare.ID).Fenced(), status.Content.HasFailed():
		return broken
	case status.Frozen:
		return ready
	}
	return rankOfState[status.State]
}

func (p *Pool) status(spare *Spare) *keeperlink.Status {
	return cmp.Or(p.host.Keepers.Status(spare.ID), &keeperlink.Status{State: keeperlink.Starting})
}
