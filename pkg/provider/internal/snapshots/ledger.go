package snapshots

import (
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

var errGone = errors.New("the snapshot has been deleted")

// ledger holds the records, as they are on disk. One that it hands out is never changed.
type ledger struct {
	dir state.Dir

	mu sync.Mutex
	// records are by their owner's logical cluster, and homes holds that for each.
	records map[string]map[state.ID]*state.Snapshot
	homes   map[state.ID]string
}

func loadLedger(dir state.Dir) *ledger {
	l := &ledger{dir: dir, records: map[string]map[state.ID]*state.Snapshot{}, homes: map[state.ID]string{}}
	all, err := dir.Snapshots()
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
}

func (l *ledger) unindex(id state.ID) {
	home := l.homes[id]
	if delete(l.records[home], id); len(l.records[home]) == 0 {
		delete(l.records, home)
	}
	delete(l.homes, id)
}

func (l *ledger) get(id state.ID) *state.Snapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.records[l.homes[id]][id]
}

func (l *ledger) all() (all []*state.Snapshot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, records := range l.records {
		all = slices.AppendSeq(all, maps.Values(records))
	}
	return all
}

func (l *ledger) under(key kcpwatch.Key) []*state.Snapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(l.records[key.LogicalCluster.String()])), func(r *state.Snapshot) bool { return r.ClusterName != key.Name })
}

// of returns an object's record, or nil. One that the operator is bringing back waits for an object of its name.
func (l *ledger) of(object metav1.Object) (found *state.Snapshot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.records[logicalcluster.From(object).String()] {
		if r.Owner.UID == string(object.GetUID()) {
			return r
		} else if r.Owner.UID == "" && r.Owner.Name == object.GetName() && !r.Doomed {
			found = r
		}
	}
	return found
}

func (l *ledger) add(record *state.Snapshot) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.save(record)
}

func (l *ledger) save(record *state.Snapshot) error {
	err := state.Write(l.dir.SnapshotFile(record.ID), record)
	if err == nil {
		l.index(record)
	}
	return err
}

// change returns the record as it is afterwards.
func (l *ledger) change(was *state.Snapshot, edit func(*state.Snapshot)) (*state.Snapshot, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.records[l.homes[was.ID]][was.ID]
	if now == nil {
		return was, errGone
	}
	next := *now
	if edit(&next); next == *now {
		return now, nil
	} else if err := l.save(&next); err != nil {
		return now, err
	}
	return &next, nil
}

func (l *ledger) remove(id state.ID) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := os.RemoveAll(l.dir.SnapshotFile(id))
	if err == nil {
		l.unindex(id)
	}
	return err
}
