// Package store keeps the records of a host's clusters: their folders, their names and their PostgreSQL databases.
package store

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Store finds the host's clusters by their Clusters' keys. Only the worker that holds a key writes that key's records.
type Store struct {
	Dir       state.Dir
	Databases Databases
	Aliases   *Aliases
	// NewKeys makes a new cluster's keys.
	NewKeys func(state.ID) (*state.Keys, error)

	mu sync.Mutex
	// byKey has several ids for a name whose earlier Clusters were deleted without being finalized.
	byKey map[kcpwatch.Key][]state.ID
	// indexed is false for an id whose record could not be read, so that the failure is logged only once.
	indexed map[state.ID]bool
	// owners has the owner of each cluster that is neither a spare nor an orphan.
	owners map[state.ID]state.Owner
	// footprints has an entry for each cluster but the empty spares.
	footprints map[state.ID]Footprint
	// reserved are the Clusters that count already, although their clusters are still being created.
	reserved sets.Set[types.UID]
}

// New returns a Store that knows no cluster until Scan is called.
func New(dir state.Dir, host *state.Host, server Postgres) *Store {
	return &Store{
		Dir:        dir,
		Databases:  Databases{Server: server, dir: dir},
		Aliases:    &Aliases{names: dir.Names(), host: host, holders: map[string]state.ID{}},
		NewKeys:    state.NewKeys,
		byKey:      map[kcpwatch.Key][]state.ID{},
		indexed:    map[state.ID]bool{},
		owners:     map[state.ID]state.Owner{},
		footprints: map[state.ID]Footprint{},
		reserved:   sets.New[types.UID](),
	}
}

// ObjectName returns the name by which the front finds a Cluster's cluster.
func ObjectName(key kcpwatch.Key) state.Name {
	return state.ObjectName(key.LogicalCluster.String(), key.Name)
}

// Scan indexes the clusters on disk that are not in the index yet, and returns them.
func (s *Store) Scan() ([]*state.Cluster, error) {
	ids, err := s.Dir.IDs()
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var found []*state.Cluster
	for _, id := range ids {
		indexed, tried := s.indexed[id]
		if indexed {
			continue
		}
		record, err := s.Dir.Cluster(id).Load()
		if err == nil && record.ID != id {
			err = errors.New("the folder is a copy of another cluster's")
		}
		if err != nil {
			s.indexed[id] = false
			if !tried {
				slog.Error("leaving a cluster's folder alone", "id", id, "error", err)
			}
			continue
		}
		s.indexLocked(record)
		s.Aliases.adopt(record)
		found = append(found, record)
	}
	return found, nil
}

// Load reads the records under a key.
func (s *Store) Load(key kcpwatch.Key) ([]*state.Cluster, error) {
	s.mu.Lock()
	ids := slices.Clone(s.byKey[key])
	s.mu.Unlock()
	// A folder that Scan could not read still belongs to this name, and may have been repaired since.
	if id, err := s.Dir.Names().Resolve(ObjectName(key)); err == nil && !slices.Contains(ids, id) {
		if _, err = s.Dir.Cluster(id).Load(); err == nil {
			ids = append(ids, id)
			_, err = s.Scan()
		}
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	var records []*state.Cluster
	for _, id := range ids {
		switch record, err := s.Dir.Cluster(id).Load(); {
		case errors.Is(err, os.ErrNotExist), err == nil && record.IsSpare():
			s.Forget(key, id) // a create or a claim has failed
		case err != nil:
			return nil, err
		default:
			records = append(records, record)
		}
	}
	return records, nil
}

// Create makes a cluster's folder and, on PostgreSQL, its database. With nil keys, the cluster gets new ones. Each of
// fill is called before anything can run the cluster.
func (s *Store) Create(
	ctx context.Context, record *state.Cluster, keys *state.Keys, fill ...func(state.ClusterDir) error,
) (err error) {
	if keys == nil {
		if keys, err = s.NewKeys(record.ID); err != nil {
			return err
		}
	}
	// Index the record first. If the write fails after its rename, the Cluster must not get a second cluster.
	s.Index(record)
	if !record.OnPostgres() {
		return s.Dir.Create(record, keys, fill...)
	}
	epoch := max(1, record.Epoch)
	first := func(dir state.ClusterDir) error { return s.Databases.Create(ctx, dir, record.ID, epoch) }
	last := func(dir state.ClusterDir) error {
		return s.Databases.Server.Push(context.WithoutCancel(ctx), dir, state.KeeperFiles)
	}
	return s.Databases.withMarker(ctx, record.ID, epoch, func() error {
		return s.Dir.Create(record, keys, append(slices.Insert(fill, 0, first), last)...)
	})
}

// Receive makes the folder of a cluster that comes from another host, with the files that fill writes.
func (s *Store) Receive(id state.ID, owner types.UID, fill func(state.ClusterDir) error) (*state.Cluster, error) {
	if _, err := state.ParseID(string(id)); err != nil {
		return nil, err
	}
	err := s.Dir.CreateWith(id, func(dir state.ClusterDir) error {
		if err := fill(dir); err != nil {
			return err
		}
		record, err := dir.Load()
		if err != nil {
			return err
		}
		if record.ID != id || record.Owner.UID != string(owner) {
			return errors.New("the files are another cluster's")
		}
		s.Index(record) // before the write, as in Create
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s.Dir.Cluster(id).Load()
}

// Save writes a record. For a spare, this write is what gives it to the record's owner.
func (s *Store) Save(record *state.Cluster) error {
	s.Index(record) // before the write, as in Create
	return s.Dir.Cluster(record.ID).Save(record)
}

// Remove removes a cluster's folder. The caller holds its keeper's lock.
func (s *Store) Remove(record *state.Cluster) error {
	if err := s.Dir.Remove(record.ID); err != nil {
		return err
	}
	s.Forget(kcpwatch.KeyOfOwner(record.Owner), record.ID)
	return nil
}
