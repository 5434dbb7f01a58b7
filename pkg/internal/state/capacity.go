package state

import (
	"time"

	"slipway.dev/slipway/pkg/internal/process/cgroup"
)

// Capacity limits what the host's clusters share. Zero means no limit.
type Capacity struct {
	// Awake, Boots and Rolls are how many clusters may be awake, booting and rolling at once.
	Awake int `json:"awake,omitempty"`
	Boots int `json:"boots,omitempty"`
	Rolls int `json:"rolls,omitempty"`
	// MemoryMB limits the memory of this cluster's keeper and sandboxes together. A running keeper applies a higher
	// value at once, and a lower one at the cluster's next wake.
	MemoryMB int `json:"memoryMB,omitempty"`
	// Cgroups is where the keepers create their cgroups, and has the limits of all clusters together.
	Cgroups cgroup.Tree `json:"cgroups,omitzero"`
	// Cgroup is the memory cgroup in which Cgroups lies, or empty. Only keepers of the first release read it.
	Cgroup string `json:"cgroup,omitempty"`
	// GCPercent is the GOGC of an idle k3s. Zero means DefaultGCPercent.
	GCPercent int `json:"gcPercent,omitempty"`
	// LightSleep is how long a sleeping cluster stays frozen, before its processes end. With zero, they end at once.
	LightSleep time.Duration `json:"lightSleep,omitempty"`
}

// DefaultGCPercent favours memory, because an idle k3s is mostly heap.
const DefaultGCPercent = 25

// CapacityFile returns the path of the Capacity that the provider found when it last started.
func (d Dir) CapacityFile() string { return d.Path("run", "capacity.json") }
