package lifecycle

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/keeper/internal/hosterror"
)

const (
	// measureInterval is how often the size of a datastore on PostgreSQL is measured.
	measureInterval = 15 * time.Second
	// burstBytes is far more than an idle keeper allocates in a checkInterval.
	burstBytes = 32 << 20
)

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
// They run until ctx ends.
func (s *session) maintainStore(ctx context.Context, store *datastore.Store, tasks *sync.WaitGroup) {
	store.SetQuota(quotaOf(s.cfg.Desired.Load()))
	s.state.store.Store(store)
	tasks.Go(func() { s.followUsage(ctx, store) })
	tasks.Go(func() { store.RunMaintenance(ctx) })
	tasks.Go(func() { releaseMemoryAfterBursts(ctx) })

	measure := func(ctx context.Context) {
		if size, err := store.Size(ctx); err == nil { // the last figure stays while the server is unreachable
			s.state.measuredBytes.Store(size)
		}
	}
	if s.cfg.Desired.Load().OnPostgres() {
		tasks.Go(func() { wait.UntilWithContext(ctx, measure, measureInterval) })
	}
}

func quotaOf(cluster *state.Cluster) datastore.Quota {
	return datastore.Quota{
		Bytes:    int64(cluster.Policy.MaxDatastoreMB) * 1e6,
		Reason:   cluster.Policy.SizeLimit,
		Priority: k3s.WritePriority,
	}
}

// followUsage applies each change of the quota, and reports each notable change of the size, until ctx ends.
func (s *session) followUsage(ctx context.Context, store *datastore.Store) {
	cluster, changed := s.cfg.Desired.Get()
	store.SetQuota(quotaOf(cluster))
	for {
		reported, usage := s.status.Load(), store.Usage()
		if reported.OverQuota != usage.Full() || isNotable(reported.DatastoreBytes, usage) {
			s.status.update(func(status *keeperlink.Status) { setUsage(status, store.Usage()) })
		}
		select {
		case <-ctx.Done():
			return
		case <-store.UsageChanged():
		case <-changed:
			cluster, changed = s.cfg.Desired.Get()
			store.SetQuota(quotaOf(cluster))
		}
	}
}

func setUsage(status *keeperlink.Status, usage datastore.Usage) {
	status.DatastoreBytes, status.OverQuota = usage.Bytes, usage.Full()
}

// isNotable reports whether a size has changed enough for an update, each of which costs a write to kcp.
func isNotable(reported int64, now datastore.Usage) bool {
	limit := now.Quota.Bytes
	warning := limit * 8 / 10
	crossedWarning := (reported >= warning) != (now.Bytes >= warning)
	return crossedWarning || max(now.Bytes-reported, reported-now.Bytes) >= max(1e6, limit/50)
}

// releaseMemoryAfterBursts returns the memory of large requests to the system once they have ended. The runtime would
// keep it for minutes, because a quiet keeper seldom collects garbage.
func releaseMemoryAfterBursts(ctx context.Context) {
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var (
		before  uint64
		wasBusy bool
	)
	wait.Until(func() {
		metrics.Read(allocated)
		busy := allocated[0].Value.Uint64()-before > burstBytes
		if wasBusy && !busy {
			runtime.GC() // It takes two collections to empty gRPC's pools of buffers.
			debug.FreeOSMemory()
		}
		before, wasBusy = allocated[0].Value.Uint64(), busy
	}, checkInterval, ctx.Done())
}

// checkStore returns an error once the datastore is damaged or missing, or when ctx ends. A datastore that only
// refuses writes is reported and left running, because it still serves reads.
func checkStore(ctx context.Context, store *datastore.Store, report func(keeperlink.Fault)) error {
	var reported keeperlink.Fault
	return wait.PollUntilContextCancel(ctx, checkInterval, false, func(context.Context) (bool, error) {
		if err := store.Check(); err != nil {
			return false, hosterror.Wrap("read the datastore", err)
		}
		err := store.TakeStorageError()
		if fault := startcheck.Explain(err); fault != reported {
			slog.Warn("the datastore's health has changed", "healthy", err == nil, "error", err)
			reported = fault
			report(fault)
		}
		return false, nil
	})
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
