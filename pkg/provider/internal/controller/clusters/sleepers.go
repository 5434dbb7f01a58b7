package clusters

import (
	"context"
	"log/slog"
	"maps"
	"time"

	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/trigger"
)

// checkSleepers keeps the Fault of each sleeping cluster up to date, until ctx ends. Such a cluster has no keeper
// that could notice the loss of its files or its database.
func (k *keepers) checkSleepers(ctx context.Context) {
	checked := trigger.New()
	k.running.Go(func() { k.checkSleepersFully(ctx, checked) })
	tick := time.NewTicker(startcheck.Interval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		for id, l := range k.allLinks() {
			k.checkSleeper(ctx, id, l)
		}
		checked.Fire()
	}
}

// checkSleepersFully follows each round of quick checks. It has its own goroutine, so that reading a large datastore
// delays no other cluster's quick check.
func (k *keepers) checkSleepersFully(ctx context.Context, checked trigger.Trigger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-checked:
		}
		for id, l := range k.allLinks() {
			if isAsleep(k.lastStatus(l)) && k.monitor.FullCheck(ctx, id) {
				k.checkSleeper(ctx, id, l)
			}
		}
	}
}

func (k *keepers) allLinks() map[state.ID]*link {
	k.mu.Lock()
	defer k.mu.Unlock()
	return maps.Clone(k.links)
}

func isAsleep(status *keeperlink.Status) bool {
	return status != nil && status.State == keeperlink.Asleep
}

func (k *keepers) checkSleeper(ctx context.Context, id state.ID, l *link) {
	before := k.lastStatus(l)
	if !isAsleep(before) {
		return
	}
	err := k.monitor.QuickCheck(ctx, id)
	next := *before
	next.Fault = startcheck.Explain(err)
	if ctx.Err() != nil || next.Fault == before.Fault {
		return
	}
	if err != nil {
		slog.Error("a sleeping cluster cannot wake", k.Dir.LogAttr(id), "error", err)
	}
	k.mu.Lock()
	if l.status == before { // otherwise it has woken meanwhile
		l.status = &next
	}
	k.mu.Unlock()
	k.changed(l.key)
}

// withFault gives the status of a sleeping cluster its Fault, so that no report calls it Ready between two checks.
func (k *keepers) withFault(ctx context.Context, id state.ID, status keeperlink.Status) keeperlink.Status {
	if status.State != keeperlink.Asleep {
		return status
	}
	err := k.monitor.QuickCheck(ctx, id)
	if err != nil && ctx.Err() == nil {
		slog.Error("a sleeping cluster cannot wake", k.Dir.LogAttr(id), "error", err)
	}
	status.Fault = startcheck.Explain(err)
	return status
}

func (k *keepers) lastStatus(l *link) *keeperlink.Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	return l.status
}
