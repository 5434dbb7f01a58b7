package cluster

import (
	"context"
	"log/slog"
	"maps"
	"time"

	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/startcheck"
	"slipway.dev/slipway/pkg/internal/state"
)

// checkSleepers keeps the Fault of each sleeping cluster up to date, until ctx ends. Such a cluster has no keeper
// that could notice the loss of its files or its database.
func (k *keepers) checkSleepers(ctx context.Context) {
	tick := time.NewTicker(startcheck.Interval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		k.mu.Lock()
		links := maps.Clone(k.links)
		k.mu.Unlock()
		for id, l := range links {
			k.checkSleeper(ctx, id, l)
		}
	}
}

func (k *keepers) checkSleeper(ctx context.Context, id state.ID, l *link) {
	before := k.lastStatus(l)
	if before == nil || before.State != keeperlink.Asleep {
		return
	}
	err := k.monitor.Verify(ctx, id)
	next := *before
	next.Fault = startcheck.Explain(err)
	if ctx.Err() != nil || next.Fault == before.Fault {
		return
	}
	if err != nil {
		slog.Error("a sleeping cluster cannot wake", k.Dir.About(id), "error", err)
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
	err := k.monitor.Probe(ctx, id)
	if err != nil && ctx.Err() == nil {
		slog.Error("a sleeping cluster cannot wake", k.Dir.About(id), "error", err)
	}
	status.Fault = startcheck.Explain(err)
	return status
}

func (k *keepers) lastStatus(l *link) *keeperlink.Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	return l.status
}
