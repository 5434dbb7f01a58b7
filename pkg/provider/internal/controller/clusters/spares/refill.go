package spares

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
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
	var background sync.WaitGroup
	defer background.Wait()
	for {
		next := p.plan()
		switch {
		case next.inBackground:
			background.Go(func() { p.runAction(ctx, next, startTimeout) })
			p.Enqueue()
		case next.action != nil && !p.runAction(ctx, next, stepTimeout):
			next.delay = retryDelay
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

// runAction logs the error of a step's action, and reports whether there was none.
func (p *Pool) runAction(ctx context.Context, next step, timeout time.Duration) (succeeded bool) {
	defer p.Enqueue()
	actionCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := next.action(actionCtx)
	if err != nil && ctx.Err() == nil {
		slog.Error("maintain the spares", "error", err)
	}
	return err == nil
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
	if snapshot == nil {
		return step{action: func(ctx context.Context) error {
			return p.finishCreate(k, &record, p.host.Store.Create(ctx, &record, nil))
		}}
	}

	// A large Snapshot, or a slow store, must not hold up the other kinds.
	k.isLoading = true
	return step{inBackground: true, action: func(ctx context.Context) error {
		return p.finishCreate(k, &record, snapshot.Clone(ctx, &record))
	}}
}

// finishCreate takes the outcome of a spare's creation, and returns it.
func (p *Pool) finishCreate(k *kind, record *state.Cluster, err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	k.isLoading = false
	if err == nil {
		p.addLocked(&Spare{Cluster: record, kind: k})
	} else if k.isPrepared() {
		k.notBefore = time.Now().Add(failureDelay)
		p.host.Store.Forget(kcpwatch.KeyOfOwner(record.Owner), record.ID)
	}
	return err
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
