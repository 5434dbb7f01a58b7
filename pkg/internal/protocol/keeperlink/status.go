package keeperlink

import (
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// State is where a cluster's control plane stands.
type State string

const (
	// Starting means that a slot is on its way up.
	Starting State = "Starting"
	// Ready means that the API answers and the controllers act.
	Ready State = "Ready"
	// Failed means that the last slot failed, and that no later one is Ready yet.
	Failed State = "Failed"
	// DataMissing means that the datastore or the keys are not there, or are damaged.
	DataMissing State = "DataMissing"
	// Asleep means that nothing runs until a request comes.
	Asleep State = "Asleep"
	// Waking is Starting, for a cluster that slept.
	Waking State = "Waking"
	// Off means that nothing runs, whatever comes.
	Off State = "Off"
	// HostFull means that the cluster waits for room on the host.
	HostFull State = "HostFull"
	// PolicyLimit means that it waits for room under a Policy.
	PolicyLimit State = "PolicyLimit"
	// DatastoreDown means that it waits for the PostgreSQL server, or for its datastore to take writes.
	DatastoreDown State = "DatastoreUnavailable"
)

// Fault is why requests fail, or would, while the control plane runs or sleeps.
type Fault struct {
	// State is the one that a start would end in.
	State State `json:"state"`
	// Message is for the tenant, and names the way back.
	Message string `json:"message"`
}

// Status is what a keeper reports.
type Status struct {
	State State `json:"state"`
	// Message says why the state is Failed or DataMissing, or still Starting.
	Message string `json:"message,omitempty"`
	// Fault overrides State for the condition Ready. The provider sets it for a sleeping cluster.
	Fault Fault `json:"fault,omitzero"`
	// Revision is what State is about.
	Revision string `json:"revision,omitempty"`
	// Served is empty until the cluster has served.
	Served state.Served `json:"served,omitzero"`
	// SlotPIDs are the running k3s processes.
	SlotPIDs []int `json:"slotPIDs,omitempty"`
	// Secrets is zero from a keeper of a release that has no bridge.
	Secrets Secrets `json:"secrets,omitzero"`

	// Protocol 1 requires these three to be true. During an upgrade, the running provider starts keepers from the new
	// binary, and it would stop one that left them out.
	Rolls      bool `json:"rolls,omitempty"`
	TakesNodes bool `json:"takesNodes,omitempty"`
	Governed   bool `json:"governed,omitempty"`

	// Slot serves, or did last.
	Slot string `json:"slot,omitempty"`
	// Roll says which step a roll is at, if there is one.
	Roll    string        `json:"roll,omitempty"`
	Failure state.Failure `json:"failure,omitzero"`
	LastUse state.Use     `json:"lastUse,omitzero"`
	// IdleSince is zero unless the cluster could sleep now. A change of it alone is not announced.
	IdleSince time.Time `json:"idleSince,omitzero"`

	// WakeAt, unless it is zero, is when a cluster with no keeper has to be woken.
	WakeAt time.Time `json:"-"`
	// Addons is zero until a slot for nodes has served.
	Addons Addons `json:"addons,omitzero"`

	// HasPermit is true while the cluster counts as awake, and OverSize while it refuses writes.
	HasPermit bool `json:"hasRoom,omitempty"`
	OverSize  bool `json:"overSize,omitempty"`

	// OpenRequests is nil from a keeper of a release without metrics, which has none of the rest. A change of
	// these alone is not announced.
	OpenRequests *int `json:"openRequests,omitempty"`
	// DatabaseBytes is the size of a datastore on PostgreSQL, as last measured.
	DatabaseBytes int64 `json:"databaseBytes,omitempty"`
	// CertificatesExpire is the soonest that those of the slot that serves can.
	CertificatesExpire time.Time `json:"certificatesExpire,omitzero"`
}

// StatusFromFiles returns the Status of a cluster whose keeper has only just started, or does not run.
func StatusFromFiles(cluster *state.Cluster, served state.Served, standing state.KeeperState) Status {
	status := Status{
		State: Starting, Served: served, Slot: standing.Slot, Failure: standing.Failure, LastUse: standing.LastUse,
		Rolls: true, TakesNodes: true, Governed: true,
	}
	switch {
	case cluster.Power == v1alpha1.PowerOff:
		status.State = Off
	case !cluster.ShouldRun(standing):
		status.State, status.WakeAt = Asleep, standing.WakeAt
		if standing.ScaleUpPending {
			status.WakeAt = time.Now()
		}
	case standing.Asleep && !cluster.JustClaimed(standing): // a claimed spare is not promised room yet
		status.State = Waking
	}
	return status
}

// Secrets is where a cluster's bridge to its vault stands, as far as the keeper can tell.
type Secrets struct {
	// Reason is one of the condition SecretsReady.
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// PIDs are the running processes of External Secrets.
	PIDs []int `json:"pids,omitempty"`
}

// Addons is where the objects that a cluster's nodes need stand.
type Addons struct {
	// Joinable is true once those that an agent and the provider need are there.
	Joinable bool `json:"joinable,omitempty"`
	// Reason is one of the condition AddonsReady.
	Reason  string `json:"reason"`
	Message string `json:"message"`
}
