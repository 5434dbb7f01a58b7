package rollout

import (
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func TestWorkspacesTakeTurnsToFollowAChannel(t *testing.T) {
	var next kcpwatch.Key
	l := &limiter{size: 1, updating: sets.New[kcpwatch.Key](), enqueue: func(key kcpwatch.Key) { next = key }}
	for _, name := range []string{"a1", "a2", "a3", "b1", "b2"} {
		if key := (kcpwatch.Key{LogicalCluster: logicalcluster.Name(name[:1]), Name: name}); l.acquire(key, false) {
			next = key
		}
	}
	var order []string
	for range 5 {
		require.True(t, l.acquire(next, false))
		order = append(order, next.Name)
		l.release(next)
	}
	require.Equal(t, []string{"a1", "b1", "a2", "b2", "a3"}, order)
}
