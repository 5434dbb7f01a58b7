package snapshotdata

import (
	"context"
	"log/slog"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

const (
	syncRetryDelay = 15 * time.Second
	// maxSyncRequests bounds the requests to the store for the records that kcp has lost.
	maxSyncRequests = 4
	// maxStartDelay is how long a provider that starts waits for those requests.
	maxStartDelay = 10 * time.Second
)

// SyncRecords compares this host's records with the shared ones. It is called once the host has joined. What the store
// has not answered within maxStartDelay is left to the retries.
func (s *Store) SyncRecords() {
	if !s.multiHost {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), maxStartDelay)
	defer cancel()
	for _, record := range s.Records.All() {
		s.syncRecord(ctx, record.ID)
	}
}

// sharedChanged is called by the one goroutine that watches all of the installation's shared records, which must not
// wait for the store.
func (s *Store) sharedChanged(name string) {
	switch id, err := state.ParseID(name); {
	case err != nil:
	case s.mayBeLost(s.Records.Get(id)):
		go s.syncRecord(context.Background(), id)
	default:
		s.syncRecord(context.Background(), id)
	}
}

// mayBeLost is true if only the store can tell whether a snapshot has been destroyed, or kcp has lost its record.
func (s *Store) mayBeLost(record *state.Snapshot) bool {
	return record != nil && record.Stored && !record.MarkedForDeletion && !s.Records.IsShared(record.ID)
}

// syncRecord makes this host's record match the shared one, and retries in the background if that fails.
func (s *Store) syncRecord(ctx context.Context, id state.ID) {
	var (
		inStore bool
		err     error
	)
	record := s.Records.Get(id)
	if s.mayBeLost(record) {
		inStore, err = s.askStore(ctx, record)
	}
	if err == nil {
		record, err = s.Records.Sync(id, inStore)
	}
	if err != nil {
		slog.Error("share a snapshot's record", "id", id, "error", err)
		time.AfterFunc(syncRetryDelay, func() { s.syncRecord(context.Background(), id) })
		return
	}
	if record == nil {
		return
	}
	for _, cluster := range s.kcp.Cache.Clusters(records.KeyOf(record).LogicalCluster) {
		if mayWaitFor(cluster, record) {
			s.kcp.Enqueue(kcpwatch.KeyOf(cluster))
		}
	}
}

func mayWaitFor(cluster *v1alpha1.Cluster, record *state.Snapshot) bool {
	_, isUndeleted := cluster.Annotations[v1alpha1.UndeletedFromAnnotation]
	hasSource := cluster.Spec.From.Snapshot != "" || cluster.Spec.Restore.Snapshot != ""
	return cluster.Name == record.ClusterName || isUndeleted || hasSource
}

func (s *Store) askStore(ctx context.Context, record *state.Snapshot) (inStore bool, err error) {
	if record.Store == "" {
		return false, nil
	}
	release, err := s.syncLimiter.Acquire(ctx, record.Owner.LogicalCluster)
	if err != nil {
		return false, err
	}
	defer release()
	return s.isInStore(ctx, record)
}
