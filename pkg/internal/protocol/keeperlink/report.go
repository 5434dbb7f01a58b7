package keeperlink

import (
	"context"
	"net"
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

// Routes holds them all.
var Routes = [...]string{RouteDirect, RouteVirtual, RouteNode}

// WaitBounds are the upper bounds of a Report's Waits, in seconds. They are part of the protocol.
var WaitBounds = [...]float64{0.005, 0.025, 0.1, 0.25, 1, 2.5, 5, 10, 30, 60}

// Report is what a keeper has counted since its last one. The provider keeps the totals, as a keeper ends
// whenever its cluster sleeps.
type Report struct {
	ID       state.ID   `json:"id"`
	Requests []Requests `json:"requests,omitempty"`
	// Waits counts those requests by how long their answers took to begin. The last is above every bound.
	Waits  [len(WaitBounds) + 1]uint64 `json:"waits,omitzero"`
	Waited time.Duration               `json:"waited,omitempty"`
	Events []Event                     `json:"events,omitempty"`
}

// Requests is how many have come by one of Routes, and got one class of answer.
type Requests struct {
	Route  string `json:"route"`
	Answer string `json:"answer"`
	Count  uint64 `json:"count"`
}

// Event is a step in a cluster's life.
type Event struct {
	Kind EventKind     `json:"kind"`
	Took time.Duration `json:"took,omitempty"`
}

// EventKind says which. Only Woke and Rolled have a duration.
type EventKind string

// The kinds.
const (
	Woke       EventKind = "woke"
	Rolled     EventKind = "rolled"
	RollFailed EventKind = "rollFailed"
	Crashed    EventKind = "crashed"
)

// Send fails if no provider collects. It waits for no answer, so that a provider that hangs holds up no keeper.
func (r *Report) Send(dir state.Dir) error {
	conn, err := fdpass.Dial(dir.ReportsSocket())
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Send(r)
}

// ServeReports calls heard with each Report from now on, from several goroutines, until ctx ends.
func ServeReports(ctx context.Context, dir state.Dir, heard func(*Report)) error {
	l, err := fdpass.Listen(dir.ReportsSocket())
	if err != nil {
		return err
	}
	serveEach(ctx, l, func(keeper fdpass.Conn) {
		_ = keeper.SetDeadline(time.Now().Add(reportTimeout)) // it fails only once it is closed
		var report Report
		if _, err := keeper.Receive(&report); err == nil {
			heard(&report)
		}
	})
	return nil
}

// serveEach gives each connection a goroutine, in the background, until ctx ends.
func serveEach(ctx context.Context, l *net.UnixListener, serve func(fdpass.Conn)) {
	go func() {
		for conn := range fdpass.Accepted(ctx, l) {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
}
