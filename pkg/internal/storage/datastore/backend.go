package datastore

import (
	"cmp"
	"context"

	"github.com/k3s-io/kine/pkg/server"
)

// servedBackend wraps kine's backend for the apiserver. It enforces the quota, blocks the reads of a key for
// Store.Hold, and corrects some revisions that kine reports.
type servedBackend struct {
	server.Backend
	store *Store
}

func (b servedBackend) Get(
	ctx context.Context, key string, revision int64, keysOnly bool,
) (int64, *server.KeyValue, error) {
	if err := b.store.held.Load().wait(ctx, key); err != nil {
		return 0, nil, err
	}
	return b.Backend.Get(ctx, key, revision, keysOnly)
}

func (b servedBackend) Create(ctx context.Context, key string, value []byte, lease int64) (int64, error) {
	if !b.store.quota.mayCreate(key) {
		return 0, errOverQuota
	}
	defer b.store.quota.recordWrite(len(key) + len(value))
	b.store.compacting.RLock()
	defer b.store.compacting.RUnlock()
	// For a key with a tombstone, kine returns the newest revision that it knows of, which may be another key's.
	var written int64
	revision, err := b.Backend.Create(context.WithValue(ctx, writtenKey{}, &written), key, value, lease)
	return cmp.Or(written, revision), err
}

func (b servedBackend) Update(
	ctx context.Context, key string, value []byte, revision, lease int64,
) (int64, *server.KeyValue, bool, error) {
	if !b.store.quota.mayGrow(key) {
		_, current, err := b.Backend.Get(ctx, key, 0, false)
		if err != nil {
			return 0, nil, false, err
		}
		if current != nil && len(value) > len(current.Value) {
			return 0, nil, false, errOverQuota
		}
	}
	defer b.store.quota.recordWrite(len(value))
	return b.Backend.Update(ctx, key, value, revision, lease)
}

func (b servedBackend) Delete(ctx context.Context, key string, revision int64) (int64, *server.KeyValue, bool, error) {
	defer b.store.quota.recordWrite(0)
	return b.Backend.Delete(ctx, key, revision)
}

// CurrentRevision returns the revision for a watch's progress notifications. After overlapping writes, kine's own value
// lags until the next write, and a list would wait in vain for the apiserver's watch cache to catch up.
func (b servedBackend) CurrentRevision(ctx context.Context) (int64, error) {
	known, err := b.Backend.CurrentRevision(ctx)
	if newest := b.store.lastRevision.Load(); newest > known {
		// This also hides an outage, because kine stops sending notifications on a stream after one error.
		return newest, nil
	}
	return known, err
}

// Compact drops the history up to revision. It also succeeds if the Store has already compacted further by itself.
func (b servedBackend) Compact(ctx context.Context, revision int64) (int64, error) {
	current, err := b.CurrentRevision(ctx)
	if err != nil {
		return current, err
	}
	if revision > current {
		return 0, server.ErrFutureRev
	}
	return current, b.store.compact(ctx, revision, stepDelay)
}
