package fairness

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func TestOneWorkspaceCannotHoldEveryWorker(t *testing.T) {
	var shared Limiter
	slow := func(n int) kcpwatch.Key { return kcpwatch.Key{LogicalCluster: "slow", Name: fmt.Sprint(n)} }
	for n := range workersPerWorkspace + 2 {
		require.Equal(t, n < workersPerWorkspace, shared.TryAcquire(slow(n)))
	}
	require.True(t, shared.TryAcquire(kcpwatch.Key{LogicalCluster: "other"}))

	var queued []kcpwatch.Key
	for n := range workersPerWorkspace {
		shared.Release(slow(n), func(key kcpwatch.Key) { queued = append(queued, key) })
	}
	require.Equal(t, []kcpwatch.Key{slow(workersPerWorkspace), slow(workersPerWorkspace + 1)}, queued)
	require.Len(t, shared.workspaces, 1)
}
