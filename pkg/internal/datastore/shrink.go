package datastore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/k3s-io/kine/pkg/server"
)

// Shrink drops the history of a datastore that is not open, and returns its free space to the disk.
// Each step is a transaction, so it can be called off or killed.
func Shrink(ctx context.Context, path string) error {
	store, err := open(ctx, path, false, 0)
	if err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, store.Close) // kine compacts under its own context
	current, err := store.backend.CurrentRevision(ctx)
	if err == nil {
		_, err = store.backend.Compact(ctx, current)
	}
	stop()
	if store.Close(); err != nil && !errors.Is(err, server.ErrCompacted) {
		return fmt.Errorf("compact the datastore: %w", err)
	}
	db, err := sql.Open(driver, dataSource(path))
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, "VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"); err != nil {
		return fmt.Errorf("vacuum the datastore: %w", err)
	}
	return nil
}
