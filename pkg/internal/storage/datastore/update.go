package datastore

import (
	"context"
	"fmt"
)

// Get returns a key's value, or nil if there is none.
func (s *Store) Get(ctx context.Context, key string) ([]byte, error) {
	_, kv, err := s.backend.Get(ctx, key, 0, false)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", key, s.cause(err))
	} else if kv == nil {
		return nil, nil
	}
	return kv.Value, nil
}

// Replace gives a key a new value, if it exists. Watchers see that like any other update.
func (s *Store) Replace(ctx context.Context, key string, value []byte) error {
	for updated := false; !updated; {
		_, kv, err := s.backend.Get(ctx, key, 0, false)
		if err == nil && kv == nil {
			return nil
		} else if err == nil {
			_, _, updated, err = s.backend.Update(ctx, key, value, kv.ModRevision, kv.Lease)
		}
		if err != nil {
			return fmt.Errorf("update %s: %w", key, s.cause(err))
		}
	}
	return nil
}
