// Package fairness shares a controller's workers among workspaces.
package fairness

import (
	"cmp"
	"slices"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// workersPerWorkspace keeps a workspace whose writes hang, as behind a slow webhook, from holding every worker.
const workersPerWorkspace = 4

// Limiter limits how many keys of one workspace are reconciled at once. The zero value is ready to use.
type Limiter struct {
	mu         sync.Mutex
	workspaces map[logicalcluster.Name]*usage
}

type usage struct {
	active  int
	waiting []kcpwatch.Key
}

// TryAcquire returns false for a key that has to wait. A later Release requeues that key.
func (l *Limiter) TryAcquire(key kcpwatch.Key) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.workspaces == nil {
		l.workspaces = map[logicalcluster.Name]*usage{}
	}
	u := cmp.Or(l.workspaces[key.LogicalCluster], &usage{})
	l.workspaces[key.LogicalCluster] = u
	if u.active < workersPerWorkspace {
		u.active++
		return true
	}
	if !slices.Contains(u.waiting, key) {
		u.waiting = append(u.waiting, key)
	}
	return false
}

// Release follows a successful TryAcquire, and requeues the workspace's key that has waited longest.
func (l *Limiter) Release(key kcpwatch.Key, requeue func(kcpwatch.Key)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	u := l.workspaces[key.LogicalCluster]
	u.active--
	if len(u.waiting) > 0 {
		requeue(u.waiting[0])
		u.waiting = u.waiting[1:]
		return
	}
	if u.active == 0 {
		delete(l.workspaces, key.LogicalCluster)
	}
}
