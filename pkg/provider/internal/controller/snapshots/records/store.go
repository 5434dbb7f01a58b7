// Package records keeps the record of each snapshot, in the state folder and in memory. With several hosts, every host
// has every record, and the copy that they share in kcp is the authoritative one.
package records

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// ErrNotFound means that a record has been removed.
var ErrNotFound = errors.New("the snapshot has been deleted")

// Store is safe for concurrent use. The records that it returns must not be changed.
type Store struct {
	dir  state.SnapshotStore
	host string
	// shared is nil on a single host.
	shared   hosts.Records[state.Snapshot]
	handlers []func(*state.Snapshot)

	mu          sync.Mutex
	byID        map[state.ID]*state.Snapshot
	byWorkspace map[string]sets.Set[*state.Snapshot]
}

// Load reads the host's records. sharedChanged gets the id of each record that another host changes, and has to call
// Sync.
func Load(dir state.Dir, registry hosts.Registry, sharedChanged func(id string)) *Store {
	s := &Store{
		dir:         dir.Snapshots(),
		host:        registry.Name(),
		shared:      hosts.SharedRecords[state.Snapshot](registry, "snapshot", sharedChanged),
		byID:        map[state.ID]*state.Snapshot{},
		byWorkspace: map[string]sets.Set[*state.Snapshot]{},
	}
	all, err := s.dir.List()
	if err != nil {
		slog.Error("ignoring the snapshot records that cannot be read", "error", err)
	}
	for _, record := range all {
		s.index(record)
	}
	return s
}

// AddHandler registers a handler. For each record that changes, it is called once with the old version and once with
// the new. It runs under the Store's lock, so it must not block. AddHandler must be called before the Store is used.
func (s *Store) AddHandler(handler func(*state.Snapshot)) { s.handlers = append(s.handlers, handler) }

// KeyOf returns the key of the Cluster from which a snapshot was taken. For a vault's snapshot, the key has no name.
func KeyOf(record *state.Snapshot) kcpwatch.Key {
	return kcpwatch.Key{LogicalCluster: logicalcluster.Name(record.Owner.LogicalCluster), Name: record.ClusterName}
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

// Get returns a record, or nil.
func (s *Store) Get(id state.ID) *state.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byID[id]
}

// All returns every record.
func (s *Store) All() []*state.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.byID))
}

// InWorkspace returns a workspace's records.
func (s *Store) InWorkspace(workspace logicalcluster.Name) []*state.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byWorkspace[workspace.String()].UnsortedList()
}

// ForCluster returns the records under a Cluster's key, including those of earlier Clusters with the same name.
func (s *Store) ForCluster(key kcpwatch.Key) []*state.Snapshot {
	return slices.DeleteFunc(s.InWorkspace(key.LogicalCluster), func(r *state.Snapshot) bool { return KeyOf(r) != key })
}

// ForObject returns a Snapshot's record, or nil. While the provider is creating the Snapshot for a record, that record
// has no UID yet, and matches by name.
func (s *Store) ForObject(object *v1alpha1.Snapshot) (byName *state.Snapshot) {
	for _, r := range s.InWorkspace(logicalcluster.From(object)) {
		if r.Owner.UID == string(object.UID) {
			return r
		}
		if r.Owner.UID == "" && r.Owner.Name == object.Name && !r.MarkedForDeletion {
			byName = r
		}
	}
	return byName
}

// Add saves a new record.
func (s *Store) Add(record *state.Snapshot) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.save(record, "")
}

// Update has edit change a copy of the current version of a record, and saves that. It returns the record as it is
// afterwards, which is never nil.
func (s *Store) Update(record *state.Snapshot, edit func(*state.Snapshot)) (*state.Snapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	current, version := s.byID[record.ID], ""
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
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shared != nil {
		if err := s.shared.Delete(string(id)); err != nil {
			return err
		}
	}
	return s.removeLocal(id)
}

// The methods below are called under the lock.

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
		s.index(record)
	}
	return err
}

func (s *Store) removeLocal(id state.ID) error {
	err := os.RemoveAll(s.dir.RecordFile(id))
	if err == nil {
		s.unindex(id)
	}
	return err
}

func (s *Store) index(record *state.Snapshot) {
	s.unindex(record.ID)
	workspace := record.Owner.LogicalCluster
	if s.byWorkspace[workspace] == nil {
		s.byWorkspace[workspace] = sets.New[*state.Snapshot]()
	}
	s.byWorkspace[workspace].Insert(record)
	s.byID[record.ID] = record
	s.notify(record)
}

func (s *Store) unindex(id state.ID) {
	record := s.byID[id]
	if record == nil {
		return
	}
	delete(s.byID, id)
	if workspace := record.Owner.LogicalCluster; s.byWorkspace[workspace].Delete(record).Len() == 0 {
		delete(s.byWorkspace, workspace)
	}
	s.notify(record)
}

func (s *Store) notify(record *state.Snapshot) {
	for _, handler := range s.handlers {
		handler(record)
	}
}
