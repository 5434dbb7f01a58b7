package keeperlink

import (
	"context"
	"time"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

const reportTimeout = 5 * time.Second

// The routes by which a request reaches a keeper.
const (
	RouteDirect  = "direct"
	RouteVirtual = "virtual"
	RouteNode    = "node"
)

// Routes lists all the routes.
var Routes = [...]string{RouteDirect, RouteVirtual, RouteNode}

// LatencyBounds are the upper bounds of a Report's latency histogram, in seconds. They are part of the protocol.
var LatencyBounds = [...]float64{0.005, 0.025, 0.1, 0.25, 1, 2.5, 5, 10, 30, 60}

// Report holds the metrics that a keeper has counted since its last Report. The provider keeps the totals, because a
// keeper exits whenever its cluster sleeps.
type Report struct {
	ID       state.ID       `json:"id"`
	Requests []RequestCount `json:"requests,omitempty"`
	// LatencyBuckets is a histogram of the time until each response began. Its last bucket is above every bound.
	LatencyBuckets [len(LatencyBounds) + 1]uint64 `json:"waits,omitzero"`
	// LatencySum is the sum of those times.
	LatencySum time.Duration `json:"waited,omitempty"`
	Events     []Event       `json:"events,omitempty"`
}

// RequestCount counts the requests on one of Routes that got one class of response.
type RequestCount struct {
	Route string `json:"route"`
	// Class is one of httpmetrics.Labels.
	Class string `json:"answer"`
	Count uint64 `json:"count"`
}

// Event is an event in a cluster's lifecycle.
type Event struct {
	Kind EventKind `json:"kind"`
	// Duration is set only for Woke and Rolled.
	Duration time.Duration `json:"took,omitempty"`
}

// EventKind says what has happened.
type EventKind string

// The kinds of Event.
const (
	Woke       EventKind = "woke"
	Rolled     EventKind = "rolled"
	RollFailed EventKind = "rollFailed"
	Crashed    EventKind = "crashed"
)

// Send fails if no provider listens. It waits for no reply, so a provider that hangs blocks no keeper.
func (r *Report) Send(dir state.Dir) error { return sendOneWay(dir.ReportsSocket(), r) }

// ServeReports calls handle with each Report, from several goroutines, until ctx ends. It returns as soon as it
// listens.
func ServeReports(ctx context.Context, dir state.Dir, handle func(*Report)) error {
	return serveInBackground(ctx, dir.ReportsSocket(), func(keeper fdpass.Conn) {
		_ = keeper.SetDeadline(time.Now().Add(reportTimeout)) // it fails only on a closed connection
		var report Report
		if _, err := keeper.Receive(&report); err == nil {
			handle(&report)
		}
	})
}
