package snapshots

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

var errGone = errors.New("the snapshot has been deleted")

// ledger holds the records, as they are on disk. One that it hands out is never changed.
type ledger struct {
	dir state.Dir
	// host is empty on a lone host, which does not use shared.
	host   string
	shared hosts.Records[state.Snapshot]
	// deletedChanged hears of a workspace in which the record of a deleted cluster has changed. It must not block.
	deletedChanged func(logicalcluster.Name)

	mu sync.Mutex
	// records is indexed by the owner's logical cluster and then by id. homes gives each id's logical cluster.
	records map[string]map[state.ID]*state.Snapshot
	homes   map[state.ID]string
}

func loadLedger(dir state.Dir) *ledger {
	l := &ledger{dir: dir, deletedChanged: func(logicalcluster.Name) {}, records: map[string]map[state.ID]*state.Snapshot{}, homes: map[state.ID]string{}}
	all, err := dir.Snapshots().List()
	if err != nil {
		slog.Error("leaving snapshots' records alone", "error", err)
	}
	for _, record := range all {
		l.index(record)
	}
	return l
}

func keyOf(record *state.Snapshot) kcpwatch.Key {
	return kcpwatch.Key{LogicalCluster: logicalcluster.Name(record.Owner.LogicalCluster), Name: record.ClusterName}
}

func (l *ledger) index(record *state.Snapshot) {
	l.unindex(record.ID)
	home := record.Owner.LogicalCluster
	if l.records[home] == nil {
		l.records[home] = map[state.ID]*state.Snapshot{}
	}
	l.records[home][record.ID], l.homes[record.ID] = record, home
	if record.IsDeletedCluster() {
		l.deletedChanged(logicalcluster.Name(home))
	}
}

func (l *ledger) unindex(id state.ID) {
	home := l.homes[id]
	if record := l.find(id); record != nil && record.IsDeletedCluster() {
		l.deletedChanged(logicalcluster.Name(home))
	}
	delete(l.records[home], id)
	if len(l.records[home]) == 0 {
		delete(l.records, home)
	}
	delete(l.homes, id)
}

// find is called under the lock.
func (l *ledger) find(id state.ID) *state.Snapshot { return l.records[l.homes[id]][id] }

func (l *ledger) get(id state.ID) *state.Snapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.find(id)
}

func (l *ledger) all() (all []*state.Snapshot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, records := range l.records {
		all = slices.AppendSeq(all, maps.Values(records))
	}
	return all
}

// in returns a workspace's records.
func (l *ledger) in(workspace logicalcluster.Name) []*state.Snapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.records[workspace.String()]))
}

func (l *ledger) under(key kcpwatch.Key) []*state.Snapshot {
	return slices.DeleteFunc(l.in(key.LogicalCluster), func(r *state.Snapshot) bool { return r.ClusterName != key.Name })
}

// of returns a Snapshot's record, or nil. A record whose Snapshot the provider is creating has no UID yet, and matches
// by name.
func (l *ledger) of(object metav1.Object) (found *state.Snapshot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.records[logicalcluster.From(object).String()] {
		if r.Owner.UID == string(object.GetUID()) {
			return r
		} else if r.Owner.UID == "" && r.Owner.Name == object.GetName() && !r.MarkedForDeletion {
			found = r
		}
	}
	return found
}

func (l *ledger) add(record *state.Snapshot) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.save(record, "")
}

// save writes a record. With several hosts, it fails if the shared one is no longer at version.
func (l *ledger) save(record *state.Snapshot, version string) error {
	if l.host != "" {
		record.Host = cmp.Or(record.Host, l.host)
		if err := l.shared.Put(string(record.ID), record, version); err != nil {
			return err
		}
	}
	return l.keep(record)
}

// keep writes this host's file. That is only a copy, if the record is shared.
func (l *ledger) keep(record *state.Snapshot) error {
	if reflect.DeepEqual(record, l.find(record.ID)) {
		return nil
	}
	err := state.Write(l.dir.Snapshots().RecordFile(record.ID), record)
	if err != nil && l.host == "" {
		return err
	} else if err != nil {
		slog.Warn("save a snapshot's record", record.LogAttr(), "id", record.ID, "error", err)
	}
	l.index(record)
	return nil
}

// change returns the record as it is afterwards.
func (l *ledger) change(was *state.Snapshot, edit func(*state.Snapshot)) (*state.Snapshot, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, version := l.find(was.ID), ""
	if l.host != "" {
		now, version = l.shared.Get(string(was.ID))
	}
	if now == nil {
		return was, errGone
	}
	next := *now
	edit(&next)
	if reflect.DeepEqual(&next, now) {
		return now, nil
	} else if err := l.save(&next, version); err != nil {
		return now, err
	}
	return &next, nil
}

func (l *ledger) remove(id state.ID) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.host != "" {
		if err := l.shared.Delete(string(id)); err != nil {
			return err
		}
	}
	return l.forget(id)
}

func (l *ledger) forget(id state.ID) error {
	err := os.RemoveAll(l.dir.Snapshots().RecordFile(id))
	if err == nil {
		l.unindex(id)
	}
	return err
}
