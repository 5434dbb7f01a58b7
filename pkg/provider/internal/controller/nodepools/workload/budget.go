package workload

// The provider's memory for one cluster is the sum of these budgets, which is 116 MiB, plus one response and what that
// is decoded into. Each is separate, so that no kind of object can crowd out another. Each comment says what happens
// past the budget.
const (
	// machineNodesBytes is for the Nodes of machines: past it, List fails.
	machineNodesBytes = 16 << 20
	// otherNodesBytes is for the Nodes that were joined by hand: no pod is expected to move to the rest.
	otherNodesBytes = 8 << 20
	// staleNodesBytes is for the pools' Nodes that have no machine: the rest are deleted later.
	staleNodesBytes = 2 << 20
	// scheduledPodsBytes is for the pods that have a node: those of the fullest nodes are dropped.
	scheduledPodsBytes = 64 << 20
	// pendingPodsBytes is for the tenant's pods that have none, and pendingAddonsBytes for the add-ons': the older ones
	// wait.
	pendingPodsBytes, pendingAddonsBytes = 8 << 20, 1 << 20
	// scheduledVolumesBytes and pendingVolumesBytes are for the affinities of those pods' volumes, and
	// staticVolumesBytes for those of the volumes that no provisioner makes: pods that need the rest fit no other node.
	scheduledVolumesBytes, pendingVolumesBytes, staticVolumesBytes = 8 << 20, 2 << 20, 2 << 20
	// daemonPodsBytes is for the DaemonSets that a new node would run: the rest are expected to take no room on it.
	daemonPodsBytes = 4 << 20
	// addonsBytes is for the names of the add-ons: the pods of the rest count as the tenant's.
	addonsBytes = 1 << 20
)

// The budgets also pay for the indexes that refer to an object, and for what the simulation needs for it.
const bytesPerEntry, bytesPerNode, bytesPerClaim = 128, 2048, 1024

// budget is a number of bytes that are left.
type budget int

// take returns false, and takes nothing, if too little is left.
func (b *budget) take(bytes int) bool {
	if budget(bytes) > *b {
		return false
	}
	*b -= budget(bytes)
	return true
}
