package snapshots

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
)

// With several hosts, each has every record. The one that tends a Cluster's name acts on its snapshots, and
// the one that has taken a snapshot puts it in the store.

// counted lists those of the installation's snapshots that a Policy counts. It does not count those that
// restores have taken.
func (c *Controller) counted() map[string]policies.Holder {
	all := map[string]policies.Holder{}
	for _, record := range c.ledger.all() {
		if key := keyOf(record); !record.MarkedForDeletion && !record.Recoverable() && record.DeleteObjectAt.IsZero() {
			all[record.Owner.UID] = policies.Holder{In: key.LogicalCluster, Elsewhere: !c.config.Hosts.OwnsCluster(key)}
		}
	}
	return all
}

// elsewhere reports whether a snapshot's only copy is on another host.
func (c *Controller) elsewhere(record *state.Snapshot) bool {
	return !record.Stored && record.Host != "" && record.Host != c.config.Hosts.Name()
}

// Join compares this host's records with the other hosts', once those are known.
func (c *Controller) Join() {
	if c.config.Hosts.MultiHost() {
		for _, record := range c.ledger.all() {
			c.hear(string(record.ID))
		}
	}
}

// hear follows another host's change to a record.
func (c *Controller) hear(name string) {
	id, err := state.ParseID(name)
	if err != nil {
		return
	}
	own, stored := c.ledger.get(id), false
	if own != nil && own.Stored && !own.MarkedForDeletion && !c.ledger.shared.Has(name) {
		stored, err = c.isInStore(context.Background(), own)
	}
	var record *state.Snapshot
	if err == nil {
		record, err = c.ledger.follow(id, stored)
	}
	if err != nil {
		slog.Error("share a snapshot's record", "id", id, "error", err)
		time.AfterFunc(maxRetryPause, func() { c.hear(name) })
	} else if record != nil {
		c.queue.Add(keyOf(record))
		c.config.KCP.EnqueueWorkspace(keyOf(record).LogicalCluster) // a Cluster may wait for it
	}
}

// follow makes this host's record of a snapshot match the shared one. If there is none, either another host has destroyed
// the snapshot or kcp has lost the record. So one whose data is on this host, or still stored, is shared again, and any
// other is forgotten.
func (l *ledger) follow(id state.ID, stored bool) (*state.Snapshot, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	shared, version := l.shared.Get(string(id))
	own, data := l.find(id), filepath.Join(l.dir.Snapshots().Dir(), state.SnapshotName(id))
	switch {
	case shared != nil && own != nil && own.Host == "" && shared.Host != l.host: // another host has taken it too
		return shared, errors.Join(os.RemoveAll(data), l.keep(shared))
	case shared != nil:
		return shared, l.keep(shared)
	case own == nil || version != "":
		return nil, nil
	case stored || own.Host == "" || (own.Host == l.host && !own.Stored && !own.MarkedForDeletion):
		next := *own
		next.Stored = own.Stored && own.Store != "" // a lone host's own folder is no store for the others
		return &next, l.save(&next, "")
	}
	return own, errors.Join(os.RemoveAll(data), l.forget(id))
}

// hold keeps a new record that kcp may or may not have taken, until follow has settled that.
func (l *ledger) hold(record *state.Snapshot) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	record.Host = ""
	err := state.Write(l.dir.Snapshots().RecordFile(record.ID), record)
	if err == nil {
		l.index(record)
	}
	return err
}
