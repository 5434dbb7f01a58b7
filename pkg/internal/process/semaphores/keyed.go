// Package semaphores keeps the work for one key, such as a workspace or an address, from holding up that for others.
// Keyed and Locks give each key a limit of its own. Fair shares one limit between workspaces.
package semaphores

import (
	"container/list"
	"context"
	"sync"
)

// Keyed is a semaphore for each key. It forgets the keys that are not in use. The zero value is ready to use.
//
// Each call gives the limit, where zero means none. Each release function is idempotent.
type Keyed[K comparable] struct {
	mu      sync.Mutex
	entries map[K]*keyedEntry
}

type keyedEntry struct {
	held int
	// waiters holds a keyedWaiter for each blocked Acquire, in order of arrival.
	waiters list.List
}

type keyedWaiter struct {
	limit   int
	granted chan struct{}
}

func (e *keyedEntry) fits(units, limit int) bool { return limit == 0 || e.held+units <= limit }

// TryAcquire takes one unit. It returns nil if none is free.
func (s *Keyed[K]) TryAcquire(key K, limit int) (release func()) { return s.TryAcquireN(key, 1, limit) }

// TryAcquireN takes some units. It returns nil if they are not free.
func (s *Keyed[K]) TryAcquireN(key K, units, limit int) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entry(key)
	defer s.dispatch(key, e)
	if !e.fits(units, limit) {
		return nil
	}
	e.held += units
	return s.releaser(key, e, units)
}

// Acquire waits for one unit, or until ctx ends. Callers are served in order of arrival.
func (s *Keyed[K]) Acquire(ctx context.Context, key K, limit int) (release func(), err error) {
	granted := make(chan struct{})
	s.mu.Lock()
	e := s.entry(key)
	waiter := e.waiters.PushBack(keyedWaiter{limit, granted})
	s.dispatch(key, e)
	s.mu.Unlock()

	select {
	case <-granted:
	case <-ctx.Done():
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-granted:
		return s.releaser(key, e, 1), nil
	default:
		e.waiters.Remove(waiter)
		s.dispatch(key, e)
		return nil, ctx.Err()
	}
}

func (s *Keyed[K]) releaser(key K, e *keyedEntry, units int) func() {
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		e.held -= units
		s.dispatch(key, e)
	})
}

// entry returns a key's entry, which it creates if needed. The caller holds mu.
func (s *Keyed[K]) entry(key K) *keyedEntry {
	if s.entries == nil {
		s.entries = map[K]*keyedEntry{}
	}
	if s.entries[key] == nil {
		s.entries[key] = &keyedEntry{}
	}
	return s.entries[key]
}

// dispatch gives the free units to the waiters, and drops an entry that is not in use. The caller holds mu.
func (s *Keyed[K]) dispatch(key K, e *keyedEntry) {
	for e.waiters.Len() > 0 && e.fits(1, e.waiters.Front().Value.(keyedWaiter).limit) {
		e.held++
		close(e.waiters.Remove(e.waiters.Front()).(keyedWaiter).granted)
	}
	if e.held == 0 {
		delete(s.entries, key)
	}
}

// Locks is a mutex for each key. The zero value is ready to use.
type Locks struct{ keyed Keyed[string] }

// Lock waits until key is free, and locks it.
func (l *Locks) Lock(key string) (unlock func()) {
	unlock, _ = l.LockContext(context.Background(), key) // only an ended context is an error
	return unlock
}

// LockContext is like Lock, but gives up when ctx ends.
func (l *Locks) LockContext(ctx context.Context, key string) (unlock func(), err error) {
	return l.keyed.Acquire(ctx, key, 1)
}
