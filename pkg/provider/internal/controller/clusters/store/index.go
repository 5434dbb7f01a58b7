package store

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Index adds a record to the index, or updates its entry. It writes nothing.
func (s *Store) Index(record *state.Cluster) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.indexLocked(record)
}

func (s *Store) indexLocked(record *state.Cluster) {
	s.indexed[record.ID] = true
	if record.IsSpare() || record.Lifecycle == state.Orphaned {
		delete(s.owners, record.ID)
	} else {
		s.owners[record.ID] = record.Owner
	}
	if record.Lifecycle == state.Spare {
		delete(s.footprints, record.ID)
	} else {
		s.footprints[record.ID] = footprintOf(record)
	}
	key := kcpwatch.KeyOfOwner(record.Owner)
	if !record.IsSpare() && !slices.Contains(s.byKey[key], record.ID) {
		s.byKey[key] = append(s.byKey[key], record.ID)
	}
}

// Forget removes a cluster from the index, and frees its names.
func (s *Store) Forget(key kcpwatch.Key, id state.ID) {
	s.Aliases.Release(key, id)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.indexed, id)
	delete(s.footprints, id)
	delete(s.owners, id)
	s.byKey[key] = slices.DeleteFunc(s.byKey[key], func(other state.ID) bool { return other == id })
	if len(s.byKey[key]) == 0 {
		delete(s.byKey, key)
	}
}

// Keys returns the keys that have a record.
func (s *Store) Keys() []kcpwatch.Key {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.byKey))
}

// Owners returns the owner of each cluster that is neither a spare nor an orphan.
func (s *Store) Owners() []state.Owner {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.owners))
}

// Reserve has Count include a Cluster whose cluster is still being created, until release is called.
func (s *Store) Reserve(uid types.UID) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserved.Insert(uid)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.reserved.Delete(uid)
	}
}

// Count returns how many clusters the host has, or is creating. Spares and orphans do not count.
func (s *Store) Count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := s.reserved.Len()
	for _, owner := range s.owners {
		if !s.reserved.Has(types.UID(owner.UID)) {
			count++
		}
	}
	return count
}
