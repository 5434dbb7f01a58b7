package hoststatus

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
)

func TestPower(t *testing.T) {
	for want, clusters := range map[string][]Cluster{
		"Awake":  {{State: keeperlink.Ready, PID: 1}, {State: NotAnswering, PID: 1}},
		"Asleep": {{State: keeperlink.Asleep}, {State: keeperlink.HostFull, PID: 1}},
		"Off":    {{State: keeperlink.Off, PID: 1}, {State: Stopped}},
	} {
		for _, c := range clusters {
			assert.Equal(t, want, c.Power(), c.State)
		}
	}
}

func TestMemoryIsSummedOverDescendantsEvenInACycle(t *testing.T) {
	tree := processTree{
		children:     map[int][]int{1: {2, 3}, 3: {4}, 8: {9}, 9: {8}},
		privateBytes: map[int]int64{1: 1, 2: 10, 3: 100, 4: 1000, 5: 10000},
	}
	assert.EqualValues(t, 1111, tree.takeMemory(1))
	assert.Zero(t, tree.takeMemory(8))
}
