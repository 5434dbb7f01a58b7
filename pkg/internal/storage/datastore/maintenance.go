package datastore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	maintenanceInterval = 5 * time.Second
	// The apiserver compacts history after five to ten minutes. Once there is more than maxHistoryBytes of it, the
	// Store compacts all but the last minHistoryAge, which is enough for a paged list and for a watch that reconnects.
	maxHistoryBytes = 8 << 20
	minHistoryAge   = 30 * time.Second
)

// RunMaintenance expires keys, compacts the datastore and returns its free space to the disk, at intervals, until ctx
// ends.
func (s *Store) RunMaintenance(ctx context.Context) {
	// recent holds the current revision at each of the last ticks, oldest first.
	recent := make([]int64, minHistoryAge/maintenanceInterval)
	var prepared, failing bool
	wait.NonSlidingUntil(func() {
		current := s.feed.head.Load()
		var err error
		if !prepared { // This writes, so it must not keep a datastore on a full disk from opening.
			err = s.prepareExpiry(ctx, time.Now())
			prepared = err == nil
		}
		err = errors.Join(err, s.expire(ctx, time.Now()), s.maintain(ctx, recent[0]))
		recent = append(recent[1:], current)
		if err != nil && !failing && ctx.Err() == nil {
			slog.Warn("maintain the datastore", "error", err)
		}
		failing = err != nil
		s.health.observe(err)
	}, maintenanceInterval, ctx.Done())
}

// maintain compacts up to target if the history has grown too large, and returns free space to the disk.
func (s *Store) maintain(ctx context.Context, target int64) error {
	compacted, err := s.dialect.GetCompactRevision(ctx)
	if err != nil {
		return err
	}
	// Each update or deletion leaves about its own size behind as history. Both databases know a value's length without
	// reading it. 300 bytes is what a row takes in the indexes.
	const selectHistoryBytes = `SELECT
		coalesce(sum(300 + coalesce(length(value), 0) + coalesce(length(old_value), 0)), 0)
		FROM kine WHERE id > $1 AND created = 0`
	var historyBytes int64
	err = s.dialect.DB.QueryRowContext(ctx, selectHistoryBytes, compacted).Scan(&historyBytes)
	if err == nil && historyBytes > maxHistoryBytes {
		err = s.compactor.compact(ctx, target, stepDelay)
	}
	return errors.Join(err, s.source.trim(ctx, s.dialect.DB))
}

// Shrink drops the history of a datastore that is not open, and returns its free space to the disk. Each step is a
// transaction, so Shrink can be cancelled or killed at any point.
func Shrink(ctx context.Context, source Source) error {
	store, err := Open(ctx, source, false)
	if err != nil {
		return err
	}
	err = store.compactor.compact(ctx, store.feed.head.Load(), 0)
	store.Close()
	if err != nil {
		return fmt.Errorf("compact the datastore: %w", err)
	}
	return source.vacuum(ctx)
}
