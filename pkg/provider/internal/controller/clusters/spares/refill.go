package spares

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

const (
	retryDelay  = 15 * time.Second
	stepTimeout = 30 * time.Second
)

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
		if next.delay > 0 {
			backoff.Sleep(ctx, next.delay)
			p.Enqueue()
		}
		select {
		case <-ctx.Done():
			return
		case <-p.changed:
		case <-time.After(recheckInterval):
		}
	}
}

// planCreate returns the step that creates a spare of a kind. The caller holds mu.
func (p *Pool) planCreate(k *kind) step {
	record, snapshot := *k.blueprint, k.snapshot
	record.ID = state.NewID()
	if record.Template.HasContent() {
		if record.Helm = p.host.Helm().Path; record.Helm == "" {
			return step{}
		}
	}
	create := func(ctx context.Context, record *state.Cluster) error { return p.host.Store.Create(ctx, record, nil) }
	if snapshot != nil {
		create = snapshot.Clone
	}
	return step{action: func(ctx context.Context) error {
		err := create(ctx, &record)
		p.mu.Lock()
		defer p.mu.Unlock()
		if err == nil {
			p.addLocked(&Spare{&record, k})
		} else if k.isPrepared() {
			k.notBefore = time.Now().Add(failureDelay)
			p.host.Store.Forget(kcpwatch.KeyOfOwner(record.Owner), record.ID)
		}
		return err
	}}
}

// planSleep takes a spare out of the pool, and returns the action that puts it into deep sleep and back. The caller
// holds mu.
func (p *Pool) planSleep(spare *Spare) func(context.Context) error {
	p.removeLocked(spare)
	return func(ctx context.Context) error {
		defer p.add(spare)
		if err := p.host.Keepers.Client.Sleep(ctx, spare.ID, keeperlink.OpSleep); err != nil {
			return err
		}
		p.host.Keepers.Untrack(spare.ID)
		p.host.Keepers.AwaitExit(ctx, spare.ID)
		return nil
	}
}

// planDiscard takes a spare out of the pool, and returns the action that removes it. A spare whose database cannot be
// dropped yet goes back into the pool, where nobody can claim it. The caller holds mu.
func (p *Pool) planDiscard(spare *Spare) func(context.Context) error {
	p.removeLocked(spare)
	return func(ctx context.Context) error {
		defer p.host.Policies.RequestRecount()
		lock, err := p.host.Keepers.Stop(ctx, spare.ID)
		if errors.Is(err, os.ErrNotExist) {
			p.host.Store.Forget(kcpwatch.KeyOfOwner(spare.Owner), spare.ID)
			return nil
		}
		if err == nil {
			defer lock.Close()
			err = p.host.Store.Databases.Drop(ctx, spare.Cluster)
		}
		if err != nil {
			p.add(&Spare{Cluster: spare.Cluster})
			return err
		}
		return p.host.Store.Remove(spare.Cluster)
	}
}
