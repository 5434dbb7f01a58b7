package turns

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func TestOneWorkspaceCannotHoldEveryWorker(t *testing.T) {
	var shared Turns
	slow := func(n int) kcpwatch.Key { return kcpwatch.Key{LogicalCluster: "slow", Name: fmt.Sprint(n)} }
	for n := range workersPerWorkspace + 2 {
		require.Equal(t, n < workersPerWorkspace, shared.Take(slow(n)))
	}
	require.True(t, shared.Take(kcpwatch.Key{LogicalCluster: "other"}))

	var queued []kcpwatch.Key
	for n := range workersPerWorkspace {
		shared.Give(slow(n), func(key kcpwatch.Key) { queued = append(queued, key) })
	}
	require.Equal(t, []kcpwatch.Key{slow(workersPerWorkspace), slow(workersPerWorkspace + 1)}, queued)
	require.Len(t, shared.workspaces, 1)
}
