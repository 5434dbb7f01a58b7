package cluster

import (
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// records finds the host's clusters by their objects' names. Only the worker that holds a key
// writes that key's records.
type records struct {
	dir     state.Dir
	aliases *aliases

	mu sync.Mutex
	// byKey holds several ids for a name whose earlier objects went without being finalized.
	byKey map[kcpwatch.Key][]state.ID
	// seen is false for an id whose file could not be read, which is then logged only once.
	seen map[state.ID]bool
}

func newRecords(dir state.Dir, names *Names) *records {
	return &records{dir: dir, aliases: &aliases{dir: dir, names: names}, byKey: map[kcpwatch.Key][]state.ID{}, seen: map[state.ID]bool{}}
}

func keyOf(record *state.Cluster) kcpwatch.Key {
	return kcpwatch.Key{LogicalCluster: logicalcluster.Name(record.Owner.LogicalCluster), Name: record.Owner.Name}
}

// scan indexes the clusters on disk that are not in the index yet, and returns them.
func (r *records) scan() ([]*state.Cluster, error) {
	ids, err := r.dir.IDs()
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var found []*state.Cluster
	for _, id := range ids {
		indexed, tried := r.seen[id]
		if indexed {
			continue
		}
		record, err := r.dir.Cluster(id).Load()
		if err == nil && record.ID != id {
			err = errors.New("the folder is a copy of another cluster's")
		}
		if err != nil {
			if r.seen[id] = false; !tried {
				slog.Error("leaving a cluster's folder alone", "id", id, "error", err)
			}
			continue
		}
		r.index(record)
		if record.Lifecycle == state.Active {
			// Before any worker runs, so that a name stays with the cluster that had it.
			own := func(name string) bool { return strings.HasPrefix(name, string(id)+".") }
			if _, err := r.aliases.assign(id, slices.DeleteFunc(slices.Clone(record.ServerNames), own)); err != nil {
				slog.Error("bind a cluster's names", "id", id, "error", err)
			}
		}
		found = append(found, record)
	}
	return found, nil
}

func (r *records) index(record *state.Cluster) {
	if r.seen[record.ID] = true; record.Lifecycle != state.Spare && !slices.Contains(r.byKey[keyOf(record)], record.ID) {
		r.byKey[keyOf(record)] = append(r.byKey[keyOf(record)], record.ID)
	}
}

func objectName(key kcpwatch.Key) state.Name {
	return state.ObjectName(key.LogicalCluster.String(), key.Name)
}

// unname frees a cluster's names. One that stays behind leads to a cluster that refuses to start.
func (r *records) unname(key kcpwatch.Key, id state.ID) {
	_, err := r.aliases.assign(id, nil)
	if err := errors.Join(err, r.dir.Unbind(objectName(key), id)); err != nil {
		slog.Error("free a cluster's names", "id", id, "error", err)
	}
}

func (r *records) forget(key kcpwatch.Key, id state.ID) {
	r.unname(key, id)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.seen, id)
	if r.byKey[key] = slices.DeleteFunc(r.byKey[key], func(other state.ID) bool { return other == id }); len(r.byKey[key]) == 0 {
		delete(r.byKey, key)
	}
}

func (r *records) keys() []kcpwatch.Key {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.byKey))
}

// load reads the records under a key.
func (r *records) load(key kcpwatch.Key) ([]*state.Cluster, error) {
	r.mu.Lock()
	ids := slices.Clone(r.byKey[key])
	r.mu.Unlock()
	// A folder that scan could not read is still this name's, and may still serve.
	if id, err := r.dir.Resolve(objectName(key)); err == nil && !slices.Contains(ids, id) {
		if _, err := r.dir.Cluster(id).Load(); err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		} else if err == nil {
			if _, err := r.scan(); err != nil {
				return nil, err
			}
			ids = append(ids, id)
		}
	}
	var all []*state.Cluster
	for _, id := range ids {
		record, err := r.dir.Cluster(id).Load()
		if errors.Is(err, os.ErrNotExist) || (err == nil && record.Lifecycle == state.Spare) { // a claim that failed
			r.forget(key, id)
			continue
		} else if err != nil {
			return nil, err
		}
		all = append(all, record)
	}
	return all, nil
}

func (r *records) create(record *state.Cluster, fill ...func(state.ClusterDir) error) error {
	keys, err := state.NewKeys(record.ID)
	if err != nil {
		return err
	}
	// Indexed first: if Create fails after its rename, the object must not get a second cluster.
	r.mu.Lock()
	r.index(record)
	r.mu.Unlock()
	return r.dir.Create(record, keys, fill...)
}

// adopt gives a spare to the record's owner.
func (r *records) adopt(record *state.Cluster) error {
	r.mu.Lock()
	r.index(record) // first, as in create
	r.mu.Unlock()
	return r.save(record)
}

func (r *records) save(record *state.Cluster) error { return r.dir.Cluster(record.ID).Save(record) }

func (r *records) remove(record *state.Cluster) error {
	if err := r.dir.Remove(record.ID); err != nil {
		return err
	}
	r.forget(keyOf(record), record.ID)
	return nil
}
