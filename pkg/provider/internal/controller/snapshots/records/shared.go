package records

import (
	"errors"
	"log/slog"
	"os"
	"reflect"

	"slipway.dev/slipway/pkg/internal/state"
)

// IsOnOtherHost reports whether a snapshot's only copy is on another host.
func (s *Store) IsOnOtherHost(record *state.Snapshot) bool {
	return !record.Stored && record.Host != "" && record.Host != s.host
}

// IsShared reports whether kcp has a record. Like AddUnshared and Sync, it must not be called on a single host.
func (s *Store) IsShared(id state.ID) bool { return s.shared.Has(string(id)) }

// AddUnshared saves a new record only on this host, after an Add that kcp may or may not have accepted. Sync finds out
// which.
func (s *Store) AddUnshared(record *state.Snapshot) error {
	defer s.writeLocks.Lock(string(record.ID))()
	record.Host = ""
	return s.saveLocal(record)
}

// Sync makes this host's record of a snapshot match the shared one, and returns the record, if there was any.
//
// If there is no shared record, then either another host has destroyed the snapshot, or kcp has lost the record. So it
// is shared again if its data is still on this host or, as inStore says, in the store. Otherwise it is removed.
func (s *Store) Sync(id state.ID, inStore bool) (*state.Snapshot, error) {
	defer s.writeLocks.Lock(string(id))()
	local := s.Get(id)
	shared, version := s.shared.Get(string(id))
	if shared != nil {
		defer s.saveCopy(shared)
		if local != nil && local.Host == "" && shared.Host != s.host { // Both hosts took it, and the other one won.
			return shared, os.RemoveAll(s.DataFile(id))
		}
		return shared, nil
	}
	if local == nil || version != "" { // A shared record that cannot be decoded has a version.
		return nil, nil
	}

	awaitsUpload := local.Host == s.host && !local.Stored && !local.MarkedForDeletion
	if inStore || awaitsUpload || local.Host == "" {
		next := *local
		next.Stored = local.Stored && local.Store != "" // Other hosts cannot read a single host's state folder.
		return &next, s.save(&next, "")
	}
	return local, errors.Join(os.RemoveAll(s.DataFile(id)), s.removeLocal(id))
}

// saveCopy keeps a copy of a shared record. The copy on disk is not essential, so a failure is only logged.
func (s *Store) saveCopy(record *state.Snapshot) {
	if reflect.DeepEqual(record, s.Get(record.ID)) {
		return
	}
	if err := s.saveLocal(record); err != nil {
		slog.Warn("save a snapshot's record", record.LogAttr(), "id", record.ID, "error", err)
		s.put(record)
	}
}
