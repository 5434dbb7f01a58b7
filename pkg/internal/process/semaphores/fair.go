package semaphores

import (
	"container/list"
	"context"
	"sync"
)

// Fair limits how many callers do something at once. One workspace can have all of its permits, and still delays no
// other:
//
//   - A workspace that has no permit gets one at once, even past the size, while fewer workspaces than the size have
//     any. So the permits can number up to twice the size, less one.
//   - A free permit goes to the waiting workspace that has the fewest. Equal ones take turns.
type Fair struct {
	size int

	mu    sync.Mutex
	total int
	// held counts the permits of each workspace that has any.
	held map[string]int
	// turns has a *queue for each workspace that waits, the one that was last served at the back. queues indexes it.
	turns  list.List
	queues map[string]*list.Element
}

// queue holds a channel for each waiting caller of one workspace, in order of arrival. Closing one grants its permit.
type queue struct {
	workspace string
	callers   list.List
}

// NewFair returns a Fair with size permits.
func NewFair(size int) *Fair {
	return &Fair{size: size, held: map[string]int{}, queues: map[string]*list.Element{}}
}

// Acquire waits for a permit, or until ctx ends. release must be called once.
func (s *Fair) Acquire(ctx context.Context, workspace string) (release func(), err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	granted := make(chan struct{})
	s.mu.Lock()
	if s.queues[workspace] == nil {
		s.queues[workspace] = s.turns.PushBack(&queue{workspace: workspace})
	}
	caller := s.queues[workspace].Value.(*queue).callers.PushBack(granted)
	s.dispatch()
	s.mu.Unlock()

	select {
	case <-granted:
	case <-ctx.Done():
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-granted:
		return func() { s.release(workspace) }, nil
	default:
		s.dequeue(workspace, caller)
		return nil, ctx.Err()
	}
}

func (s *Fair) release(workspace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total--
	if s.held[workspace]--; s.held[workspace] == 0 {
		delete(s.held, workspace)
	}
	if turn := s.queues[workspace]; turn != nil {
		s.turns.MoveToBack(turn)
	}
	s.dispatch()
}

// The methods below are called under the lock.

// dispatch grants as many permits as the rules allow.
func (s *Fair) dispatch() {
	for q := s.next(); q != nil; q = s.next() {
		isFirst := s.held[q.workspace] == 0 && len(s.held) < s.size
		if s.total >= s.size && !isFirst {
			return
		}
		s.total++
		s.held[q.workspace]++
		s.turns.MoveToBack(s.queues[q.workspace])
		close(q.callers.Front().Value.(chan struct{}))
		s.dequeue(q.workspace, q.callers.Front())
	}
}

// next returns the queue whose turn it is, or nil if nobody waits. It looks at no more workspaces than have a permit,
// and one more.
func (s *Fair) next() (best *queue) {
	for turn := s.turns.Front(); turn != nil; turn = turn.Next() {
		q := turn.Value.(*queue)
		if s.held[q.workspace] == 0 {
			return q
		}
		if best == nil || s.held[q.workspace] < s.held[best.workspace] {
			best = q
		}
	}
	return best
}

func (s *Fair) dequeue(workspace string, caller *list.Element) {
	turn := s.queues[workspace]
	callers := &turn.Value.(*queue).callers
	if callers.Remove(caller); callers.Len() == 0 {
		s.turns.Remove(turn)
		delete(s.queues, workspace)
	}
}

type workspaceKey struct{}

// WithWorkspace records in ctx the workspace that the work is for.
func WithWorkspace(ctx context.Context, workspace string) context.Context {
	return context.WithValue(ctx, workspaceKey{}, workspace)
}

// WorkspaceFrom returns the workspace that WithWorkspace has named, or "" for the host's own work.
func WorkspaceFrom(ctx context.Context) string {
	workspace, _ := ctx.Value(workspaceKey{}).(string)
	return workspace
}
