package state

import "time"

// KeeperState is what a keeper leaves for its successor, and for the provider to read while no keeper runs.
type KeeperState struct {
	Asleep bool `json:"asleep,omitempty"`
	// SwitchedOff is true from when spec.power stops the cluster until it starts again.
	SwitchedOff bool `json:"switchedOff,omitempty"`
	// SleptAsSpare is true if the cluster was a spare when it fell asleep.
	SleptAsSpare bool `json:"asSpare,omitempty"`
	LastUse      Use  `json:"lastUse,omitzero"`
	// WakeAt is when a sleeping cluster has to run again for a CronJob. It is zero if there is no such time.
	WakeAt time.Time `json:"wakeAt,omitzero"`
	// ScaleUpPending is true if the scaler may have missed work: a pending pod, a workload that its controller has not
	// acted on, or anything in a list that failed. The provider then wakes the cluster as soon as it can.
	ScaleUpPending bool `json:"unscaled,omitempty"`
	// ScaledRevision is the datastore revision up to which the scaler has seen the pods.
	ScaledRevision int64 `json:"scaledRevision,omitempty"`
	// UnhandledRevision is the last datastore revision at which the cluster was woken for a change that no controller
	// had acted on.
	UnhandledRevision int64 `json:"unhandledRevision,omitempty"`
	// Rechecking is true if the keeper could not check for pending pods before the last sleep, and asked to be woken so
	// that it can check again.
	Rechecking bool `json:"rechecking,omitempty"`
	// Slot is the name of the slot that last served.
	Slot string `json:"slot,omitempty"`
	// LastKnownGood are the settings that last served. The cluster falls back to them if newer ones fail to start.
	LastKnownGood *Settings `json:"good,omitempty"`
	Failure       Failure   `json:"failure,omitzero"`
	// DatabaseBytes is the size of a datastore on PostgreSQL, as last measured.
	DatabaseBytes int64 `json:"databaseBytes,omitempty"`
	// DatastoreBytes is the size of the cluster's objects, as it counts against the limit.
	DatastoreBytes int64 `json:"datastoreBytes,omitempty"`
	// Content is how far the installation of the template's content had got.
	Content ContentStatus `json:"content,omitzero"`
}

// WasRunning reports whether the cluster has served, and has not fallen asleep or been switched off since.
func (s KeeperState) WasRunning() bool { return s.LastKnownGood != nil && !s.Asleep && !s.SwitchedOff }

// Use is a request that kept a cluster awake.
type Use struct {
	At time.Time `json:"at"`
	By string    `json:"by"`
}

// Failure says why a revision of the Settings failed to start.
type Failure struct {
	Revision string `json:"revision"`
	Message  string `json:"message"`
	// HostFault is true if the host caused the failure, and not the settings.
	HostFault bool `json:"ofHost,omitempty"`
}

// KeeperState reads the KeeperState. It returns the zero value if the file is missing.
func (c ClusterDir) KeeperState() (KeeperState, error) {
	return ReadOrZero[KeeperState](c.File(keeperStateFile))
}

// SaveKeeperState replaces the KeeperState.
func (c ClusterDir) SaveKeeperState(state KeeperState) error {
	return Write(c.File(keeperStateFile), &state)
}

// Served records what a cluster last served with. The keeper writes it before it lets a request through.
type Served struct {
	// Version is k3s's version. It is empty until the cluster has served for the first time.
	Version string `json:"version"`
	// Revision is the revision of the Settings.
	Revision string `json:"revision,omitempty"`
}
