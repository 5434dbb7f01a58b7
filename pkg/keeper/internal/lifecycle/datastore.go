package lifecycle

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/keeper/internal/hosterror"
)

// measureInterval is how often the size of a datastore on PostgreSQL is measured.
const measureInterval = 15 * time.Second

// openStore opens a cluster's datastore, and clears what a dead slot has left in it. An empty datastore is an error,
// unless the cluster is new.
func openStore(ctx context.Context, dir state.ClusterDir, isNew bool) (*datastore.Store, error) {
	store, err := datastore.Open(ctx, datastore.SourceFor(dir), isNew)
	if err != nil {
		return nil, hosterror.Wrap("open the datastore", err)
	}
	hasData, err := k3s.PrepareDatastore(ctx, store)
	if err == nil && !hasData && !isNew {
		err = datastore.ErrMissing
	}
	if err != nil {
		store.Close()
		return nil, hosterror.Wrap("read the datastore", err)
	}
	return store, nil
}

// maintainStore applies the datastore's quota, and starts the tasks that maintain the datastore and follow its size.
// They run until ctx ends, except in light sleep.
func (s *session) maintainStore(ctx context.Context, store *datastore.Store, tasks *sync.WaitGroup) {
	store.Tracker.SetQuota(quotaOf(s.cfg.Desired.Load()))
	s.state.tracker.Store(store.Tracker)
	tasks.Go(func() { s.followUsage(ctx, store.Tracker) })
	tasks.Go(func() { s.cfg.Pause.Run(ctx, store.RunMaintenance) })
	tasks.Go(func() { s.cfg.Pause.Run(ctx, releaseMemoryAfterBursts) })

	measure := func(ctx context.Context) {
		if size, err := store.DiskBytes(ctx); err == nil { // the last figure stays while the server is unreachable
			s.state.measuredBytes.Store(size)
		}
	}
	if s.cfg.Desired.Load().OnPostgres() {
		keepMeasuring := func(ctx context.Context) { wait.UntilWithContext(ctx, measure, measureInterval) }
		tasks.Go(func() { s.cfg.Pause.Run(ctx, keepMeasuring) })
	}
}

// checkStore returns an error once the datastore is damaged or missing, or when ctx ends. A datastore that only
// refuses writes, or whose server is unreachable, is reported and left running. lease is nil on SQLite.
func checkStore(
	ctx context.Context, store *datastore.Store, lease *postgres.FencingLease, status *statusReporter,
) error {
	return wait.PollUntilContextCancel(ctx, checkInterval, false, func(context.Context) (bool, error) {
		if err := store.Check(); err != nil {
			return false, hosterror.Wrap("read the datastore", err)
		}
		err := store.TakeStorageError()
		if lease != nil && !isRenewed(ctx, lease) && ctx.Err() == nil {
			err = postgres.ErrUnavailable
		}
		if fault := startcheck.Explain(err); fault != status.Load().Fault {
			slog.Warn("the datastore's health has changed", "healthy", err == nil, "error", err)
			status.setFault(fault)
		}
		return false, nil
	})
}

// isRenewed reports whether the PostgreSQL server answers. It waits a little, because a busy host can miss a renewal.
func isRenewed(ctx context.Context, lease *postgres.FencingLease) bool {
	ctx, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	return lease.Await(ctx) == nil
}

// preferStoreError returns the datastore's own failure, if it has one, in place of the error with which a slot has
// ended. k3s exits when its datastore fails, with an error that hides the cause.
func preferStoreError(store *datastore.Store, err error) error {
	if errors.Is(err, errSleep) || errors.Is(err, errOutdated) {
		return err
	}
	if cause := store.Check(); cause != nil {
		return hosterror.Wrap("read the datastore", cause)
	}
	if cause := store.TakeStorageError(); cause != nil {
		return hosterror.Wrap("use the datastore", cause)
	}
	return err
}
