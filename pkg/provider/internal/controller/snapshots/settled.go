package snapshots

import (
	"sync"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// All of a Cluster's snapshots share one key, and nearly all of them need nothing. Without a memory of which those are,
// each event would cost a comparison of every status, and a look at the disk for every record.

// snapshotState identifies a version of a snapshot. Cached objects and records are replaced and never changed, so their
// pointers do that. The object is nil for a record that no Snapshot owns.
type snapshotState struct {
	object *v1alpha1.Snapshot
	record *state.Snapshot
}

// settledSet holds the states under one key for which a reconciliation has found nothing to do, and that do not
// depend on the time.
type settledSet struct {
	// path and endpoint are the workspace's. A record repeats them, so it is not settled once they change.
	path, endpoint string
	// before is from the last reconciliation, and now from this one. So a state that has been replaced is forgotten.
	before, now map[snapshotState]struct{}
}

// checkAndKeep reports whether a state is settled, and if so keeps it for the next reconciliation.
func (s *settledSet) checkAndKeep(v snapshotState) bool {
	_, found := s.before[v]
	if found {
		s.add(v)
	}
	return found
}

func (s *settledSet) add(v snapshotState) { s.now[v] = struct{}{} }

// settledSets holds each key's settledSet between reconciliations. The zero value is ready to use.
type settledSets struct{ byKey sync.Map }

// begin removes a key's set, and returns it for a new reconciliation. workspace may be nil.
func (all *settledSets) begin(key kcpwatch.Key, workspace *kcpwatch.Workspace) *settledSet {
	next := &settledSet{}
	if workspace != nil {
		next.path, next.endpoint = workspace.Path, workspace.Endpoint
	}
	found, _ := all.byKey.LoadAndDelete(key)
	if last, ok := found.(*settledSet); ok && last.path == next.path && last.endpoint == next.endpoint {
		next.before = last.now
	}
	next.now = make(map[snapshotState]struct{}, len(next.before))
	return next
}

// commit stores the set of a reconciliation that has ended.
func (all *settledSets) commit(key kcpwatch.Key, set *settledSet) {
	if set.before = nil; len(set.now) > 0 {
		all.byKey.Store(key, set)
	}
}
