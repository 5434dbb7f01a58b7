// Package keeperlink is how other processes reach a cluster's keeper, and start it.
//
// A connection to the keeper's socket carries one Request and then its Replies, as fdpass messages.
// Keepers outlive upgrades of their callers. So a release may add operations and fields, but raises
// Protocol if it changes the meaning of an existing one.
package keeperlink

import "net/netip"

// Protocol is the version that this release speaks.
const Protocol = 1

// The file descriptors that a keeper inherits.
const (
	LockFD     = 3
	ListenerFD = 4
)

// Op is what a Request asks for.
type Op string

const (
	// OpDirect hands over a client's socket. The reply says that the keeper has it.
	OpDirect Op = "direct"
	// OpNode is like OpDirect, for a socket of the cluster's node port.
	OpNode Op = "node"
	// OpAuthProxy hands over a socket that carries plain HTTP/1.1 from the front, whose requests have
	// a relay.CallerHeader. The reply says that the keeper has it.
	OpAuthProxy Op = "vouched"
	// OpReload makes the keeper read its cluster's record again. The reply says that the record is in effect.
	OpReload Op = "reload"
	// OpWatch asks for a reply with the Status now, and one after each change.
	OpWatch Op = "watch"
	// OpSleep puts an Auto cluster into deep sleep. The reply says that its control plane has ended.
	OpSleep Op = "sleep"
	// OpYield puts an idle cluster to sleep, lightly or deeply. The reply says that it has given up its permit.
	OpYield Op = "yield"
	// OpWake wakes a cluster, as a request would. The reply does not wait for that.
	OpWake Op = "wake"
	// OpKeepAwake keeps a cluster awake, as an open watch would, until the connection is closed. It has no reply.
	OpKeepAwake Op = "hold"
	// OpScalerSync reports that the provider's scaler has finished a sync. A cluster that goes to sleep asks to be
	// woken if a pod without a node has changed since the Request's Revision. The reply says whether the cluster is
	// Asleep.
	OpScalerSync Op = "scaled"
	// OpShutdown makes the keeper finish its open requests and exit, while new connections wait for the next keeper.
	// The reply does not wait for that.
	OpShutdown Op = "leave"
)

// Request is the first message on a connection.
type Request struct {
	Protocol int `json:"protocol"`
	Op       Op  `json:"op"`
	// Consumed is what has already been read from the socket of an OpDirect or an OpNode.
	Consumed []byte `json:"consumed,omitempty"`
	// Client is the client's address, if another host's front has relayed the connection.
	Client netip.AddrPort `json:"client,omitzero"`
	// Revision is, for an OpScalerSync, the resource version of the scaler's list of pods. It is zero if the sync
	// failed.
	Revision int64 `json:"revision,omitempty"`
}

// Reply answers a Request.
type Reply struct {
	Error  string `json:"error,omitempty"`
	Status Status `json:"status,omitzero"`
	// Asleep answers an OpScalerSync. It is true from when the cluster stops taking requests in order to sleep.
	Asleep bool `json:"asleep,omitempty"`
}
