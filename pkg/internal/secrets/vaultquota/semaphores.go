package vaultquota

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"slipway.dev/slipway/pkg/internal/secrets/vault"
)

// semaphores has a first-in, first-out semaphore for each workspace that is using one. All calls must give the same
// size. The zero value is ready to use.
type semaphores struct {
	mu          sync.Mutex
	byWorkspace map[vault.Workspace]*countedSemaphore
}

type countedSemaphore struct {
	*semaphore.Weighted
	// callers counts those that hold the semaphore, and those that wait for it.
	callers int
}

// acquire waits for one unit of a workspace's semaphore.
func (s *semaphores) acquire(ctx context.Context, workspace vault.Workspace, size int64) (release func(), err error) {
	own, put := s.get(workspace, size)
	if err := own.Acquire(ctx, 1); err != nil {
		put()
		return nil, err
	}
	return func() { own.Release(1); put() }, nil
}

// tryAcquire takes some units of a workspace's semaphore. It returns nil if they are not free.
func (s *semaphores) tryAcquire(workspace vault.Workspace, units, size int64) (release func()) {
	own, put := s.get(workspace, size)
	if !own.TryAcquire(units) {
		put()
		return nil
	}
	return func() { own.Release(units); put() }
}

// get returns a workspace's semaphore. It is forgotten once every caller has called put.
func (s *semaphores) get(workspace vault.Workspace, size int64) (_ *semaphore.Weighted, put func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byWorkspace == nil {
		s.byWorkspace = map[vault.Workspace]*countedSemaphore{}
	}
	own := s.byWorkspace[workspace]
	if own == nil {
		own = &countedSemaphore{Weighted: semaphore.NewWeighted(size)}
		s.byWorkspace[workspace] = own
	}
	own.callers++
	return own.Weighted, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if own.callers--; own.callers == 0 {
			delete(s.byWorkspace, workspace)
		}
	}
}
