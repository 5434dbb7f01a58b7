package datastore

import (
	"context"
	"errors"
	"sync"
	"time"
)

// publishTimeout is how long a write that has been committed may take to reach the feed.
const publishTimeout = 200 * time.Millisecond

// ErrChanged means that somebody else has written to an open datastore, or has replaced its content.
var ErrChanged = errors.New("another writer has changed the datastore")

// PauseNotifications stops the watches' progress notifications until resume is called. It is for a client that is
// frozen. The Store then uses no processor time, and closes its connections to the database as they become idle.
func (s *Store) PauseNotifications() (resume func()) {
	resumed := make(chan struct{})
	s.resumed.Store(&resumed)
	return sync.OnceFunc(func() {
		s.resumed.Store(nil)
		close(resumed)
	})
}

// awaitNotifications returns when notifications are not paused, or ctx ends.
func (s *Store) awaitNotifications(ctx context.Context) {
	if resumed := s.resumed.Load(); resumed != nil {
		select {
		case <-*resumed:
		case <-ctx.Done():
		}
	}
}

// CheckUnchanged returns nil if the datastore can be read, and its last write is this Store's. No client may be
// writing.
func (s *Store) CheckUnchanged(ctx context.Context) error {
	if err := s.Check(); err != nil {
		return err
	}
	for {
		published := s.feed.next()
		newest, err := s.newestRevision(ctx)
		if err != nil || newest == s.feed.head.Load() {
			return err
		}
		select {
		case <-published:
		case <-time.After(publishTimeout):
			return ErrChanged
		}
	}
}
