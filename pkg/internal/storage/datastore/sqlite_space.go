package datastore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"time"
)

const (
	// returnStep pages go back to the disk in one transaction.
	returnStep = 1000
	// maxFree is left in the file for the next writes.
	maxFree = 4 << 20
	// maxLog is twice what SQLite lets the write-ahead log reach while no read is in its way.
	maxLog = 8 << 20

	// returnsSpace applies to a new file at once, and to any other at its next VACUUM.
	returnsSpace = "PRAGMA auto_vacuum=INCREMENTAL"
)

func (f File) trim(ctx context.Context, db *sql.DB) error {
	return errors.Join(f.returnSpace(ctx, db), f.boundLog(ctx, db))
}

func (f File) returnSpace(ctx context.Context, db *sql.DB) error {
	for ; ; time.Sleep(breather) {
		var free, all int64
		var inSteps bool
		const ask = `SELECT freelist_count * page_size, page_count * page_size, auto_vacuum > 0
			FROM pragma_freelist_count(), pragma_page_count(), pragma_page_size(), pragma_auto_vacuum()`
		if err := db.QueryRowContext(ctx, ask).Scan(&free, &all, &inSteps); err != nil || free <= maxFree {
			return err
		}
		if !inSteps { // a file of an earlier release has to be written anew, once, while writes wait
			if free < all/2 {
				return nil
			}
			return f.vacuum(ctx)
		}
		if err := returnPages(ctx, db); err != nil {
			return err
		}
	}
}

// returnPages reads every row: SQLite returns a page for each.
func returnPages(ctx context.Context, db *sql.DB) error {
	rows, err := db.QueryContext(ctx, fmt.Sprintf("PRAGMA incremental_vacuum(%d)", returnStep))
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
	}
	return rows.Err()
}

// boundLog empties the write-ahead log if that has grown, or holds a smaller datastore than the file still is.
func (f File) boundLog(ctx context.Context, db *sql.DB) error {
	var needed, taken int64
	if err := db.QueryRowContext(ctx, "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()").Scan(&needed); err != nil {
		return err
	}
	for _, path := range []string{string(f), string(f) + "-wal"} {
		if info, err := os.Stat(path); err == nil {
			taken += info.Size()
		}
	}
	if taken-needed <= maxLog {
		return nil
	}
	return f.connect(ctx, func(conn *sql.Conn) error { return emptyLog(ctx, conn) })
}

// emptyLog holds writes up only for what its first step has left, and gives up if a long read is under way.
func emptyLog(ctx context.Context, conn *sql.Conn) error {
	_, err := conn.ExecContext(ctx, "PRAGMA busy_timeout=100; PRAGMA wal_checkpoint(PASSIVE); PRAGMA wal_checkpoint(TRUNCATE)")
	return err
}

func (f File) vacuum(ctx context.Context) error {
	return f.connect(ctx, func(conn *sql.Conn) error {
		if _, err := conn.ExecContext(ctx, returnsSpace+"; VACUUM"); err != nil {
			return fmt.Errorf("vacuum the datastore: %w", err)
		}
		return emptyLog(ctx, conn)
	})
}
