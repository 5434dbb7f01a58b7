package snapshotdata

import (
	"context"
	"log/slog"
	"time"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
)

const syncRetryDelay = 15 * time.Second

// SyncRecords compares this host's records with the shared ones. It is called once the host has joined.
func (s *Store) SyncRecords() {
	if s.multiHost {
		for _, record := range s.Records.All() {
			s.syncRecord(string(record.ID))
		}
	}
}

// syncRecord makes this host's record match the shared one, and retries in the background if that fails.
func (s *Store) syncRecord(name string) {
	id, err := state.ParseID(name)
	if err != nil {
		return
	}
	record, inStore := s.Records.Get(id), false
	if record != nil && record.Stored && !record.MarkedForDeletion && !s.Records.IsShared(id) {
		inStore, err = s.isInStore(context.Background(), record)
	}
	if err == nil {
		record, err = s.Records.Sync(id, inStore)
	}
	if err != nil {
		slog.Error("share a snapshot's record", "id", id, "error", err)
		time.AfterFunc(syncRetryDelay, func() { s.syncRecord(name) })
		return
	}
	if record != nil {
		s.kcp.EnqueueWorkspace(records.KeyOf(record).LogicalCluster) // A Cluster may be waiting for the record.
	}
}
