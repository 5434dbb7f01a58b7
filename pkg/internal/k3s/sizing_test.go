package k3s

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheDatastoreFollowsTheMemory(t *testing.T) {
	for memoryMB, want := range map[int]int{1: 2, 448: 2, 1024: 57, 2048: 160, 8192: 774} {
		require.Equal(t, want, DatastoreMBFor(memoryMB), "with %d MB", memoryMB)
		require.Equal(t, want, DatastoreMBFor(MemoryMBFor(want)))
		require.Less(t, DatastoreMBFor(MemoryMBFor(want+1)-1), want+1)
	}
}
