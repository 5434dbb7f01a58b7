package cluster

import (
	"slices"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// workersPerWorkspace keeps a workspace whose writes hang, as behind a slow webhook, from holding
// every worker.
const workersPerWorkspace = 4

// turns shares the workers among workspaces. The zero value is ready.
type turns struct {
	mu         sync.Mutex
	workspaces map[logicalcluster.Name]*line
}

type line struct {
	working int
	waiting []kcpwatch.Key
}

// take returns false for a key that has to wait. give then queues that again.
func (t *turns) take(key kcpwatch.Key) bool {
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

func (t *turns) give(key kcpwatch.Key, queue func(kcpwatch.Key)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.workspaces[key.LogicalCluster]
	if l.working--; len(l.waiting) > 0 {
		queue(l.waiting[0])
		l.waiting = l.waiting[1:]
	} else if l.working == 0 {
		delete(t.workspaces, key.LogicalCluster)
	}
}
