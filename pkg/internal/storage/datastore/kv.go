package datastore

import (
	"context"
	"fmt"

	"github.com/k3s-io/kine/pkg/server"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// Entry is a key and its value.
type Entry struct {
	Key   string
	Value []byte
	// TTL says when the entry expires, in the form in which it is stored, or is zero if it never does. A number of
	// seconds counts from when a Store next maintains the datastore.
	TTL int64
}

// Each calls each with the entries whose keys start with prefix, which ends in a slash. It reads them in pages, and
// each must not use the Store.
func (s *Store) Each(ctx context.Context, prefix string, each func(Entry)) error {
	all := listing{keyRange{prefix, prefix[:len(prefix)-1] + string('/'+1)}, s.feed.head.Load()}
	for p := (page{rest: all, more: true}); p.more; {
		var err error
		if p, err = s.lister.plan(ctx, p.rest, planRows, false); err == nil {
			err = s.lister.read(ctx, p, false, func(kv *mvccpb.KeyValue) {
				each(Entry{Key: string(kv.Key), Value: kv.Value, TTL: kv.Lease})
			})
		}
		if err != nil {
			return fmt.Errorf("list %s: %w", prefix, s.cause(err))
		}
	}
	return nil
}

// List returns all that Each would pass on. It is for prefixes under which a tenant cannot write.
func (s *Store) List(ctx context.Context, prefix string) (entries []Entry, err error) {
	err = s.Each(ctx, prefix, func(e Entry) { entries = append(entries, e) })
	return entries, err
}

// Get returns a key's value, or nil if the key does not exist.
func (s *Store) Get(ctx context.Context, key string) ([]byte, error) {
	_, kv, err := s.backend.Get(ctx, key, 0, false)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", key, s.cause(err))
	}
	if kv == nil {
		return nil, nil
	}
	return kv.Value, nil
}

// Update gives a key a new value, if the key exists. Watchers see an ordinary update.
func (s *Store) Update(ctx context.Context, key string, value []byte) error {
	return s.retryOnConflict(ctx, "update", key, func(kv *server.KeyValue) (bool, error) {
		_, _, updated, err := s.backend.Update(ctx, key, value, kv.ModRevision, kv.Lease)
		return updated, err
	})
}

// Delete deletes a key, if it exists. Watchers see an ordinary deletion.
func (s *Store) Delete(ctx context.Context, key string) error {
	return s.DeleteIf(ctx, key, func([]byte) bool { return true })
}

// DeleteIf is like Delete, but deletes the key only if its value matches.
func (s *Store) DeleteIf(ctx context.Context, key string, match func(value []byte) bool) error {
	return s.retryOnConflict(ctx, "delete", key, func(kv *server.KeyValue) (bool, error) {
		if !match(kv.Value) {
			return true, nil
		}
		_, _, deleted, err := s.backend.Delete(ctx, key, kv.ModRevision)
		return deleted, err
	})
}

// retryOnConflict reads a key and calls write with it, until write reports that it is done or the key does not exist.
func (s *Store) retryOnConflict(
	ctx context.Context, verb, key string, write func(*server.KeyValue) (bool, error),
) error {
	for {
		_, kv, err := s.backend.Get(ctx, key, 0, false)
		done := kv == nil
		if err == nil && !done {
			done, err = write(kv)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", verb, key, s.cause(err))
		}
		if done {
			return nil
		}
	}
}
