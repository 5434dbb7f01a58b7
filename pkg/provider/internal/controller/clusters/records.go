package clusters

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// records finds the host's clusters by their objects' names. Only the worker that holds a key
// writes that key's records.
type records struct {
	dir       state.Dir
	aliases   *aliases
	databases databases

	mu sync.Mutex
	// byKey holds several ids for a name whose earlier objects went without being finalized.
	byKey map[kcpwatch.Key][]state.ID
	// seen is false for an id whose file could not be read, which is then logged only once.
	seen map[state.ID]bool
	// owners holds the owner of each cluster that is neither a spare nor an orphan.
	owners map[state.ID]state.Owner
	// reserved holds the objects whose clusters count already, though they are still being made.
	reserved sets.Set[types.UID]
}

func newRecords(dir state.Dir, names *Names, server postgres.Server) *records {
	return &records{
		dir: dir, aliases: &aliases{dir: dir, names: names}, databases: databases{dir, server},
		byKey: map[kcpwatch.Key][]state.ID{}, seen: map[state.ID]bool{}, owners: map[state.ID]state.Owner{},
		reserved: sets.New[types.UID](),
	}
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
			r.seen[id] = false
			if !tried {
				slog.Error("leaving a cluster's folder alone", "id", id, "error", err)
			}
			continue
		}
		r.index(record)
		if record.Lifecycle == state.Active {
			// Before any worker runs, so that a name stays with the cluster that had it.
			own := func(name string) bool { return strings.HasPrefix(name, string(id)+".") }
			if _, err := r.aliases.assign(id, slices.DeleteFunc(slices.Clone(record.ServerNames), own)); err != nil {
				slog.Error("bind a cluster's names", record.LogAttr(), "error", err)
			}
		}
		found = append(found, record)
	}
	return found, nil
}

// living returns the workspace of each cluster that counts, by its object's UID.
func (r *records) living() map[string]policies.Holder {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := make(map[string]policies.Holder, len(r.owners))
	for _, owner := range r.owners {
		all[owner.UID] = policies.Holder{In: logicalcluster.Name(owner.LogicalCluster)}
	}
	return all
}

func (r *records) reserve(uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reserved.Insert(uid)
}

func (r *records) unreserve(uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reserved.Delete(uid)
}

// count returns how many clusters there are, with those that are reserved.
func (r *records) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.reserved.Len()
	for _, owner := range r.owners {
		if !r.reserved.Has(types.UID(owner.UID)) {
			n++
		}
	}
	return n
}

func (r *records) index(record *state.Cluster) {
	if record.Lifecycle == state.Spare || record.Lifecycle == state.Orphaned {
		delete(r.owners, record.ID)
	} else {
		r.owners[record.ID] = record.Owner
	}
	r.seen[record.ID] = true
	if record.Lifecycle != state.Spare && !slices.Contains(r.byKey[keyOf(record)], record.ID) {
		r.byKey[keyOf(record)] = append(r.byKey[keyOf(record)], record.ID)
	}
}

func objectName(key kcpwatch.Key) state.Name {
	return state.ObjectName(key.LogicalCluster.String(), key.Name)
}

// unname frees a cluster's names. A failure is only logged: a name that stays leads to a cluster that refuses to start.
func (r *records) unname(key kcpwatch.Key, id state.ID) {
	_, err := r.aliases.assign(id, nil)
	if err := errors.Join(err, r.dir.Names().Unbind(objectName(key), id)); err != nil {
		slog.Error("free a cluster's names", "workspace", key.LogicalCluster, "cluster", key.Name, "id", id, "error", err)
	}
}

func (r *records) forget(key kcpwatch.Key, id state.ID) {
	r.unname(key, id)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.seen, id)
	delete(r.owners, id)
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
	if id, err := r.dir.Names().Resolve(objectName(key)); err == nil && !slices.Contains(ids, id) {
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

func (r *records) note(record *state.Cluster) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.index(record)
}

// create makes a cluster with new keys.
func (r *records) create(ctx context.Context, record *state.Cluster, fill ...func(state.ClusterDir) error) error {
	keys, err := state.NewKeys(record.ID)
	if err != nil {
		return err
	}
	return r.createWithKeys(ctx, record, keys, fill...)
}

func (r *records) createWithKeys(ctx context.Context, record *state.Cluster, keys *state.Keys, fill ...func(state.ClusterDir) error) error {
	r.note(record) // first: if Create fails after its rename, the object must not get a second cluster
	if !record.OnPostgres() {
		return r.dir.Create(record, keys, fill...)
	}
	first := func(dir state.ClusterDir) error { return r.databases.create(ctx, dir, record.ID, max(1, record.Epoch)) }
	last := func(dir state.ClusterDir) error {
		return postgres.Push(context.WithoutCancel(ctx), dir, state.KeeperFiles)
	}
	return r.databases.whileMaking(ctx, record.ID, max(1, record.Epoch), func() error {
		return r.dir.Create(record, keys, append(slices.Insert(fill, 0, first), last)...)
	})
}

// receive makes the folder of an object's cluster that another host has had.
func (r *records) receive(id state.ID, owner types.UID, fill func(state.ClusterDir) error) (record *state.Cluster, err error) {
	if _, err := state.ParseID(string(id)); err != nil {
		return nil, err
	}
	err = r.dir.CreateWith(id, func(dir state.ClusterDir) (err error) {
		if err = fill(dir); err == nil {
			record, err = dir.Load()
		}
		if err == nil && (record.ID != id || record.Owner.UID != string(owner)) {
			err = errors.New("the files are another cluster's")
		} else if err == nil {
			r.note(record) // first, as in create
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return record, nil
}

// save writes a record. For a spare, that write is what gives it to the record's owner.
func (r *records) save(record *state.Cluster) error {
	r.note(record) // first, as in create
	return r.dir.Cluster(record.ID).Save(record)
}

func (r *records) remove(record *state.Cluster) error {
	if err := r.dir.Remove(record.ID); err != nil {
		return err
	}
	r.forget(keyOf(record), record.ID)
	return nil
}
