package state

import "time"

// Standing is what a keeper leaves for the next one, and for the provider while there is none.
type Standing struct {
	Asleep bool `json:"asleep,omitempty"`
	// AsSpare is true if it fell asleep as a spare.
	AsSpare bool `json:"asSpare,omitempty"`
	LastUse Use  `json:"lastUse,omitzero"`
	// WakeAt, unless it is zero, is when a sleeping cluster has to run again, for a CronJob.
	WakeAt time.Time `json:"wakeAt,omitzero"`
	// Unscaled is true if pods wait that the provider has not seen. It then wakes the cluster when it can.
	Unscaled bool `json:"unscaled,omitempty"`
	// ScaledRevision is the revision of the datastore up to which the provider has seen the pods.
	ScaledRevision int64 `json:"scaledRevision,omitempty"`
	// UnhandledRevision is the last at which a change that no controller had acted on has caused a wake.
	UnhandledRevision int64 `json:"unhandledRevision,omitempty"`
	// Rechecking is true if the last look for pods before sleep failed, and asked for a wake for that reason.
	Rechecking bool `json:"rechecking,omitempty"`
	// Slot last served, with Good. A cluster goes back to those if newer settings do not come up.
	Slot    string    `json:"slot,omitempty"`
	Good    *Settings `json:"good,omitempty"`
	Failure Failure   `json:"failure,omitzero"`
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
	// OfHost is true if the settings were not to blame.
	OfHost bool `json:"ofHost,omitempty"`
}

// Standing returns the zero value if the file is missing.
func (c ClusterDir) Standing() (Standing, error) { return ReadOrZero[Standing](c.path(standingFile)) }

// SaveStanding replaces it.
func (c ClusterDir) SaveStanding(standing Standing) error {
	return Write(c.path(standingFile), &standing)
}
