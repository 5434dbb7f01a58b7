// Package keeperlink is how other processes reach a cluster's keeper, and start it.
//
// A connection to the keeper's socket carries one Request and then its Replies, as fdpass messages.
// Keepers outlive upgrades of their callers, so a release may add operations and fields, and raises
// Protocol only to change the meaning of one.
package keeperlink

import "net/netip"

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
	// OpAuthProxy hands over a socket that carries plain HTTP/1.1 from the front, whose requests have
	// a CallerHeader. The reply says that the keeper has it.
	OpAuthProxy Op = "vouched"
	// OpReload has the keeper read its cluster's file again. The reply says that it applies.
	OpReload Op = "reload"
	// OpWatch asks for a reply with the Status now, and one after each change.
	OpWatch Op = "watch"
	// OpSleep puts an Auto cluster to sleep. The reply says that its control plane has ended.
	OpSleep Op = "sleep"
	// OpSleepIfIdle is the same, for one that has an IdleSince. Any other refuses.
	OpSleepIfIdle Op = "yield"
	// OpWake wakes a cluster, as a request would. The reply does not wait for that.
	OpWake Op = "wake"
	// OpKeepAwake keeps a cluster awake, as an open watch would, until the connection is closed. It has no reply.
	OpKeepAwake Op = "hold"
	// OpScaled ends a pass of the provider's scaler. A cluster that falls asleep asks for a wake if a pod that has no
	// node has changed since the Request's Revision. The reply says whether the cluster is Asleep.
	OpScaled Op = "scaled"
	// OpShutdown has the keeper finish the requests under way and end, while new connections wait for the next one.
	// The reply does not wait for that.
	OpShutdown Op = "leave"
)

// Request is the first message on a connection.
type Request struct {
	Protocol int `json:"protocol"`
	Op       Op  `json:"op"`
	// Consumed is what has already been read from the socket of an OpDirect.
	Consumed []byte `json:"consumed,omitempty"`
	// Client is where the connection comes from, if another host's front has carried it here.
	Client netip.AddrPort `json:"client,omitzero"`
	// Revision is the resource version of the list of pods that an OpScaled has acted on. It is zero if the pass failed.
	Revision int64 `json:"revision,omitempty"`
}

// Reply answers a Request.
type Reply struct {
	Error  string `json:"error,omitempty"`
	Status Status `json:"status,omitzero"`
	// Asleep answers an OpScaled. It is true from when the cluster stops taking requests in order to sleep.
	Asleep bool `json:"asleep,omitempty"`
}
