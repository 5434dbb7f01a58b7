package datastore

import (
	"context"
	"sync"
)

// hold keeps the apiserver's reads of one key waiting.
type hold struct {
	key      string
	noteRead func()
	released chan struct{}
}

// Hold makes the apiserver's reads of a key wait until release is called, and then see what the key has become.
// read is closed once one waits. The Store's own methods do not wait. It holds one key at a time.
func (s *Store) Hold(key string) (read <-chan struct{}, release func()) {
	first := make(chan struct{})
	h := &hold{key: key, noteRead: sync.OnceFunc(func() { close(first) }), released: make(chan struct{})}
	s.held.Store(h)
	return first, sync.OnceFunc(func() {
		s.held.CompareAndSwap(h, nil)
		close(h.released)
	})
}

// wait returns when key may be read. A nil hold holds nothing.
func (h *hold) wait(ctx context.Context, key string) error {
	if h == nil || h.key != key {
		return nil
	}
	h.noteRead()
	select {
	case <-h.released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
