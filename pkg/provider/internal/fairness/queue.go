package fairness

import (
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/queue"
)

// NewQueue returns a work queue in which the workspaces take turns, so a key waits for at most one key of each other
// workspace. The arguments are those of queue.New.
func NewQueue(minBackoff, maxBackoff time.Duration) queue.Queue[kcpwatch.Key] {
	return queue.NewOrdered(minBackoff, maxBackoff, &roundRobin{names: map[logicalcluster.Name][]string{}})
}

// roundRobin implements workqueue.Queue. The work queue locks it, and pushes no key that is in it already.
type roundRobin struct {
	// turns has each workspace that has a key, the next one first.
	turns  []logicalcluster.Name
	names  map[logicalcluster.Name][]string
	length int
}

func (*roundRobin) Touch(kcpwatch.Key) {}
func (r *roundRobin) Len() int         { return r.length }

func (r *roundRobin) Push(key kcpwatch.Key) {
	workspace := key.LogicalCluster
	if len(r.names[workspace]) == 0 {
		r.turns = append(r.turns, workspace)
	}
	r.names[workspace] = append(r.names[workspace], key.Name)
	r.length++
}

func (r *roundRobin) Pop() kcpwatch.Key {
	workspace := r.turns[0]
	names := r.names[workspace]
	r.turns = r.turns[1:]
	r.length--
	if len(names) == 1 {
		delete(r.names, workspace)
	} else {
		r.names[workspace], r.turns = names[1:], append(r.turns, workspace)
	}
	return kcpwatch.Key{LogicalCluster: workspace, Name: names[0]}
}
