package state

// Capacity limits what the host's clusters share. Zero means no limit.
type Capacity struct {
	// Awake, Boots and Rolls are how many clusters may be awake, booting and rolling at once.
	Awake int `json:"awake,omitempty"`
	Boots int `json:"boots,omitempty"`
	Rolls int `json:"rolls,omitempty"`
	// MemoryMB limits this cluster's memory, in a cgroup under Cgroup. It has no effect if Cgroup is empty.
	MemoryMB int    `json:"memoryMB,omitempty"`
	Cgroup   string `json:"cgroup,omitempty"`
	// GCPercent is k3s's GOGC. Zero means DefaultGCPercent.
	GCPercent int `json:"gcPercent,omitempty"`
}

// DefaultGCPercent favours memory, because most clusters are idle, and an idle k3s is mostly heap.
const DefaultGCPercent = 25
