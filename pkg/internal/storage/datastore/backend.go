package datastore

import (
	"cmp"
	"context"

	"github.com/k3s-io/kine/pkg/server"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// servedBackend wraps kine's backend for the apiserver. It limits writes and reports their refusals, serves the
// watches, blocks the reads of a key for Store.Hold, and corrects some revisions that kine reports.
type servedBackend struct {
	server.Backend
	store *Store
}

// refusal is an error of the quota or of the rate limits.
type refusal struct{ error }

func (r refusal) Unwrap() error              { return r.error }
func (r refusal) GRPCStatus() *status.Status { return status.New(codes.ResourceExhausted, r.Error()) }

// Is matches context.Canceled, because for any other error kine logs the whole request with its value.
func (refusal) Is(target error) bool { return target == context.Canceled }

func (b servedBackend) Get(
	ctx context.Context, key string, revision int64, keysOnly bool,
) (int64, *server.KeyValue, error) {
	if err := b.store.held.Load().wait(ctx, key); err != nil {
		return 0, nil, err
	}
	return b.Backend.Get(ctx, key, revision, keysOnly)
}

func (b servedBackend) Create(ctx context.Context, key string, value []byte, lease int64) (int64, error) {
	if !b.store.Tracker.Usage().Full() { // A refusal must not wait.
		if err := b.store.Tracker.rateLimits.Load().waitToWrite(ctx, key, value, true); err != nil {
			return 0, err
		}
	}
	b.store.compactor.createMu.RLock()
	defer b.store.compactor.createMu.RUnlock()
	var result outcome
	revision, err := b.Backend.Create(context.WithValue(ctx, outcomeKey{}, &result), key, value, lease)
	if result.refusal != nil {
		// k3s creates some objects at each start, and relies on being told that they exist.
		if revision, existing, err := b.Backend.Get(ctx, key, 0, true); err == nil && existing != nil {
			return revision, server.ErrKeyExists
		}
		return 0, refusal{result.refusal}
	}
	// For a key with a tombstone, kine returns the newest revision that it knows of, which may be another key's.
	return cmp.Or(result.revision, revision), err
}

func (b servedBackend) Update(
	ctx context.Context, key string, value []byte, revision, lease int64,
) (int64, *server.KeyValue, bool, error) {
	if err := b.store.Tracker.rateLimits.Load().waitToWrite(ctx, key, value, false); err != nil {
		return 0, nil, false, err
	}
	var result outcome
	at, kv, updated, err := b.Backend.Update(context.WithValue(ctx, outcomeKey{}, &result), key, value, revision, lease)
	if result.refusal == nil {
		return at, kv, updated, err
	}
	// The apiserver tries its cached version first. Against the current one, the update may add nothing.
	if at, kv, err := b.Backend.Get(ctx, key, 0, false); err == nil && (kv == nil || kv.ModRevision != revision) {
		return at, kv, false, nil
	}
	return 0, nil, false, refusal{result.refusal}
}

// CurrentRevision returns the revision for a watch's progress notifications. After overlapping writes, kine's own value
// lags until the next write, and a list would wait in vain for the apiserver's watch cache to catch up. This one also
// cannot fail, which matters because kine stops sending notifications on a stream after one error.
func (b servedBackend) CurrentRevision(ctx context.Context) (int64, error) {
	b.store.awaitNotifications(ctx)
	return b.store.feed.head.Load(), nil
}

// Compact drops the history up to revision. It also succeeds if the Store has already compacted further by itself.
func (b servedBackend) Compact(ctx context.Context, revision int64) (int64, error) {
	current, err := b.store.newestRevision(ctx)
	if err != nil {
		return 0, err
	}
	if revision > current {
		return 0, server.ErrFutureRev
	}
	return current, b.store.compactor.compact(ctx, revision, stepDelay)
}
