package state

import "time"

// KeeperState is what a keeper leaves for the next one, and for the provider while there is none.
type KeeperState struct {
	Asleep bool `json:"asleep,omitempty"`
	// SleptAsSpare is true if it fell asleep as a spare.
	SleptAsSpare bool `json:"asSpare,omitempty"`
	LastUse      Use  `json:"lastUse,omitzero"`
	// WakeAt, unless it is zero, is when a sleeping cluster has to run again, for a CronJob.
	WakeAt time.Time `json:"wakeAt,omitzero"`
	// ScaleUpPending is true if pods wait that the provider has not seen. It then wakes the cluster when it can.
	ScaleUpPending bool `json:"unscaled,omitempty"`
	// ScaledRevision is the revision of the datastore up to which the provider has seen the pods.
	ScaledRevision int64 `json:"scaledRevision,omitempty"`
	// UnhandledRevision is the last at which a change that no controller had acted on has caused a wake.
	UnhandledRevision int64 `json:"unhandledRevision,omitempty"`
	// Rechecking is true if the last look for pods before sleep failed, and asked for a wake for that reason.
	Rechecking bool `json:"rechecking,omitempty"`
	// Slot last served, with Good. A cluster goes back to those if newer settings do not come up.
	Slot          string    `json:"slot,omitempty"`
	LastKnownGood *Settings `json:"good,omitempty"`
	Failure       Failure   `json:"failure,omitzero"`
	// DatabaseBytes is the size of a datastore on PostgreSQL, as last measured.
	DatabaseBytes int64 `json:"databaseBytes,omitempty"`
}

// Use is a request that kept a cluster awake.
type Use struct {
	At time.Time `json:"at"`
	By string    `json:"by"`
}

// Failure is why a revision did not come up.
type Failure struct {
	Revision string `json:"revision"`
	Message  string `json:"message"`
	// HostFault is true if the settings were not to blame.
	HostFault bool `json:"ofHost,omitempty"`
}

// KeeperState returns the zero value if the file is missing.
func (c ClusterDir) KeeperState() (KeeperState, error) {
	return ReadOrZero[KeeperState](c.path(keeperStateFile))
}

// SaveKeeperState replaces it.
func (c ClusterDir) SaveKeeperState(standing KeeperState) error {
	return Write(c.path(keeperStateFile), &standing)
}
