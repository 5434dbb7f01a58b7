package fairness

import (
	"fmt"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func TestOneWorkspaceCannotHoldEveryWorker(t *testing.T) {
	var shared Limiter
	slow := func(n int) kcpwatch.Key { return kcpwatch.Key{LogicalCluster: "slow", Name: fmt.Sprint(n)} }
	for n := range WorkersPerWorkspace + 2 {
		require.Equal(t, n < WorkersPerWorkspace, shared.TryAcquire(slow(n)))
	}
	require.True(t, shared.TryAcquire(kcpwatch.Key{LogicalCluster: "other"}))

	var queued []kcpwatch.Key
	for n := range WorkersPerWorkspace {
		shared.Release(slow(n), func(key kcpwatch.Key) { queued = append(queued, key) })
	}
	require.Equal(t, []kcpwatch.Key{slow(WorkersPerWorkspace), slow(WorkersPerWorkspace + 1)}, queued)
	require.Len(t, shared.workspaces, 1)
}

func TestWorkspacesTakeTurnsInTheQueue(t *testing.T) {
	q := NewQueue(time.Second, time.Second)
	defer q.ShutDown()
	add := func(workspace logicalcluster.Name, count int) {
		for n := range count {
			q.Add(kcpwatch.Key{LogicalCluster: workspace, Name: fmt.Sprint(n)})
		}
	}
	add("a", 1000)
	add("b", 2)
	add("c", 1)
	add("b", 2)
	require.Equal(t, 1003, q.Len())

	var order []string
	for q.Len() > 0 {
		key, _ := q.Get()
		order = append(order, key.String())
		q.Done(key)
	}
	require.Len(t, order, 1003)
	require.Equal(t, []string{"a|0", "b|0", "c|0", "a|1", "b|1", "a|2", "a|3"}, order[:7])
}
