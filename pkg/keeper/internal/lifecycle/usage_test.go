package lifecycle

import (
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

func TestADatastoreThatIsFarOverItsLimitGetsTheMemoryThatItNeeds(t *testing.T) {
	cluster := &state.Cluster{Capacity: state.Capacity{MemoryMB: 2048}}
	quota := datastore.Quota{Bytes: int64(k3s.DatastoreMBFor(2048)) * 1e6}
	require.Equal(t, 2048, memoryMBFor(cluster, datastore.Usage{Bytes: quota.Bytes + 4e6, Quota: quota}))
	require.Equal(t, k3s.MemoryMBFor(700), memoryMBFor(cluster, datastore.Usage{Bytes: 700e6, Quota: quota}))
}
