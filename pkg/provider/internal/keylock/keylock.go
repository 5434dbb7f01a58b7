// Package keylock provides a mutex for each key, so that slow work on one object does not hold up the others.
package keylock

import (
	"context"
	"sync"
)

// Locks is a set of mutexes. Waiters are served in no particular order. The zero value is ready to use.
type Locks struct {
	// held maps each locked key to a channel that is closed when it is unlocked.
	held sync.Map
}

// Lock waits until key is free, and locks it.
func (l *Locks) Lock(key string) (unlock func()) {
	unlock, _ = l.LockContext(context.Background(), key) // only an ended context is an error
	return unlock
}

// LockContext is Lock, but gives up when ctx ends.
func (l *Locks) LockContext(ctx context.Context, key string) (unlock func(), err error) {
	unlocked := make(chan struct{})
	for {
		holder, taken := l.held.LoadOrStore(key, unlocked)
		if !taken {
			return func() {
				l.held.Delete(key)
				close(unlocked)
			}, nil
		}
		select {
		case <-holder.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
