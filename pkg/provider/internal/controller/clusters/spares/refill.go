package spares

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/desired"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
)

const (
	// refillDelay keeps a refill from slowing the first requests of the tenant who took a spare.
	refillDelay = 3 * time.Second
	// maxEmptyTime is how long a pool with no running spare waits for other boots. Otherwise a workspace that
	// keeps booting clusters would block the refill.
	maxEmptyTime = 10 * time.Second
	// pollInterval is how often a pool looks whether other clusters' boots have ended, for which there is no event.
	pollInterval = time.Second
	retryDelay   = 15 * time.Second
	stepTimeout  = 30 * time.Second
)

// step is the pool's next action, if any, and the delay after it. Without a delay, the next step follows a change.
type step struct {
	action func(context.Context) error
	delay  time.Duration
}

// Run keeps the pool at its size, one step at a time, until ctx ends.
func (p *Pool) Run(ctx context.Context) {
	for {
		next := p.plan()
		if next.action != nil {
			stepCtx, cancel := context.WithTimeout(ctx, stepTimeout)
			if err := next.action(stepCtx); err != nil && ctx.Err() == nil {
				slog.Error("maintain the spares", "error", err)
				next.delay = retryDelay
			}
			cancel()
			p.Enqueue()
		}
		var timer <-chan time.Time
		changed := p.changed
		if next.delay > 0 {
			timer, changed = time.After(next.delay), nil
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-timer:
		}
	}
}

// plan picks the next step. It takes a spare that the step will stop out of the pool, so that no tenant claims that.
func (p *Pool) plan() step {
	p.mu.Lock()
	defer p.mu.Unlock()
	template, eso := desired.Spare(p.host), *p.host.ESO.Load()
	if eso == (scope.ESO{}) {
		return step{} // it is not known yet whether a spare needs the kinds of External Secrets
	}
	var awake, sleeping []*state.Cluster
	for i, spare := range p.spares {
		p.host.Keepers.Track(spare)
		status := p.status(spare)
		bridgeStarting := eso.Installed.Binary != "" && status.Secrets.Reason == v1alpha1.ReasonStarting
		switch {
		case p.rank(spare) == broken:
			slog.Warn("giving up on a spare", "id", spare.ID, "state", status.State, "message", status.Message)
			return step{p.planDiscard(spare), retryDelay}
		case i >= p.awake+p.asleep || isOutdated(spare, template):
			return step{action: p.planDiscard(spare)}
		case status.State == keeperlink.Asleep:
			sleeping = append(sleeping, spare)
		case status.State == keeperlink.Ready && !bridgeStarting:
			awake = append(awake, spare)
		default:
			return step{} // spares boot one at a time
		}
	}
	isOverdue := p.awake > 0 && len(awake) == 0 && time.Since(p.lastClaim) > maxEmptyTime
	switch {
	case len(awake) > p.awake:
		return step{action: p.planSleep(awake[len(awake)-1])}
	case len(awake) == p.awake && len(sleeping) == p.asleep:
		return step{}
	case time.Since(p.lastClaim) < refillDelay || p.hostIsFull() || (p.hostIsBooting() && !isOverdue):
		return step{delay: pollInterval}
	case len(awake) < p.awake && len(sleeping) > 0:
		wake := func(ctx context.Context) error { return p.host.Keepers.Client.Wake(ctx, sleeping[0].ID) }
		return step{wake, pollInterval}
	}
	return step{action: func(ctx context.Context) error { return p.create(ctx, template) }}
}

func isOutdated(spare, template *state.Cluster) bool {
	return !fits(spare, template) || spare.Secrets.ESO != template.Secrets.ESO || spare.Capacity != template.Capacity ||
		spare.CertificateLifetime != template.CertificateLifetime
}

func (p *Pool) hostIsBooting() bool {
	return len(permits.Boots(p.host.Store.Dir, p.host.Capacity).Holders()) > 0
}

// hostIsFull reports whether as many clusters are awake as the host allows.
func (p *Pool) hostIsFull() bool {
	return len(permits.Awake(p.host.Store.Dir, p.host.Capacity).Holders()) >= p.host.Capacity.Awake
}

func (p *Pool) create(ctx context.Context, spare *state.Cluster) error {
	spare.ID = state.NewID()
	if err := p.host.Store.Create(ctx, spare, nil); err != nil {
		return err
	}
	p.Add(spare)
	return nil
}

// planSleep takes a spare out of the pool, and returns the action that puts it to sleep and back. The caller holds mu.
func (p *Pool) planSleep(spare *state.Cluster) func(context.Context) error {
	p.removeLocked(spare)
	return func(ctx context.Context) error {
		defer p.Add(spare)
		if err := p.host.Keepers.Client.Sleep(ctx, spare.ID, keeperlink.OpSleep); err != nil {
			return err
		}
		p.host.Keepers.Untrack(spare.ID)
		p.host.Keepers.AwaitExit(ctx, spare.ID)
		return nil
	}
}

// planDiscard takes a spare out of the pool, and returns the action that removes it. A spare whose database cannot be
// dropped yet goes back into the pool. The caller holds mu.
func (p *Pool) planDiscard(spare *state.Cluster) func(context.Context) error {
	p.removeLocked(spare)
	return func(ctx context.Context) error {
		lock, err := p.host.Keepers.Stop(ctx, spare.ID)
		if errors.Is(err, os.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		defer lock.Close()
		if err := p.host.Store.Databases.Drop(ctx, spare); err != nil {
			p.Add(spare)
			return err
		}
		return p.host.Store.Remove(spare)
	}
}
