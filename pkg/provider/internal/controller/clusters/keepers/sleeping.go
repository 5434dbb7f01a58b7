package keepers

import (
	"context"
	"log/slog"
	"sync"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// CheckSleeping keeps the Fault of each sleeping cluster up to date, until ctx ends. No keeper of such a cluster
// would notice the loss of its files or its database.
func (m *Manager) CheckSleeping(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	fullChecksDue := trigger.New()
	running.Go(func() { m.runFullChecks(ctx, fullChecksDue) })
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, w := range m.list() {
			m.updateFault(ctx, w)
		}
		fullChecksDue.Fire()
	}, startcheck.Interval)
}

// runFullChecks runs the full checks after each round of quick checks. It has its own goroutine, so that reading a
// large datastore delays no other cluster's quick check.
func (m *Manager) runFullChecks(ctx context.Context, due trigger.Trigger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
		}
		for _, w := range m.list() {
			if isAsleep(w.status.Load()) && m.monitor.FullCheck(ctx, w.id) {
				m.updateFault(ctx, w)
			}
		}
	}
}

func isAsleep(status *keeperlink.Status) bool {
	return status != nil && status.State == keeperlink.Asleep
}

func (m *Manager) updateFault(ctx context.Context, w *watch) {
	before := w.status.Load()
	if !isAsleep(before) {
		return
	}
	next := *before
	next.Fault = m.checkFault(ctx, w.id, before.Fault)
	// The swap fails if the cluster has woken meanwhile.
	if ctx.Err() == nil && next.Fault != before.Fault && w.status.CompareAndSwap(before, &next) {
		m.onChange(w.key)
	}
}

// checkFault returns why a sleeping cluster could not wake. It logs that fault unless it equals known.
func (m *Manager) checkFault(ctx context.Context, id state.ID, known keeperlink.Fault) keeperlink.Fault {
	err := m.monitor.QuickCheck(ctx, id)
	fault := startcheck.Explain(err)
	if err != nil && fault != known && ctx.Err() == nil {
		slog.Error("a sleeping cluster cannot wake", m.dir.LogAttr(id), "error", err)
	}
	return fault
}
