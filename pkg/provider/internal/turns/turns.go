// Package turns shares a controller's workers among workspaces.
package turns

import (
	"slices"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// workersPerWorkspace keeps a workspace whose writes hang, as behind a slow webhook, from holding
// every worker.
const workersPerWorkspace = 4

// Turns shares the workers among workspaces. The zero value is ready.
type Turns struct {
	mu         sync.Mutex
	workspaces map[logicalcluster.Name]*line
}

type line struct {
	working int
	waiting []kcpwatch.Key
}

// Take returns false for a key that has to wait. Give then queues that again.
func (t *Turns) Take(key kcpwatch.Key) bool {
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

// Give ends a turn, and queues a key that waits for one.
func (t *Turns) Give(key kcpwatch.Key, queue func(kcpwatch.Key)) {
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
