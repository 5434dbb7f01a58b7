// Package history records what a cluster's clients see, and checks that against what Slipway guarantees.
//
// The clients share a few ConfigMaps. No two writes have the same value, and each is conditional on a value that
// its client has read. So a key's values form a chain, and a write whose answer was lost has been applied if and only
// if some client sees its value.
package history

import (
	"fmt"
	"time"
)

// Absent is the value of a key that is not there.
const Absent = ""

// Outcome is how a Write has ended.
type Outcome string

const (
	// Acknowledged means that the Write has been applied.
	Acknowledged Outcome = "acknowledged"
	// Refused means that the key did not have the value that the Write expected.
	Refused Outcome = "refused"
	// Unknown stands for any other error.
	Unknown Outcome = "unknown"
)

// Span is when a request was sent and answered, since the History's start.
type Span struct {
	Client       int
	Began, Ended time.Duration
}

// Change takes a key from one value to another.
type Change struct {
	Key, From, To string
	// Revision is 0 if it is not known. The answer to a deletion has none.
	Revision int64
}

func (c Change) String() string {
	return fmt.Sprintf("%s: %q to %q at %d", c.Key, c.From, c.To, c.Revision)
}

// Write is a creation, an update or a deletion.
type Write struct {
	Span
	Change
	Outcome Outcome
}

// Read is a get or a list that has been answered.
type Read struct {
	Span
	// Values has each key that was asked for.
	Values map[string]string
	// Revision is set for a list.
	Revision int64
}

// Watch is what followed a list, over any number of connections, until a 410 or the History's end.
type Watch struct {
	From   Read
	Events []Change
	// Until is the revision of the last event or bookmark.
	Until int64
}

// History is all that one cluster's clients have seen.
type History struct {
	Writes  []Write
	Reads   []Read
	Watches []Watch
	// Last is a list from after the last Write has ended.
	Last Read
}

func (h *History) String() string {
	outcomes, events := map[Outcome]int{}, 0
	for _, w := range h.Writes {
		outcomes[w.Outcome]++
	}
	for _, w := range h.Watches {
		events += len(w.Events)
	}
	return fmt.Sprintf(
		"%d reads; %d writes, of which %d acknowledged, %d refused and %d unknown; %d events after %d lists",
		len(h.Reads), len(h.Writes), outcomes[Acknowledged], outcomes[Refused], outcomes[Unknown], events,
		len(h.Watches))
}
