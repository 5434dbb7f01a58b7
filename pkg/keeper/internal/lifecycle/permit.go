package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
)

const (
	// minIdleForPreemption is how long a cluster must have been idle to lose its permit to another cluster. Without
	// it, two clusters could keep putting each other to sleep.
	minIdleForPreemption = 10 * time.Second
	// permitRetryInterval is how often a cluster without a permit tries again.
	permitRetryInterval = 2 * time.Second
	// otherStatusTimeout is how long another cluster's keeper has to report its status.
	otherStatusTimeout = 2 * time.Second
)

var (
	errNoPermit  = errors.New("the host has as many clusters awake as it can, and none of them is idle")
	errShareUsed = fmt.Errorf("%w for the workspace", permits.ErrExhausted)
)

// awakePermit is a session's place among the clusters that the host and the Policies allow to be awake. The host's
// limit is one of memory, so a frozen cluster keeps the host's permit until it has been paged out. No Policy counts it.
type awakePermit struct {
	cfg    *Config
	router *router
	status *statusReporter
	state  *stateFile

	// unlock is nil while the host's permit is not held.
	unlock func()
	// admitted is true while the cluster may run: it has that permit, and the Policies count it.
	admitted bool
	// unlockProcessor is nil unless the cluster has a share of the processors.
	unlockProcessor func()
}

// acquire returns nil once the permit is held. If no permit is free, a healthy cluster whose spec.power is Auto goes
// back to sleep, and acquire returns errNoPermit. For any other cluster it blocks, so that a crash loop stays visible.
func (p *awakePermit) acquire(ctx context.Context, healthy bool) error {
	var place awakePlace
	defer place.leave()
	for !p.admitted {
		cluster := p.cfg.Desired.Load()
		share := cluster.Policy.AwakeShare
		if healthy && p.state.WasRunning() { // a restart, as for an upgrade, stops nothing that is over the share
			share = state.Limit{}
		}
		phase, err := p.tryAcquire(ctx, cluster, share, place.ticketFor(p.cfg.Host, cluster))
		if err == nil {
			break
		}

		p.router.refuse(err.Error() + ": try again later")
		status := p.status.Load()
		hasServed := status.Served.Version != "" && !cluster.JustClaimed(p.state.KeeperState)
		canSleep := healthy && hasServed && cluster.Power == v1alpha1.PowerAuto
		if canSleep || phase == keeperlink.PolicyLimit { // it must not block those behind it
			place.leave()
		}
		switch {
		case canSleep:
			p.state.saveStopped(cluster, true)
			p.status.setState(keeperlink.Asleep, "")
		case status.State != phase || status.Message != err.Error():
			p.status.setState(phase, err.Error())
		}

		if !backoff.Sleep(ctx, permitRetryInterval) {
			return context.Cause(ctx)
		}
		if canSleep {
			return errNoPermit
		}
	}
	return nil
}

// awakePlace is a cluster's place among those that wait to be awake. The zero value has none.
type awakePlace struct {
	ticket *permits.Ticket
	// limit is the host's limit for which the ticket was made. The operator can change it during the wait.
	limit int
}

func (a *awakePlace) ticketFor(host state.Dir, cluster *state.Cluster) *permits.Ticket {
	if a.ticket == nil || a.limit != cluster.Capacity.Awake {
		a.leave()
		a.ticket, a.limit = permits.Awake(host, cluster.Capacity).NewTicket(cluster.ID), cluster.Capacity.Awake
	}
	return a.ticket
}

func (a *awakePlace) leave() {
	if a.ticket != nil {
		a.ticket.Leave()
	}
}

// tryAcquire tries once. If it fails, it also returns the state in which the cluster waits.
func (p *awakePermit) tryAcquire(
	ctx context.Context, cluster *state.Cluster, share state.Limit, ticket *permits.Ticket,
) (keeperlink.State, error) {
	if cluster.Policy.LimitsAwake {
		if err := keeperlink.AskToWake(p.cfg.Host, cluster.ID); err != nil {
			return keeperlink.PolicyLimit, err
		}
	}
	unlock, err := p.unlock, error(nil)
	if unlock == nil {
		unlock, err = takeOrPreempt(ctx, p.cfg.Host, cluster, share, ticket)
	}
	if errors.Is(err, errShareUsed) {
		return keeperlink.PolicyLimit,
			fmt.Errorf("the workspace has no idle cluster on this host, and %s", share.Description)
	}
	if errors.Is(err, permits.ErrExhausted) {
		return keeperlink.HostFull, errNoPermit
	}
	if err != nil {
		slog.Error("waking without a permit", "error", err)
		unlock = func() {} // the cluster still counts as awake
	}
	p.unlock, p.admitted = unlock, true
	p.status.update(func(status *keeperlink.Status) { status.CountsAsAwake = true })
	return "", nil
}

// isHeld reports whether the cluster has the host's permit.
func (p *awakePermit) isHeld() bool { return p.unlock != nil }

// hasProcessorShare reports whether the cluster is among those that may stay awake while they are idle. It takes a
// share if one is free.
func (p *awakePermit) hasProcessorShare() bool {
	if p.unlockProcessor == nil {
		ticket := permits.Processors(p.cfg.Host).NewTicket(p.cfg.Desired.Load().ID)
		defer ticket.Leave()
		p.unlockProcessor, _ = ticket.TryAcquire()
	}
	return p.unlockProcessor != nil
}

// suspend gives back all but the host's permit, for a cluster that is frozen.
func (p *awakePermit) suspend() {
	if p.unlockProcessor != nil {
		p.unlockProcessor()
		p.unlockProcessor = nil
	}
	if p.admitted {
		p.admitted = false
		p.status.update(func(status *keeperlink.Status) { status.CountsAsAwake = false })
	}
}

// release gives the permit back, if it is held.
func (p *awakePermit) release() {
	p.suspend()
	if p.unlock != nil {
		p.unlock()
		p.unlock = nil
	}
}

// takeWithinShare takes one of the host's permits, unless the cluster's workspace has its share of them. A share of the
// whole host is no limit.
func takeWithinShare(
	pool permits.Pool, cluster *state.Cluster, share state.Limit, ticket *permits.Ticket,
) (unlock func(), err error) {
	if !share.IsSet() || share.Max >= int64(cluster.Capacity.Awake) {
		return ticket.TryAcquire()
	}
	held := func() int64 { return int64(len(pool.HoldersIn(cluster.Owner.LogicalCluster))) }
	if held() >= share.Max {
		return nil, errShareUsed
	}
	if unlock, err = ticket.TryAcquire(); err == nil && held() > share.Max { // another took one at the same time
		unlock()
		return nil, errShareUsed
	}
	return unlock, err
}

// takeOrPreempt takes one of the host's permits. If none is free, it asks frozen and idle clusters for theirs, the
// longest idle first, until it gets a permit. A workspace that has its share preempts only its own. A spare preempts
// only clusters that rank below spares.
func takeOrPreempt(
	ctx context.Context, host state.Dir, cluster *state.Cluster, share state.Limit, ticket *permits.Ticket,
) (unlock func(), err error) {
	pool := permits.Awake(host, cluster.Capacity)
	unlock, err = takeWithinShare(pool, cluster, share, ticket)
	if !errors.Is(err, permits.ErrExhausted) {
		return unlock, err
	}
	holders := pool.Holders()
	if errors.Is(err, errShareUsed) {
		holders = pool.HoldersIn(cluster.Owner.LogicalCluster)
	}

	keepers := keeperlink.Client{Dir: host}
	var candidates []state.ID
	idleSince := map[state.ID]time.Time{}
	for _, id := range holders {
		ctx, cancel := context.WithTimeout(ctx, otherStatusTimeout)
		status, _ := keepers.Status(ctx, id) // a keeper that does not answer counts as busy
		cancel()
		isIdle := status.Frozen || isAtLeastAgo(status.IdleSince, minIdleForPreemption)
		if isIdle && (!cluster.IsSpare() || status.RanksBelowSpares()) {
			candidates = append(candidates, id)
			idleSince[id] = status.EffectiveIdleSince()
		}
	}
	slices.SortFunc(candidates, func(a, b state.ID) int { return idleSince[a].Compare(idleSince[b]) })

	for _, id := range candidates {
		ctx, cancel := context.WithTimeout(ctx, 2*sleepDrainTimeout)
		sleepErr := keepers.Sleep(ctx, id, keeperlink.OpYield)
		cancel()
		slog.Info("asked an idle cluster to give up its permit", "other", id, "answer", sleepErr)
		unlock, err = takeWithinShare(pool, cluster, share, ticket)
		if !errors.Is(err, permits.ErrExhausted) {
			break
		}
	}
	return unlock, err
}

// acquireBootPermit waits for one of the host's boot permits. The permit ends by itself after slowStepThreshold.
func (l *launcher) acquireBootPermit(ctx context.Context, cluster *state.Cluster) (release func(), err error) {
	const queued = "waiting for its turn to start on the host"
	reportQueued := func() { l.status.replaceStartMessage("", queued) }
	release, err = permits.Boots(l.cfg.Host, cluster.Capacity).Acquire(ctx, cluster.ID, reportQueued)
	l.status.replaceStartMessage(queued, "")
	if err != nil {
		if ctx.Err() != nil {
			return nil, err
		}
		slog.Error("starting without a boot permit", "error", err)
		release = func() {}
	}
	time.AfterFunc(slowStepThreshold, release)
	return release, nil
}
