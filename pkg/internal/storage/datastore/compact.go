package datastore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

const (
	// compactStep revisions go in one transaction, for which writes wait.
	compactStep = 100
	// breather lets waiting writes in between two steps: SQLite has no queue for its lock.
	breather = 10 * time.Millisecond

	tidyInterval = 5 * time.Second
	// The apiserver has history dropped after five to ten minutes. Once there is more than maxHistory of
	// it, all goes but the last leastHistory, which covers a paged list and a watch that dials again.
	maxHistory   = 8 << 20
	leastHistory = 30 * time.Second
)

// compact is not kine's own, which ends the process if a commit fails, as on a full disk.
func (s *Store) compact(ctx context.Context, to int64, pause time.Duration) error {
	for ; ; time.Sleep(pause) {
		if more, err := s.compactSome(ctx, to); !more || err != nil {
			return err
		}
	}
}

func (s *Store) compactSome(ctx context.Context, to int64) (more bool, err error) {
	s.compacting.Lock()
	defer s.compacting.Unlock()
	tx, err := s.dialect.BeginTx(ctx, nil)
	if err != nil {
		return false, err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	done, err := tx.GetCompactRevision(ctx)
	if err != nil || done >= to {
		return false, err
	}
	next := min(done+compactStep, to)
	if _, err := tx.Compact(ctx, done, next); err != nil {
		return false, err
	} else if err := tx.SetCompactRevision(ctx, next); err != nil {
		return false, err
	}
	return next < to, tx.Commit()
}

// Tidy keeps an open datastore small, until ctx ends.
func (s *Store) Tidy(ctx context.Context) {
	tick := time.NewTicker(tidyInterval)
	defer tick.Stop()
	// The revisions at the last ticks, oldest first.
	recent := make([]int64, leastHistory/tidyInterval)
	for failed := false; ; {
		now, err := s.backend.CurrentRevision(ctx)
		if err == nil {
			err = s.tidy(ctx, recent[0])
			recent = append(recent[1:], now)
		}
		if err != nil && !failed && ctx.Err() == nil {
			slog.Warn("keep the datastore small", "error", err)
		}
		failed = err != nil
		s.health.observe(err)
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}

// tidy may drop the history up to a revision.
func (s *Store) tidy(ctx context.Context, upTo int64) error {
	done, err := s.dialect.GetCompactRevision(ctx)
	if err != nil {
		return err
	}
	var history int64
	// Each update or deletion has left about its own size behind. Both servers know a value's length without
	// reading it, and the number is what a row takes in the indexes.
	const weigh = "SELECT coalesce(sum(300 + coalesce(length(value), 0) + coalesce(length(old_value), 0)), 0) FROM kine WHERE id > $1 AND created = 0"
	if err = s.db.QueryRowContext(ctx, weigh, done).Scan(&history); err == nil && history > maxHistory {
		err = s.compact(ctx, upTo, breather)
	}
	return errors.Join(err, s.source.trim(ctx, s.db))
}

// Shrink drops the history of a datastore that is not open, and returns its free space to the disk.
// Each step is a transaction, so it can be called off or killed.
func Shrink(ctx context.Context, source Source) error {
	store, err := Open(ctx, source, false)
	if err != nil {
		return err
	}
	current, err := store.backend.CurrentRevision(ctx)
	if err == nil {
		err = store.compact(ctx, current, 0)
	}
	store.Close()
	if err != nil {
		return fmt.Errorf("compact the datastore: %w", err)
	}
	return source.vacuum(ctx)
}
