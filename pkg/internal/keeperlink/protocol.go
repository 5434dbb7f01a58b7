// Package keeperlink is how other processes reach a cluster's keeper, and start it.
//
// A connection to the keeper's socket carries one Request and then its Replies, as fdpass messages.
// Keepers outlive upgrades of their callers, so a release may add operations and fields, and raises
// Protocol only to change the meaning of one.
package keeperlink

import (
	"encoding/base64"
	"encoding/json"
	"net/netip"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// Protocol is the version that this release speaks.
const Protocol = 1

// The descriptors that a keeper inherits.
const (
	LockFD     = 3
	ListenerFD = 4
)

// Op is what a Request asks for.
type Op string

const (
	// OpDirect hands over a client's socket. The reply says that the keeper has it.
	OpDirect Op = "direct"
	// OpNode is OpDirect, for the cluster's node port.
	OpNode Op = "node"
	// OpVouched hands over a socket that carries plain HTTP/1.1 from the front, whose requests have
	// a CallerHeader. The reply says that the keeper has it.
	OpVouched Op = "vouched"
	// OpReload has the keeper read its cluster's file again. The reply says that it applies.
	OpReload Op = "reload"
	// OpWatch asks for a reply with the Status now, and one after each change.
	OpWatch Op = "watch"
	// OpSleep puts an Auto cluster to sleep. The reply says that its control plane has ended.
	OpSleep Op = "sleep"
	// OpYield is the same, for one that has an IdleSince. Any other refuses.
	OpYield Op = "yield"
	// OpWake wakes a cluster, as a request would. The reply does not wait for that.
	OpWake Op = "wake"
	// OpHold keeps a cluster awake, as an open watch would, until the connection is closed. It has no reply.
	OpHold Op = "hold"
)

// The provider's users inside a cluster.
const (
	ScalerUser          = "slipway:scaler"
	CloudControllerUser = "slipway:cloud-controller"
)

// CallerHeader holds a Caller, as base64 of its JSON.
const CallerHeader = "Slipway-Caller"

// Caller is who the front says that a request is from.
type Caller struct {
	User    string     `json:"user"`
	Groups  []string   `json:"groups"`
	Address netip.Addr `json:"address"`
	// Own is true for the provider. No address range keeps it out, and it is not use.
	Own bool `json:"own,omitempty"`
}

// Encode returns the value of a CallerHeader.
func (c Caller) Encode() string {
	raw, _ := json.Marshal(c) //nolint:errchkjson // an address always has a text
	return base64.StdEncoding.EncodeToString(raw)
}

// DecodeCaller reads the value of a CallerHeader.
func DecodeCaller(value string) (c Caller, err error) {
	raw, err := base64.StdEncoding.DecodeString(value)
	if err == nil {
		err = json.Unmarshal(raw, &c)
	}
	return c, err
}

// Request is the first message on a connection.
type Request struct {
	Protocol int `json:"protocol"`
	Op       Op  `json:"op"`
	// Consumed is what has already been read from the socket of an OpDirect.
	Consumed []byte `json:"consumed,omitempty"`
}

// Reply answers a Request.
type Reply struct {
	Error  string `json:"error,omitempty"`
	Status Status `json:"status,omitzero"`
}

// State is where a cluster's control plane stands.
type State string

const (
	// Starting means that a slot is on its way up.
	Starting State = "Starting"
	// Ready means that the API answers and the controllers act.
	Ready State = "Ready"
	// Failed means that the last slot failed, and that no later one is Ready yet.
	Failed State = "Failed"
	// DataMissing means that the datastore or the keys are not there.
	DataMissing State = "DataMissing"
	// Asleep means that nothing runs until a request comes.
	Asleep State = "Asleep"
	// Waking is Starting, for a cluster that slept.
	Waking State = "Waking"
	// Off means that nothing runs, whatever comes.
	Off State = "Off"
	// HostFull means that the cluster waits for room on the host.
	HostFull State = "HostFull"
)

// Status is what a keeper reports.
type Status struct {
	State State `json:"state"`
	// Message says why the state is Failed or DataMissing, or still Starting.
	Message string `json:"message,omitempty"`
	// Revision is what State is about.
	Revision string `json:"revision,omitempty"`
	// Served is empty until the cluster has served.
	Served state.Served `json:"served,omitzero"`
	// SlotPIDs are the running k3s processes.
	SlotPIDs []int `json:"slotPIDs,omitempty"`
	// Secrets is zero from a keeper of a release that has no bridge.
	Secrets Secrets `json:"secrets,omitzero"`

	// Rolls is false from a keeper of a release that neither rolls nor sleeps, and has none of the rest.
	Rolls bool `json:"rolls,omitempty"`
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
	// TakesNodes is false from a keeper of a release that has no node route.
	TakesNodes bool `json:"takesNodes,omitempty"`
	// Addons is zero until a slot for nodes has served.
	Addons Addons `json:"addons,omitzero"`
}

// AtRest returns the Status of a cluster whose keeper has only just started, or does not run.
func AtRest(cluster *state.Cluster, served state.Served, standing state.Standing) Status {
	status := Status{State: Starting, Served: served, Rolls: true, TakesNodes: true, Slot: standing.Slot, Failure: standing.Failure, LastUse: standing.LastUse}
	switch {
	case cluster.Power == v1alpha1.PowerOff:
		status.State = Off
	case !cluster.Runs(standing):
		if status.State, status.WakeAt = Asleep, standing.WakeAt; standing.Unscaled {
			status.WakeAt = time.Now()
		}
	case standing.Asleep && !cluster.JustClaimed(standing): // that one is not promised room yet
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
