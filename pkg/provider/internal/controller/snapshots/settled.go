package snapshots

import (
	"sync"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// All of a Cluster's snapshots share one key, and nearly all of them need nothing. Without a memory of which those are,
// each event would cost a comparison of every status, and a look at the disk for every record.

// revision identifies the state of a snapshot. Cached objects and records are replaced and never changed, so their
// pointers do that. The object is nil for a record that no Snapshot owns.
type revision struct {
	object *v1alpha1.Snapshot
	record *state.Snapshot
}

// settledSet holds the revisions under one key for which a reconciliation has found nothing to do, and that do not
// depend on the time.
type settledSet struct {
	// path and endpoint are the workspace's. A record repeats them, so it is not settled once they change.
	path, endpoint string
	// before is from the last reconciliation, and now from this one. So a revision that has been replaced is forgotten.
	before, now map[revision]struct{}
}

// has reports whether a revision is settled, and if so keeps it for the next reconciliation.
func (s *settledSet) has(v revision) bool {
	_, found := s.before[v]
	if found {
		s.add(v)
	}
	return found
}

func (s *settledSet) add(v revision) { s.now[v] = struct{}{} }

// settledSets holds each key's settledSet between reconciliations. The zero value is ready to use.
type settledSets struct{ byKey sync.Map }

// take removes a key's set, and returns it for a new reconciliation. workspace may be nil.
func (all *settledSets) take(key kcpwatch.Key, workspace *kcpwatch.Workspace) *settledSet {
	next := &settledSet{}
	if workspace != nil {
		next.path, next.endpoint = workspace.Path, workspace.Endpoint
	}
	found, _ := all.byKey.LoadAndDelete(key)
	if last, ok := found.(*settledSet); ok && last.path == next.path && last.endpoint == next.endpoint {
		next.before = last.now
	}
	next.now = make(map[revision]struct{}, len(next.before))
	return next
}

// keep stores the set of a reconciliation that has ended.
func (all *settledSets) keep(key kcpwatch.Key, set *settledSet) {
	if set.before = nil; len(set.now) > 0 {
		all.byKey.Store(key, set)
	}
}
