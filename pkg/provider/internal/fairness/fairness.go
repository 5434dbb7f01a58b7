// Package fairness shares a controller's workers among workspaces. NewQueue decides the order of the keys, and a
// Limiter how many workers each workspace has.
package fairness

import (
	"cmp"
	"container/list"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// WorkersPerWorkspace keeps a workspace whose writes hang, as behind a slow webhook, from holding every worker.
const WorkersPerWorkspace = 4

// Limiter limits how many keys of one workspace are reconciled at once. The zero value is ready to use.
type Limiter struct {
	// Limit replaces WorkersPerWorkspace, unless it is zero.
	Limit int

	mu         sync.Mutex
	workspaces map[logicalcluster.Name]*usage
}

type usage struct {
	active int
	// waiting holds keys in order of arrival, and places indexes it.
	waiting list.List
	places  map[kcpwatch.Key]*list.Element
}

func (u *usage) stopWaiting(key kcpwatch.Key) {
	if place := u.places[key]; place != nil {
		u.waiting.Remove(place)
		delete(u.places, key)
	}
}

// TryAcquire returns false for a key that has to wait. A later Release requeues that key.
func (l *Limiter) TryAcquire(key kcpwatch.Key) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.workspaces == nil {
		l.workspaces = map[logicalcluster.Name]*usage{}
	}
	u := l.workspaces[key.LogicalCluster]
	if u == nil {
		u = &usage{places: map[kcpwatch.Key]*list.Element{}}
		l.workspaces[key.LogicalCluster] = u
	}
	if u.active < cmp.Or(l.Limit, WorkersPerWorkspace) {
		u.active++
		u.stopWaiting(key)
		return true
	}
	if u.places[key] == nil {
		u.places[key] = u.waiting.PushBack(key)
	}
	return false
}

// Release follows a successful TryAcquire, and requeues the workspace's key that has waited longest. That key has to
// call TryAcquire again, or those behind it may wait for ever.
func (l *Limiter) Release(key kcpwatch.Key, requeue func(kcpwatch.Key)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	u := l.workspaces[key.LogicalCluster]
	u.active--
	if first := u.waiting.Front(); first != nil {
		next := first.Value.(kcpwatch.Key)
		u.stopWaiting(next)
		requeue(next)
	}
	if u.active == 0 && u.waiting.Len() == 0 {
		delete(l.workspaces, key.LogicalCluster)
	}
}
