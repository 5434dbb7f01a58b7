package spares

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/desired"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
)

const (
	// refillDelay keeps a refill from slowing the first requests of the tenant who took a spare.
	refillDelay = 3 * time.Second
	// maxEmptyTime is how long a pool with no ready spare waits for other boots. Otherwise a workspace that keeps
	// booting clusters would block the refill.
	maxEmptyTime = 10 * time.Second
	// pollInterval is how often a pool looks whether other clusters' boots have ended, for which there is no event.
	pollInterval = time.Second
	// recheckInterval is how soon the pool notices that a demand has passed, a Snapshot has gone, or a workspace has
	// reached a limit.
	recheckInterval = 5 * time.Second
	// startTimeout is how long a spare has for each of two steps: loading a Snapshot, and becoming ready.
	startTimeout = 5 * time.Minute
)

// step is the pool's next action, if any. The pool waits for delay before it plans again.
type step struct {
	action func(context.Context) error
	delay  time.Duration
	// inBackground lets the pool go on while the action runs.
	inBackground bool
}

// inventory sorts one kind's spares by their state.
type inventory struct {
	// ready spares are frozen, or are about to be. asleep ones have no process.
	ready, asleep, starting []*Spare
}

// plan picks the next step. It takes a spare that the step will stop out of the pool, so that no tenant claims that.
func (p *Pool) plan() step {
	p.mu.Lock()
	defer p.mu.Unlock()
	if *p.host.ESO.Load() == (scope.ESO{}) {
		return step{} // it is not known yet whether a spare needs the kinds of External Secrets
	}
	p.empty.blueprint = desired.Spare(p.host)
	p.prepared = slices.DeleteFunc(p.prepared, p.isObsolete)
	for _, spare := range p.spares {
		p.host.Keepers.Track(spare.Cluster)
		if next := p.discardIfUseless(spare); next.action != nil {
			return next
		}
	}

	kinds, targets := p.shareOut()
	for _, k := range kinds {
		if next := p.shrink(k, targets[k]); next.action != nil {
			return next
		}
	}
	// The kind with the fewest spares is refilled first.
	slices.SortStableFunc(kinds, func(a, b *kind) int {
		return len(p.inventoryOf(a).ready) - len(p.inventoryOf(b).ready)
	})
	var wait step
	for _, k := range kinds {
		next := p.grow(k, targets[k])
		if next.action != nil {
			return next
		}
		wait.delay = max(wait.delay, next.delay)
	}
	return wait
}

// isObsolete reports whether nobody is expected to ask for a prepared kind again.
func (p *Pool) isObsolete(k *kind) bool {
	return time.Since(k.lastUse()) > demandWindow || (k.snapshot != nil && !k.snapshot.Exists()) ||
		p.host.KCP.Cache.Workspace(logicalcluster.Name(k.workspace())) == nil
}

// discardIfUseless returns no action for a spare that can be claimed.
func (p *Pool) discardIfUseless(spare *Spare) step {
	k := spare.kind
	switch {
	case k != p.empty && !slices.Contains(p.prepared, k):
	case p.rank(spare) == broken, p.isStuck(spare):
		status := p.status(spare)
		slog.Warn("giving up on a spare", "id", spare.ID, "state", status.State, "message", status.Message,
			"content", status.Content.Message)
		if k == p.empty || slices.Contains(hostFaults, status.State) {
			return step{action: p.planDiscard(spare), delay: retryDelay}
		}
		k.notBefore = time.Now().Add(failureDelay)
	case isOutdated(spare, k):
	default:
		return step{}
	}
	return step{action: p.planDiscard(spare)}
}

// hostFaults are the states in which a spare says nothing about its kind.
var hostFaults = []keeperlink.State{keeperlink.HostFull, keeperlink.PolicyLimit, keeperlink.DatastoreUnavailable}

// isStuck reports whether a spare has been starting for too long, as when a Snapshot's webhook blocks its controllers.
func (p *Pool) isStuck(spare *Spare) bool {
	status := p.status(spare)
	if status.State == keeperlink.Asleep || status.IsSpareReady(spare.Cluster) || spare.startingSince.IsZero() {
		spare.startingSince = time.Now()
	}
	return time.Since(spare.startingSince) > startTimeout
}

func isOutdated(spare *Spare, k *kind) bool {
	blueprint := k.blueprint
	return !fits(spare.Cluster, blueprint) || spare.Secrets.ESO != blueprint.Secrets.ESO ||
		spare.Capacity != blueprint.Capacity || spare.CertificateLifetime != blueprint.CertificateLifetime
}

// shareOut returns all kinds, and how many ready spares each should have. Above the minimum of empty spares, the kinds
// take turns until the pool is full.
func (p *Pool) shareOut() (kinds []*kind, targets map[*kind]int) {
	kinds = append([]*kind{p.empty}, p.prepared...)
	wanted := map[*kind]int{p.empty: p.empty.demand.largestBurst()}
	for _, k := range p.prepared {
		wanted[k] = k.wanted()
	}
	targets = map[*kind]int{p.empty: p.size.Min}
	left := p.size.Max - p.size.Min
	for round := range p.size.Max {
		for _, k := range kinds {
			if left > 0 && targets[k] == round && round < wanted[k] {
				targets[k]++
				left--
			}
		}
	}
	return kinds, targets
}

func (p *Pool) inventoryOf(k *kind) (have inventory) {
	for _, spare := range p.sparesOf(k) {
		switch status := p.status(spare); {
		case status.Frozen, status.IsSpareReady(spare.Cluster):
			have.ready = append(have.ready, spare)
		case status.State == keeperlink.Asleep:
			have.asleep = append(have.asleep, spare)
		default:
			have.starting = append(have.starting, spare)
		}
	}
	return have
}

func (p *Pool) sleepingTarget(k *kind) int {
	if k == p.empty {
		return p.size.Sleeping
	}
	return 0
}

// shrink returns no action unless a kind has too many spares. A workspace's spares never take the last cluster, or the
// last disk space, that its limits allow.
func (p *Pool) shrink(k *kind, target int) step {
	have := p.inventoryOf(k)
	all := slices.Concat(have.starting, have.asleep, have.ready) // the least useful first
	switch {
	case len(all) > target+p.sleepingTarget(k):
		return step{action: p.planDiscard(all[0])}
	case len(all) > 0 && !p.workspaceHasRoom(k, policies.Disk, 1):
		k.notBefore = time.Now().Add(failureDelay) // the spares themselves may be what fills the space
		return step{action: p.planDiscard(all[0])}
	case len(all) > 0 && !p.workspaceHasRoom(k, policies.Clusters, 1):
		return step{action: p.planDiscard(all[0])}
	case len(have.ready) > target:
		return step{action: p.planSleep(have.ready[len(have.ready)-1])}
	}
	return step{}
}

// grow returns the step towards more spares of a kind. It is zero if the next change has to be awaited anyway.
func (p *Pool) grow(k *kind, target int) step {
	have := p.inventoryOf(k)
	isOverdue := target > 0 && len(have.ready) == 0 && time.Since(p.lastClaim) > maxEmptyTime
	switch {
	case len(have.ready) >= target && len(have.asleep) >= p.sleepingTarget(k), p.isStartingFor(k.workspace()):
		return step{}
	case time.Since(p.lastClaim) < refillDelay, !p.hostHasRoom(k), p.hostIsBooting() && !isOverdue:
		return step{delay: pollInterval}
	case !p.workspaceHasRoom(k, policies.Awake, 2): // one for the boot, and one for the tenant meanwhile
		return step{}
	case len(have.ready) < target && len(have.asleep) > 0:
		wake := func(ctx context.Context) error { return p.host.Keepers.Client.Wake(ctx, have.asleep[0].ID) }
		return step{action: wake, delay: pollInterval}
	case !p.workspaceHasRoom(k, policies.Clusters, 2), !p.workspaceHasRoom(k, policies.Disk, 1):
		return step{}
	}
	return p.planCreate(k)
}

// isStartingFor reports whether a spare of a workspace, or an empty one, is not ready yet. Each workspace's spares
// start one at a time, so a chart that hangs delays only its own.
func (p *Pool) isStartingFor(workspace string) bool {
	return slices.ContainsFunc(append([]*kind{p.empty}, p.prepared...), func(k *kind) bool {
		return k.workspace() == workspace && (k.isLoading || len(p.inventoryOf(k).starting) > 0)
	})
}

func (p *Pool) hostIsBooting() bool {
	return len(permits.Boots(p.host.Store.Dir, p.host.Capacity).Holders()) > 0
}

// hostHasRoom reports whether another spare of a kind can get one of the host's permits.
func (p *Pool) hostHasRoom(k *kind) bool {
	pool := permits.Awake(p.host.Store.Dir, p.host.Capacity)
	count := func(holders []state.ID) int {
		return len(slices.DeleteFunc(holders, func(id state.ID) bool {
			status := p.host.Keepers.Status(id)
			return status != nil && status.RanksBelowSpares()
		}))
	}
	share := k.blueprint.Policy.AwakeShare
	if share.IsSet() && int64(count(pool.HoldersIn(k.workspace()))) >= share.Max {
		return false
	}
	return count(pool.Holders()) < p.host.Capacity.Awake
}

// workspaceHasRoom is always true for the empty kind.
func (p *Pool) workspaceHasRoom(k *kind, resource policies.Resource, units int64) bool {
	return !k.isPrepared() || p.host.Policies.HasRoom(resource, logicalcluster.Name(k.workspace()), units)
}
