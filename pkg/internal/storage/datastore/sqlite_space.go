package datastore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
)

const (
	// maxFreeBytes of free pages stay in the file, for the next writes.
	maxFreeBytes = 4 << 20
	// maxWALBytes is twice the size that SQLite lets the write-ahead log reach while no read blocks a checkpoint.
	maxWALBytes = 8 << 20

	// enableIncrementalVacuum has to run before a new file gets its first table.
	enableIncrementalVacuum = "PRAGMA auto_vacuum=INCREMENTAL; "
	// vacuumStep returns some free pages to the disk, in one transaction. SQLite frees a page for each row that is
	// read.
	vacuumStep = "PRAGMA incremental_vacuum(1000)"
	// truncateWAL blocks writes only for what its passive checkpoint has left, and gives up if a long read is running.
	truncateWAL = "PRAGMA busy_timeout=100; PRAGMA wal_checkpoint(PASSIVE); PRAGMA wal_checkpoint(TRUNCATE)"
)

func (f File) trim(ctx context.Context, db *sql.DB) error {
	return errors.Join(releaseFreePages(ctx, db), f.trimWAL(ctx, db))
}

// releaseFreePages returns free pages to the disk in short steps, between which writes go on.
func releaseFreePages(ctx context.Context, db *sql.DB) error {
	// A file without auto_vacuum, such as one that an operator has repaired, cannot release pages in steps. It counts
	// as having none until its next vacuum.
	const selectFreeBytes = `SELECT freelist_count * page_size * (auto_vacuum > 0)
		FROM pragma_freelist_count(), pragma_page_size(), pragma_auto_vacuum()`
	for {
		var free int64
		if err := db.QueryRowContext(ctx, selectFreeBytes).Scan(&free); err != nil || free <= maxFreeBytes {
			return err
		}
		if err := eachRow(ctx, db, vacuumStep, discardRow); err != nil {
			return err
		}
		time.Sleep(stepDelay)
	}
}

// trimWAL checkpoints and truncates the write-ahead log if the files are much larger than the database. That happens
// when the log has grown, and when pages have been released but the main file has not shrunk yet.
func (f File) trimWAL(ctx context.Context, db *sql.DB) error {
	const selectBytes = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
	var needed int64
	if err := db.QueryRowContext(ctx, selectBytes).Scan(&needed); err != nil || f.DiskUsage()-needed <= maxWALBytes {
		return err
	}
	return exec(ctx, f, truncateWAL)
}

// DiskUsage returns the size of the main file and the write-ahead log together.
func (f File) DiskUsage() int64 { return fileinfo.Size(string(f)) + fileinfo.Size(string(f)+"-wal") }

func (f File) vacuum(ctx context.Context) error {
	if err := exec(ctx, f, enableIncrementalVacuum+"VACUUM; "+truncateWAL); err != nil {
		return fmt.Errorf("vacuum the datastore: %w", err)
	}
	return nil
}
