package k3s

const (
	// baseMemoryMB is what the keeper, k3s and ESO need for an empty cluster.
	baseMemoryMB = 448
	// memoryPerDatastoreMB is what they need on top of that for each MB of objects. Holding the objects takes about
	// four. The rest is for the versions in the watch cache, as when a tenant empties and fills a cluster again and
	// again. TestFullDatastore, in e2e/bench, measures that.
	memoryPerDatastoreMB = 10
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
