// Package fairness shares a controller's workers among workspaces.
package fairness

import (
	"slices"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// workersPerWorkspace keeps a workspace whose writes hang, as behind a slow webhook, from holding
// every worker.
const workersPerWorkspace = 4

// Limiter shares the workers among workspaces. The zero value is ready.
type Limiter struct {
	mu         sync.Mutex
	workspaces map[logicalcluster.Name]*line
}

type line struct {
	working int
	waiting []kcpwatch.Key
}

// TryAcquire returns false for a key that has to wait. Give then queues that again.
func (t *Limiter) TryAcquire(key kcpwatch.Key) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.workspaces == nil {
		t.workspaces = map[logicalcluster.Name]*line{}
	}
	l := t.workspaces[key.LogicalCluster]
	if l == nil {
		l = &line{}
		t.workspaces[key.LogicalCluster] = l
	}
	if l.working < workersPerWorkspace {
		l.working++
		return true
	}
	if !slices.Contains(l.waiting, key) {
		l.waiting = append(l.waiting, key)
	}
	return false
}

// Release ends a turn, and queues a key that waits for one.
func (t *Limiter) Release(key kcpwatch.Key, queue func(kcpwatch.Key)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.workspaces[key.LogicalCluster]
	l.working--
	if len(l.waiting) > 0 {
		queue(l.waiting[0])
		l.waiting = l.waiting[1:]
	} else if l.working == 0 {
		delete(t.workspaces, key.LogicalCluster)
	}
}
