package datastore

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// kine stores a key's time to live in the column "lease", and counts it down in memory, from the start again each time
// that it is opened. So no Event would ever expire in a cluster that sleeps. The Store puts the key's deadline in that
// column instead, where snapshots, restores and clones carry it along.
const (
	// deadlineUnit is the unit of a deadline, which counts from the Unix epoch. In seconds, it would overflow
	// PostgreSQL's column in 2038.
	deadlineUnit = 5
	// minDeadline is in 1985. A smaller lease is a time to live in seconds, as it is in a request.
	minDeadline = 100_000_000

	createLeaseIndex = "CREATE INDEX IF NOT EXISTS kine_by_lease ON kine (lease) WHERE lease > 0"
)

// toDeadline converts a lease that is a time to live. It rounds up, so that no key expires early.
func toDeadline(lease int64, now time.Time) int64 {
	if lease <= 0 || lease >= minDeadline {
		return lease
	}
	return (now.Unix()+lease)/deadlineUnit + 1
}

// prepareExpiry indexes the deadlines. A key that was stored with only a time to live has an unknown age, so it gets
// all of that time from now.
func (s *Store) prepareExpiry(ctx context.Context, now time.Time) error {
	if _, err := s.dialect.DB.ExecContext(ctx, createLeaseIndex); err != nil {
		return err
	}
	_, err := s.dialect.DB.ExecContext(ctx, fmt.Sprintf(
		"UPDATE kine SET lease = (CAST($1 AS bigint) + lease) / %d + 1 WHERE lease > 0 AND lease < %d",
		deadlineUnit, minDeadline), now.Unix())
	return err
}

// expire deletes the keys that are due.
func (s *Store) expire(ctx context.Context, now time.Time) error {
	query := fmt.Sprintf(`SELECT id, name FROM kine AS k
		WHERE lease > 0 AND lease >= %d AND lease <= $1 AND deleted = 0 AND id + 0 = (
			SELECT id FROM kine WHERE name >= k.name AND name <= k.name ORDER BY name DESC, id DESC LIMIT 1)
		ORDER BY lease LIMIT %d`, minDeadline, 8*planRows)
	for {
		due := map[string]int64{}
		err := s.query(ctx, query, func(rows *sql.Rows) error {
			var (
				revision int64
				key      string
			)
			err := rows.Scan(&revision, &key)
			due[key] = revision
			return err
		}, now.Unix()/deadlineUnit)
		if err != nil || len(due) == 0 {
			return err
		}

		var deletes errgroup.Group
		deletes.SetLimit(maxBatchWrites / 8) // They share commits, and leave room for the apiserver's writes.
		for key, revision := range due {
			deletes.Go(func() error {
				// This does nothing if the key has been written since.
				_, _, _, err := s.backend.Delete(ctx, key, revision)
				return err
			})
		}
		if err := deletes.Wait(); err != nil {
			return err
		}
	}
}
