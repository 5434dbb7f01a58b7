package keeperlink

import (
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// State is the phase of a cluster's control plane.
type State string

const (
	// Starting means that a slot is booting.
	Starting State = "Starting"
	// Ready means that the API answers and the controllers act.
	Ready State = "Ready"
	// Failed means that the last slot failed, and that no later slot is Ready yet.
	Failed State = "Failed"
	// DataMissing means that the datastore or the keys are not there, or are damaged.
	DataMissing State = "DataMissing"
	// Asleep means that nothing runs until a request comes.
	Asleep State = "Asleep"
	// Waking means that a cluster that slept is booting a slot.
	Waking State = "Waking"
	// Off means that nothing runs, and requests are refused.
	Off State = "Off"
	// HostFull means that the cluster waits because the host has too many clusters awake.
	HostFull State = "HostFull"
	// PolicyLimit means that the cluster waits because its workspace may have no more clusters awake.
	PolicyLimit State = "PolicyLimit"
	// DatastoreUnavailable means that the cluster waits for the PostgreSQL server, or for its datastore to take writes.
	DatastoreUnavailable State = "DatastoreUnavailable"
)

// Fault says why requests fail, or would fail, while the control plane runs or sleeps.
type Fault struct {
	// State is the state in which a boot would end.
	State State `json:"state"`
	// Message is for the tenant, and says how to recover.
	Message string `json:"message"`
}

// Status is what a keeper reports.
type Status struct {
	State State `json:"state"`
	// Message explains a state in which the cluster has failed, is waiting, or is slow to start.
	Message string `json:"message,omitempty"`
	// Fault overrides State for the condition Ready. The provider sets it for a sleeping cluster.
	Fault Fault `json:"fault,omitzero"`
	// Frozen is true while the cluster is Asleep with its k3s frozen. PagedOut is true once its memory is in the swap
	// space too.
	Frozen   bool `json:"frozen,omitempty"`
	PagedOut bool `json:"pagedOut,omitempty"`
	// Revision identifies the desired settings that State refers to.
	Revision string `json:"revision,omitempty"`
	// Served is empty until the cluster has served.
	Served state.Served `json:"served,omitzero"`
	// SlotPIDs are the running k3s processes.
	SlotPIDs []int `json:"slotPIDs,omitempty"`
	// Secrets is the status of External Secrets, which connects the cluster to its workspace's vault.
	Secrets Secrets `json:"secrets,omitzero"`

	// Protocol 1 requires these three to be true. During an upgrade, the running provider starts keepers from the new
	// binary, and it would stop a keeper that left them out.
	Rolls      bool `json:"rolls,omitempty"`
	TakesNodes bool `json:"takesNodes,omitempty"`
	Governed   bool `json:"governed,omitempty"`

	// ServesEndpointPath is true if the keeper serves requests under v1alpha1.EndpointPath.
	ServesEndpointPath bool `json:"servesEndpointPath,omitempty"`

	// Slot names the slot that serves, or that served last.
	Slot string `json:"slot,omitempty"`
	// Roll describes the current step of a roll. It is empty if there is no roll.
	Roll    string        `json:"roll,omitempty"`
	Failure state.Failure `json:"failure,omitzero"`
	LastUse state.Use     `json:"lastUse,omitzero"`
	// IdleSince is zero unless the cluster could sleep now. The keeper sends no update when only this field changes.
	IdleSince time.Time `json:"idleSince,omitzero"`

	// WakeAt, unless it is zero, is when a cluster with no keeper has to be woken.
	WakeAt time.Time `json:"-"`
	// Addons is zero until a slot for nodes has served.
	Addons Addons `json:"addons,omitzero"`
	// Content is zero until the keeper has looked at a template's content.
	Content state.ContentStatus `json:"content,omitzero"`
	// InstallsContent is false for a keeper from a release that had no templates.
	InstallsContent bool `json:"installsContent,omitempty"`

	// CountsAsAwake is true while the cluster counts against a Policy's limit on awake clusters.
	CountsAsAwake bool `json:"hasRoom,omitempty"`
	// OverQuota is true while the cluster refuses writes because its datastore is too large.
	OverQuota bool `json:"overSize,omitempty"`
	// DatastoreBytes is the size of the cluster's objects, as it counts against the limit. It is zero until a keeper
	// has opened the datastore. It is set at each start, roll and stop, when the size has changed by 2% of the limit
	// and at least 1 MB, and when it crosses 80% or 100% of the limit.
	DatastoreBytes int64 `json:"datastoreBytes,omitempty"`

	// The keeper sends no update when only the fields below change.

	// OpenRequests counts the open requests and watches. It is nil if the cluster has no keeper.
	OpenRequests *int `json:"openRequests,omitempty"`
	// DatabaseBytes is the size of a datastore on PostgreSQL, as last measured.
	DatabaseBytes int64 `json:"databaseBytes,omitempty"`
	// CertificatesExpire is the earliest time at which the serving slot's certificates can expire.
	CertificatesExpire time.Time `json:"certificatesExpire,omitzero"`
}

// SpareIdleSince is the IdleSince of a spare that has booted.
var SpareIdleSince = time.Unix(1, 0)

// spareIdleTime is how long a spare counts as having been idle, when a full host picks the cluster that has to go.
const spareIdleTime = 15 * time.Minute

// EffectiveIdleSince is IdleSince, except for a spare.
func (s Status) EffectiveIdleSince() time.Time {
	if s.IdleSince.Equal(SpareIdleSince) {
		return time.Now().Add(-spareIdleTime)
	}
	return s.IdleSince
}

// RanksBelowSpares reports whether a cluster is frozen, and has been idle for so long that a spare is a better use of
// its memory.
func (s Status) RanksBelowSpares() bool {
	return s.Frozen && s.IdleSince.After(SpareIdleSince) && time.Since(s.IdleSince) > spareIdleTime
}

// IsSpareReady reports whether a running spare has finished all that it can do without a tenant.
func (s Status) IsSpareReady(spare *state.Cluster) bool {
	hasKinds := spare.Secrets.ESO == (state.ESO{}) || s.Secrets.Reason != v1alpha1.ReasonStarting
	hasContent := !spare.Template.HasContent() || s.Content.Reason == v1alpha1.ReasonApplied
	return s.State == Ready && hasKinds && hasContent
}

// StatusFromFiles returns the Status of a cluster whose keeper has only just started, or does not run.
func StatusFromFiles(cluster *state.Cluster, served state.Served, saved state.KeeperState) Status {
	status := Status{
		State: Starting, Served: served, Slot: saved.Slot, Failure: saved.Failure, LastUse: saved.LastUse,
		Rolls: true, TakesNodes: true, Governed: true, DatastoreBytes: saved.DatastoreBytes,
		Content: saved.Content, InstallsContent: true, ServesEndpointPath: true,
	}
	limit := cluster.Policy.MaxDatastoreBytes()
	status.OverQuota = limit > 0 && saved.DatastoreBytes >= limit
	switch {
	case cluster.Power == v1alpha1.PowerOff:
		status.State = Off
	case !cluster.ShouldRun(saved):
		status.State, status.WakeAt = Asleep, saved.WakeAt
		if saved.ScaleUpPending {
			status.WakeAt = time.Now()
		}
	case saved.Asleep && !cluster.JustClaimed(saved): // a claimed spare may not get a permit
		status.State = Waking
	}
	return status
}

// Secrets is the status of a cluster's bridge to its vault, as far as the keeper can tell.
type Secrets struct {
	// Reason is a reason of the condition SecretsReady.
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// PIDs are the running processes of External Secrets.
	PIDs []int `json:"pids,omitempty"`
}

// Addons is the status of the objects that a cluster's nodes need.
type Addons struct {
	// Joinable is true once the objects that an agent and the provider need exist.
	Joinable bool `json:"joinable,omitempty"`
	// Reason is a reason of the condition AddonsReady.
	Reason  string `json:"reason"`
	Message string `json:"message"`
}
