package datastore

import (
	"context"
	"sync"
)

// hold blocks the apiserver's reads of one key.
type hold struct {
	key      string
	markRead func()
	released chan struct{}
}

// Hold blocks the apiserver's reads of a key until release is called. The reads then see the key's latest value. The
// channel is closed when the first of them blocks. The Store's own methods are not blocked. Only one key can be held at
// a time.
func (s *Store) Hold(key string) (read <-chan struct{}, release func()) {
	firstRead := make(chan struct{})
	h := &hold{key: key, markRead: sync.OnceFunc(func() { close(firstRead) }), released: make(chan struct{})}
	s.held.Store(h)
	return firstRead, sync.OnceFunc(func() {
		s.held.CompareAndSwap(h, nil)
		close(h.released)
	})
}

// wait returns when key may be read. A nil hold blocks nothing.
func (h *hold) wait(ctx context.Context, key string) error {
	if h == nil || h.key != key {
		return nil
	}
	h.markRead()
	select {
	case <-h.released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
