package restore

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// minRetryDelay lets a cluster serve between two tries of a restore, each of which may stop it.
const minRetryDelay = 15 * time.Second

// fetcher downloads and verifies snapshots in the background, so that a slow store holds up no worker.
type fetcher struct {
	snapshots *snapshots.Controller
	enqueue   func(kcpwatch.Key)

	mu      sync.Mutex
	fetches map[kcpwatch.Key]*fetch
	running sync.WaitGroup
}

// fetch is one snapshot for one request. It is tried until it has been loaded.
type fetch struct {
	request string
	cancel  context.CancelFunc
	// verified is the result that waits for the next poll, and err is why the last try failed.
	verified *snapshotdata.Verified
	err      error
	// loadFailed starts the next try.
	loadFailed chan error
}

// poll returns a verified snapshot, which the caller passes to finish. Until there is one, it starts or continues a
// fetch, and returns a waiting error.
func (f *fetcher) poll(s *scope.Scope, record *state.Snapshot, request string) (*snapshotdata.Verified, error) {
	request += "/" + string(s.Cluster.UID) + "/" + string(record.ID)
	f.mu.Lock()
	defer f.mu.Unlock()
	switch current := f.fetches[s.Key]; {
	case current == nil || current.request != request:
		f.cancelLocked(s.Key)
		ctx, cancel := context.WithCancel(context.Background())
		key, next := s.Key, &fetch{request: request, cancel: cancel, loadFailed: make(chan error, 1)}
		f.fetches[key] = next
		log := slog.With(s.Host.KCP.LogAttr(key), "id", record.ID)
		f.running.Go(func() { f.run(ctx, log, key, next, record) })
	case current.verified != nil:
		verified := current.verified
		current.verified = nil
		return verified, nil
	case current.err != nil:
		return nil, explain(current.err)
	}
	source := "the Snapshot " + record.Owner.Name
	if record.IsDeletedCluster() {
		source = "the data of the deleted cluster " + record.ClusterName
	}
	return nil, reconcile.Waiting(v1alpha1.ReasonRestoring, "checking and loading %s", source)
}

// explain turns a failure into a WaitingError, because the fetcher itself logs the failure and retries.
func explain(err error) error { return &reconcile.WaitingError{State: snapshotdata.Explain(err)} }

// finish closes the snapshot that poll returned. If loadErr is not nil, it starts another fetch, and returns the error
// that poll returns until that fetch has ended.
func (f *fetcher) finish(key kcpwatch.Key, verified *snapshotdata.Verified, loadErr error) error {
	verified.Close()
	f.mu.Lock()
	defer f.mu.Unlock()
	if loadErr == nil {
		f.cancelLocked(key)
		return nil
	}
	if current := f.fetches[key]; current != nil {
		current.err = loadErr
		current.loadFailed <- loadErr
	}
	return explain(loadErr)
}

func (f *fetcher) run(ctx context.Context, log *slog.Logger, key kcpwatch.Key, current *fetch, record *state.Snapshot) {
	for delays := (backoff.Backoff{Max: time.Minute}); ctx.Err() == nil; {
		verified, err := f.snapshots.Data.Fetch(ctx, record)
		f.mu.Lock()
		switch {
		case ctx.Err() == nil:
			current.verified, current.err = verified, err
			f.enqueue(key)
		case verified != nil:
			verified.Close()
		}
		f.mu.Unlock()

		if err == nil {
			select {
			case <-ctx.Done():
			case err = <-current.loadFailed:
			}
		}
		if ctx.Err() != nil {
			return
		}
		log.Error("use a snapshot", "error", err)
		backoff.Sleep(ctx, max(delays.After(0), minRetryDelay))
	}
}

// Cancel stops fetching a snapshot for a cluster.
func (f *fetcher) Cancel(key kcpwatch.Key) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cancelLocked(key)
}

func (f *fetcher) cancelLocked(key kcpwatch.Key) {
	if current := f.fetches[key]; current != nil {
		current.cancel()
		if current.verified != nil {
			current.verified.Close()
		}
		delete(f.fetches, key)
	}
}

// Close stops every fetch.
func (f *fetcher) Close() {
	defer f.running.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	for key := range f.fetches {
		f.cancelLocked(key)
	}
}
