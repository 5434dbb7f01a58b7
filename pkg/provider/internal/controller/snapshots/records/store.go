// Package records keeps the record of each snapshot, in the state folder and in memory. With several hosts, every host
// has every record, and the copy that they share in kcp is the authoritative one.
package records

import (
	"cmp"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/pkg/internal/process/semaphores"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
)

// ErrNotFound means that a record has been removed.
var ErrNotFound = errors.New("the snapshot has been deleted")

// Store is safe for concurrent use. The records that it returns must not be changed.
type Store struct {
	index

	dir  state.SnapshotStore
	host string
	// shared is nil on a single host.
	shared hosts.Records[state.Snapshot]
	// writeLocks orders the changes to one record, each of which may wait for the disk and for kcp.
	writeLocks semaphores.Locks
}

// Load reads the host's records. sharedChanged gets the id of each record that another host changes, and has to call
// Sync.
func Load(dir state.Dir, registry hosts.Registry, sharedChanged func(id string)) *Store {
	s := &Store{
		index:  index{byID: map[state.ID]*state.Snapshot{}, byTerm: map[term]sets.Set[*state.Snapshot]{}},
		dir:    dir.Snapshots(),
		host:   registry.Name(),
		shared: hosts.SharedRecords[state.Snapshot](registry, "snapshot", sharedChanged),
	}
	all, err := s.dir.List()
	if err != nil {
		slog.Error("ignoring the snapshot records that cannot be read", "error", err)
	}
	for _, record := range all {
		s.put(record)
	}
	return s
}

// StatusTime converts a record's time for an object's status. It returns nil for the zero time.
func StatusTime(t time.Time) *metav1.Time {
	if t.IsZero() {
		return nil
	}
	return new(metav1.NewTime(t.Truncate(time.Second)))
}

// DataFile returns where a snapshot's data is while it is in the state folder.
func (s *Store) DataFile(id state.ID) string {
	return filepath.Join(s.dir.Dir(), state.SnapshotName(id))
}

// Add saves a new record.
func (s *Store) Add(record *state.Snapshot) error {
	defer s.writeLocks.Lock(string(record.ID))()
	return s.save(record, "")
}

// Update has edit change a copy of the current version of a record, and saves that. It returns the record as it is
// afterwards, which is never nil.
func (s *Store) Update(record *state.Snapshot, edit func(*state.Snapshot)) (*state.Snapshot, error) {
	defer s.writeLocks.Lock(string(record.ID))()
	current, version := s.Get(record.ID), ""
	if s.shared != nil {
		current, version = s.shared.Get(string(record.ID))
	}
	if current == nil {
		return record, ErrNotFound
	}

	next := *current
	edit(&next)
	if reflect.DeepEqual(&next, current) {
		return current, nil
	}
	if err := s.save(&next, version); err != nil {
		return current, err
	}
	return &next, nil
}

// Remove removes a record.
func (s *Store) Remove(id state.ID) error {
	defer s.writeLocks.Lock(string(id))()
	if s.shared != nil {
		if err := s.shared.Delete(string(id)); err != nil {
			return err
		}
	}
	return s.removeLocal(id)
}

// The methods below are called under the record's lock.

// save writes a record. With several hosts, it fails unless the shared record is still at version.
func (s *Store) save(record *state.Snapshot, version string) error {
	if s.shared == nil {
		return s.saveLocal(record)
	}
	record.Host = cmp.Or(record.Host, s.host)
	if err := s.shared.Put(string(record.ID), record, version); err != nil {
		return err
	}
	s.saveCopy(record)
	return nil
}

func (s *Store) saveLocal(record *state.Snapshot) error {
	err := state.Write(s.dir.RecordFile(record.ID), record)
	if err == nil {
		s.put(record)
	}
	return err
}

func (s *Store) removeLocal(id state.ID) error {
	err := os.RemoveAll(s.dir.RecordFile(id))
	if err == nil {
		s.drop(id)
	}
	return err
}
