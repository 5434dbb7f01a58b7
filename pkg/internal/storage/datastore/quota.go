package datastore

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// multiplied are the kinds that a cluster's own controllers make without end. A control plane starts, and
// deletes, without a new one of them.
var multiplied = []string{"pods", "replicasets", "jobs", "controllerrevisions", "persistentvolumeclaims", "events"}

// leeway is for what a deletion adds to an object before that goes.
const leeway = 512 << 10

var errOverSize = status.Error(codes.ResourceExhausted, "the cluster's datastore is over the size that its Policy allows")

func kindOf(key string) string {
	kind, _, _ := strings.Cut(strings.TrimPrefix(key, "/registry/"), "/")
	return kind
}

// size knows whether a datastore's entries, without their history, are over a limit.
type size struct {
	// written counts the bytes since the last measurement. Measured plus written is never too low.
	written atomic.Int64
	over    atomic.Bool
	// swollen is true once it has grown by leeway while over. Any update that is let through could add a megabyte.
	swollen atomic.Bool
	stale   chan struct{}
}

func (s *size) note(written int) {
	s.written.Add(int64(written))
	select {
	case s.stale <- struct{}{}:
	default:
	}
}

func (s *size) admit(key string) error {
	if s.over.Load() && slices.Contains(multiplied, kindOf(key)) {
		return errOverSize
	}
	return nil
}

// mayGrow is always true of a lease, without which k3s would end.
func (s *size) mayGrow(key string) bool {
	return !s.swollen.Load() || strings.HasSuffix(kindOf(key), "leases")
}

// Bound compares the datastore with a limit in bytes, until ctx ends. Zero is none. It calls report with the
// first result, and with each change.
func (s *Store) Bound(ctx context.Context, limit func() (bytes int64, changed <-chan struct{}), report func(over bool)) {
	const weigh = "SELECT coalesce(sum(length(name) + coalesce(length(value), 0)), 0) " + existing
	var least int64 // that it has had since it went over
	for measured, first := int64(-1), true; ; first = false {
		most, changed := limit()
		began, written := time.Now(), s.size.written.Load()
		if most > 0 && (measured < 0 || measured+written > most) && s.db.QueryRowContext(ctx, weigh).Scan(&measured) == nil { // Tidy logs a failure
			s.size.written.Add(-written)
		}
		over := most > 0 && measured > most
		least = min(least, measured)
		if !s.size.over.Load() {
			least = measured
		}
		s.size.swollen.Store(over && measured > least+leeway)
		if s.size.over.Swap(over) != over || first {
			report(over)
		}
		stale := s.size.stale
		if most == 0 {
			stale = nil
		}
		select { // so that measuring takes at most a tenth of the time
		case <-ctx.Done():
		case <-time.After(9 * time.Since(began)):
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-stale:
		}
	}
}

// Bytes returns how much space the datastore takes, with its history and its indexes.
func (s *Store) Bytes(ctx context.Context) (int64, error) { return s.dialect.GetSize(ctx) }
