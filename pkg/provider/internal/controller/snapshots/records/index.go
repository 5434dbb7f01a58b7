package records

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// index holds the records in memory. Its lock serves the whole host, so it is never held during a write.
type index struct {
	handlers []func(*state.Snapshot)

	mu     sync.Mutex
	byID   map[state.ID]*state.Snapshot
	byTerm map[term]sets.Set[*state.Snapshot]
}

// term is something by which a record is found in its workspace.
type term struct {
	workspace logicalcluster.Name
	field     field
	value     string
}

type field int

const (
	anyRecord field = iota
	clusterName
	ownerUID
	// futureOwnerName is the name of the Snapshot that the provider is creating for a record.
	futureOwnerName
	deletedClusterName
)

func termsOf(record *state.Snapshot) []term {
	workspace, owner := KeyOf(record).LogicalCluster, record.Owner
	terms := []term{{workspace, anyRecord, ""}, {workspace, clusterName, record.ClusterName}}
	switch {
	case owner.UID != "":
		terms = append(terms, term{workspace, ownerUID, owner.UID})
	case owner.Name != "" && !record.MarkedForDeletion:
		terms = append(terms, term{workspace, futureOwnerName, owner.Name})
	}
	if record.IsDeletedCluster() {
		terms = append(terms, term{workspace, deletedClusterName, DeletedClusterKey(record).Name})
	}
	return terms
}

// KeyOf returns the key of the Cluster from which a snapshot was taken. For a vault's snapshot, the key has no name.
func KeyOf(record *state.Snapshot) kcpwatch.Key {
	return kcpwatch.Key{LogicalCluster: logicalcluster.Name(record.Owner.LogicalCluster), Name: record.ClusterName}
}

// DeletedClusterKey returns the key of the DeletedCluster that shows a deleted cluster's record.
func DeletedClusterKey(record *state.Snapshot) kcpwatch.Key {
	key := KeyOf(record)
	key.Name = fmt.Sprintf("%s-%.8s", record.ClusterName, record.ID)
	return key
}

// AddHandler registers a handler. For each record that changes, it is called once with the old version and once with
// the new. It runs under the host-wide lock, so it must not block. AddHandler must be called before the Store is used.
func (x *index) AddHandler(handler func(*state.Snapshot)) { x.handlers = append(x.handlers, handler) }

// Get returns a record, or nil.
func (x *index) Get(id state.ID) *state.Snapshot {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.byID[id]
}

// All returns every record.
func (x *index) All() []*state.Snapshot {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Values(x.byID))
}

// InWorkspace returns a workspace's records.
func (x *index) InWorkspace(workspace logicalcluster.Name) []*state.Snapshot {
	return x.list(term{workspace, anyRecord, ""})
}

// ForCluster returns the records under a Cluster's key, including those of earlier Clusters with the same name.
func (x *index) ForCluster(key kcpwatch.Key) []*state.Snapshot {
	return x.list(term{key.LogicalCluster, clusterName, key.Name})
}

// ForObject returns a Snapshot's record, or nil. While the provider is creating the Snapshot for a record, that record
// has no UID yet, and matches by name. It then also takes the provider's label, which a developer cannot set.
func (x *index) ForObject(object *v1alpha1.Snapshot) *state.Snapshot {
	workspace := logicalcluster.From(object)
	byUID := term{workspace, ownerUID, string(object.UID)}
	if cause := object.Labels[v1alpha1.CauseLabel]; cause == v1alpha1.CauseRecovery || cause == v1alpha1.CauseRestore {
		return x.first(byUID, term{workspace, futureOwnerName, object.Name})
	}
	return x.first(byUID)
}

// ForDeletedCluster returns the record that a DeletedCluster shows, or nil.
func (x *index) ForDeletedCluster(key kcpwatch.Key) *state.Snapshot {
	return x.first(term{key.LogicalCluster, deletedClusterName, key.Name})
}

func (x *index) list(t term) []*state.Snapshot {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.byTerm[t].UnsortedList()
}

// first returns a record of the first term that has any, or nil.
func (x *index) first(terms ...term) *state.Snapshot {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, t := range terms {
		for record := range x.byTerm[t] {
			return record
		}
	}
	return nil
}

// put adds a record, or replaces the one with its id.
func (x *index) put(record *state.Snapshot) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.dropLocked(record.ID)
	x.byID[record.ID] = record
	for _, t := range termsOf(record) {
		if x.byTerm[t] == nil {
			x.byTerm[t] = sets.New[*state.Snapshot]()
		}
		x.byTerm[t].Insert(record)
	}
	x.notify(record)
}

func (x *index) drop(id state.ID) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.dropLocked(id)
}

func (x *index) dropLocked(id state.ID) {
	record := x.byID[id]
	if record == nil {
		return
	}
	delete(x.byID, id)
	for _, t := range termsOf(record) {
		if x.byTerm[t].Delete(record).Len() == 0 {
			delete(x.byTerm, t)
		}
	}
	x.notify(record)
}

func (x *index) notify(record *state.Snapshot) {
	for _, handler := range x.handlers {
		handler(record)
	}
}
