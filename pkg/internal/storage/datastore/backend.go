package datastore

import (
	"cmp"
	"context"

	"github.com/k3s-io/kine/pkg/server"
)

// guarded is the backend that the apiserver sees.
type guarded struct {
	server.Backend
	store *Store
}

func (g guarded) Get(ctx context.Context, key string, revision int64, keysOnly bool) (int64, *server.KeyValue, error) {
	if err := g.store.held.Load().wait(ctx, key); err != nil {
		return 0, nil, err
	}
	return g.Backend.Get(ctx, key, revision, keysOnly)
}

func (g guarded) Create(ctx context.Context, key string, value []byte, lease int64) (int64, error) {
	if err := g.store.size.admit(key); err != nil {
		return 0, err
	}
	defer g.store.size.note(len(key) + len(value))
	g.store.compacting.RLock()
	defer g.store.compacting.RUnlock()
	// Over a tombstone, kine returns the newest revision that it knows of, which may be another key's.
	var written int64
	revision, err := g.Backend.Create(context.WithValue(ctx, writtenKey{}, &written), key, value, lease)
	return cmp.Or(written, revision), err
}

func (g guarded) Update(ctx context.Context, key string, value []byte, revision, lease int64) (int64, *server.KeyValue, bool, error) {
	if !g.store.size.mayGrow(key) {
		if _, now, err := g.Backend.Get(ctx, key, 0, false); err != nil {
			return 0, nil, false, err
		} else if now != nil && len(value) > len(now.Value) {
			return 0, nil, false, errOverSize
		}
	}
	defer g.store.size.note(len(value))
	return g.Backend.Update(ctx, key, value, revision, lease)
}

func (g guarded) Delete(ctx context.Context, key string, revision int64) (int64, *server.KeyValue, bool, error) {
	defer g.store.size.note(0)
	return g.Backend.Delete(ctx, key, revision)
}

// CurrentRevision is what progress reports name. After writes that overlap, kine's own stays behind until the next one,
// and a list waits in vain for the apiserver's cache to catch up.
func (g guarded) CurrentRevision(ctx context.Context) (int64, error) {
	known, err := g.Backend.CurrentRevision(ctx)
	if newest := g.store.newest.Load(); newest > known {
		return newest, nil // also in an outage: after one error, kine would send a stream no more reports
	}
	return known, err
}

// Compact also succeeds if Tidy has been there first.
func (g guarded) Compact(ctx context.Context, revision int64) (int64, error) {
	current, err := g.CurrentRevision(ctx)
	if err == nil && revision > current {
		return 0, server.ErrFutureRev
	} else if err == nil {
		err = g.store.compact(ctx, revision, breather)
	}
	return current, err
}
