package datastore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/k3s-io/kine/pkg/server"
)

const (
	// compactStep revisions go in one transaction, for which writes wait.
	compactStep = 100
	// returnStep pages go back to the disk in one.
	returnStep = 1000
	// breather lets waiting writes in between two steps: SQLite has no queue for its lock.
	breather = 10 * time.Millisecond

	tidyInterval = 5 * time.Second
	// The apiserver has history dropped after five to ten minutes. Once there is more than maxHistory of
	// it, all goes but the last leastHistory, which covers a paged list and a watch that dials again.
	maxHistory   = 8 << 20
	leastHistory = 30 * time.Second
	// maxFree is left in the file for the next writes.
	maxFree = 4 << 20
	// maxLog is twice what SQLite lets the write-ahead log reach while no read is in its way.
	maxLog = 8 << 20

	// returnsSpace applies to a new file at once, and to any other at its next VACUUM.
	returnsSpace = "PRAGMA auto_vacuum=INCREMENTAL"
)

// stepwise is the backend that the apiserver sees.
type stepwise struct {
	server.Backend
	store *Store
}

// Compact also succeeds if Tidy has been there first.
func (s stepwise) Compact(ctx context.Context, revision int64) (int64, error) {
	current, err := s.CurrentRevision(ctx)
	if err == nil && revision > current {
		return 0, server.ErrFutureRev
	} else if err == nil {
		err = s.store.compact(ctx, revision, breather)
	}
	return current, err
}

// compact is not kine's own, which ends the process if a commit fails, as on a full disk.
func (s *Store) compact(ctx context.Context, to int64, pause time.Duration) error {
	for ; ; time.Sleep(pause) {
		if more, err := s.compactSome(ctx, to); !more || err != nil {
			return err
		}
	}
}

func (s *Store) compactSome(ctx context.Context, to int64) (more bool, err error) {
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
	var history float64
	// Each update or deletion has left about its own size behind. SQLite knows a value's length without
	// reading it, and the number is what a row takes in the indexes.
	const weigh = "SELECT total(300 + ifnull(length(value), 0) + ifnull(length(old_value), 0)) FROM kine WHERE id > ? AND created = 0"
	if err = s.db.QueryRowContext(ctx, weigh, done).Scan(&history); err == nil && history > maxHistory {
		err = s.compact(ctx, upTo, breather)
	}
	return errors.Join(err, s.returnSpace(ctx), s.boundLog(ctx))
}

func (s *Store) returnSpace(ctx context.Context) error {
	for ; ; time.Sleep(breather) {
		var free, all int64
		var inSteps bool
		const ask = `SELECT freelist_count * page_size, page_count * page_size, auto_vacuum > 0
			FROM pragma_freelist_count(), pragma_page_count(), pragma_page_size(), pragma_auto_vacuum()`
		if err := s.db.QueryRowContext(ctx, ask).Scan(&free, &all, &inSteps); err != nil || free <= maxFree {
			return err
		}
		if !inSteps { // a file of an earlier release has to be written anew, once, while writes wait
			if free < all/2 {
				return nil
			}
			return vacuum(ctx, s.path)
		}
		if err := s.returnPages(ctx); err != nil {
			return err
		}
	}
}

// returnPages reads every row: SQLite returns a page for each.
func (s *Store) returnPages(ctx context.Context) error {
	rows, err := s.db.QueryContext(ctx, fmt.Sprintf("PRAGMA incremental_vacuum(%d)", returnStep))
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
	}
	return rows.Err()
}

// boundLog empties the write-ahead log if that has grown, or holds a smaller datastore than the file still is.
func (s *Store) boundLog(ctx context.Context) error {
	var needed, taken int64
	if err := s.db.QueryRowContext(ctx, "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()").Scan(&needed); err != nil {
		return err
	}
	for _, path := range []string{s.path, s.path + "-wal"} {
		if info, err := os.Stat(path); err == nil {
			taken += info.Size()
		}
	}
	if taken-needed <= maxLog {
		return nil
	}
	return connect(ctx, s.path, func(conn *sql.Conn) error { return emptyLog(ctx, conn) })
}

// emptyLog holds writes up only for what its first step has left, and gives up if a long read is under way.
func emptyLog(ctx context.Context, conn *sql.Conn) error {
	_, err := conn.ExecContext(ctx, "PRAGMA busy_timeout=100; PRAGMA wal_checkpoint(PASSIVE); PRAGMA wal_checkpoint(TRUNCATE)")
	return err
}

func vacuum(ctx context.Context, path string) error {
	return connect(ctx, path, func(conn *sql.Conn) error {
		if _, err := conn.ExecContext(ctx, returnsSpace+"; VACUUM"); err != nil {
			return fmt.Errorf("vacuum the datastore: %w", err)
		}
		return emptyLog(ctx, conn)
	})
}

// Shrink drops the history of a datastore that is not open, and returns its free space to the disk.
// Each step is a transaction, so it can be called off or killed.
func Shrink(ctx context.Context, path string) error {
	store, err := Open(ctx, path, false)
	if err != nil {
		return err
	}
	current, err := store.backend.CurrentRevision(ctx)
	if err == nil {
		err = store.compact(ctx, current, 0)
	}
	if store.Close(); err != nil {
		return fmt.Errorf("compact the datastore: %w", err)
	}
	return vacuum(ctx, path)
}
