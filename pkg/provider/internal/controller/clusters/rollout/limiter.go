package rollout

import (
	"slices"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// limiter bounds how many clusters follow their channels to a new version at once.
type limiter struct {
	size    int
	enqueue func(kcpwatch.Key)

	mu       sync.Mutex
	updating sets.Set[kcpwatch.Key]
	waiting  []kcpwatch.Key
}

// acquire reports whether a cluster may update now. With force, which is for a cluster that has begun its update, it
// always may. A cluster that may not is requeued when there is room.
func (l *limiter) acquire(key kcpwatch.Key, force bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if force || l.updating.Has(key) || l.updating.Len() < l.size {
		l.updating.Insert(key)
		return true
	}
	if !slices.Contains(l.waiting, key) {
		l.waiting = append(l.waiting, key)
	}
	return false
}

// release removes a cluster from those that update or wait, and requeues as many waiting clusters as there is room for.
func (l *limiter) release(key kcpwatch.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.updating.Has(key) {
		l.updating.Delete(key)
		l.moveToBack(key.LogicalCluster)
	}
	l.waiting = slices.DeleteFunc(
		l.waiting,
		func(other kcpwatch.Key) bool { return other == key || l.updating.Has(other) },
	)
	free := max(0, l.size-l.updating.Len())
	for _, next := range l.waiting[:min(len(l.waiting), free)] {
		l.enqueue(next)
	}
}

// moveToBack puts a workspace's waiting clusters behind all others, so that the workspaces take turns.
func (l *limiter) moveToBack(workspace logicalcluster.Name) {
	var others, own []kcpwatch.Key
	for _, key := range l.waiting {
		if key.LogicalCluster == workspace {
			own = append(own, key)
		} else {
			others = append(others, key)
		}
	}
	l.waiting = slices.Concat(others, own)
}
