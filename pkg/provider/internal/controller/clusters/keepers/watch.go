package keepers

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// IsStopped reports whether a cluster needs no keeper now, because it is asleep or off. One in light sleep has a
// keeper.
func IsStopped(status keeperlink.Status) bool {
	return status.State == keeperlink.Asleep || status.State == keeperlink.Off
}

// runWatch follows a cluster's keeper, restarts it with backoff if it exits while the cluster should run, and wakes a
// sleeping cluster at the time that its keeper asked for. It returns when ctx ends, or the cluster has gone.
func (m *Manager) runWatch(ctx context.Context, w *watch) {
	// Reload first, because a provider that starts while kcp is down reconciles nothing, and so would never tell the
	// keeper of a record that has changed.
	if err := m.Client.Reload(ctx, w.id); err != nil && ctx.Err() == nil {
		slog.Warn("reload a keeper", m.dir.LogAttr(w.id), "error", err)
	}
	dir, delays := m.dir.Cluster(w.id), backoff.Backoff{Max: 30 * time.Second}
	for onDisk, exists := statusFromFiles(dir); exists; {
		began, answered := time.Now(), false
		err := m.Client.Watch(ctx, w.id, !IsStopped(onDisk), func(status keeperlink.Status) {
			answered = true
			m.report(ctx, w, status)
		})
		if ctx.Err() != nil {
			return
		}
		if onDisk, exists = statusFromFiles(dir); !exists || errors.Is(err, keeperlink.ErrInactive) {
			break
		}

		var (
			recheck       <-chan struct{}
			restart, wake <-chan time.Time
		)
		switch {
		case IsStopped(onDisk):
			recheck = w.recheck
			if !onDisk.WakeAt.IsZero() {
				wake = time.After(max(time.Until(onDisk.WakeAt), delays.After(time.Since(began))))
			}
		case errors.Is(err, keeperlink.ErrNotRunning):
			continue // the cluster was stopped when Watch was called, and should run now
		default:
			slog.Warn("the keeper exited", m.dir.LogAttr(w.id), "error", err)
			if !answered {
				onDisk.State = keeperlink.Failed
				onDisk.Message = "the host could not start the cluster's keeper: " +
					"ask its operator to read the provider's log"
			}
			restart = time.After(delays.After(time.Since(began)))
		}
		m.report(ctx, w, onDisk)
		select {
		case <-ctx.Done():
			return
		case <-recheck:
		case <-restart:
		case <-wake:
			if err := m.Client.Wake(ctx, w.id); err != nil && ctx.Err() == nil {
				slog.Warn("cannot wake a cluster for its pods or its CronJobs", m.dir.LogAttr(w.id), "error", err)
			}
		}
	}
	m.Untrack(w.id)
	m.onChange(w.key)
}

// report caches a status, and requeues the cluster. It checks a sleeping cluster for a Fault first, so that one that
// cannot wake is never briefly called Ready.
func (m *Manager) report(ctx context.Context, w *watch, status keeperlink.Status) {
	if status.State == keeperlink.Asleep {
		status.Fault = m.checkFault(ctx, w.id, keeperlink.Fault{})
	}
	w.status.Store(&status)
	m.onChange(w.key)
}

// statusFromFiles returns the status of a cluster that has no keeper. The next keeper reports a file that cannot be
// read.
func statusFromFiles(dir state.ClusterDir) (_ keeperlink.Status, exists bool) {
	record, err := dir.Load()
	served, _ := dir.Served()
	keeperState, _ := dir.KeeperState()
	status := keeperlink.StatusFromFiles(cmp.Or(record, &state.Cluster{}), served, keeperState)
	return status, !errors.Is(err, os.ErrNotExist)
}
