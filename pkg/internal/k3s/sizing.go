package k3s

const (
	// baseMemoryMB is what the keeper, k3s and ESO need for an empty cluster.
	baseMemoryMB = 448
	// memoryPerDatastoreMB is what they need on top of that for each MB of objects.
	memoryPerDatastoreMB = 8
	// minDatastoreMB holds the objects of a new cluster.
	minDatastoreMB = 2
)

// DatastoreMBFor returns the largest limit on the datastore at which a full cluster still works within memoryMB.
func DatastoreMBFor(memoryMB int) int {
	return max(minDatastoreMB, (memoryMB-baseMemoryMB)/memoryPerDatastoreMB)
}

// MemoryMBFor returns the memory that a cluster needs when it has filled a datastore of datastoreMB.
func MemoryMBFor(datastoreMB int) int {
	return baseMemoryMB + max(minDatastoreMB, datastoreMB)*memoryPerDatastoreMB
}
