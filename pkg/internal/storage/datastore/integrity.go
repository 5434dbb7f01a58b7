package datastore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// damageMarker returns the path of a file that exists while the datastore is known to be damaged. Most of a damaged
// file still reads well, so without the marker the next start would seem to succeed.
func (f File) damageMarker() string { return string(f) + "-damaged" }

func (f File) markDamaged() {
	if err := os.WriteFile(f.damageMarker(), nil, 0o600); err != nil {
		slog.Warn("mark the datastore as damaged", "error", err)
	}
}

// QuickCheck returns ErrMissing for a file that is absent or empty, and ErrDamaged for one that is no database, or that
// has been found damaged and has not been mended since. It also fails if the file could not be written.
func (f File) QuickCheck(ctx context.Context) error {
	info, err := os.Stat(string(f))
	if errors.Is(err, os.ErrNotExist) || (err == nil && info.Size() == 0) {
		return ErrMissing
	}
	if err != nil {
		return err
	}
	for _, path := range []string{string(f), filepath.Dir(string(f))} { // SQLite would open it read-only, with no error
		if err := unix.Access(path, unix.W_OK); errors.Is(err, unix.EROFS) {
			return fmt.Errorf("%w: %w", ErrDiskFailed, err)
		} else if err != nil {
			return &os.PathError{Op: "write", Path: path, Err: err}
		}
	}
	if err := f.verifyIfMarked(ctx); err != nil {
		return err
	}
	return scan(ctx, f, "SELECT id FROM kine LIMIT 1", func(*sql.Rows) error { return nil })
}

func (f File) verifyIfMarked(ctx context.Context) error {
	if _, err := os.Stat(f.damageMarker()); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return f.FullCheck(ctx)
}

// FullCheck reads the whole file, and returns ErrDamaged if its structure is broken. Open then refuses the file until it
// has been mended or replaced.
func (f File) FullCheck(ctx context.Context) error {
	var finding string
	err := classify(f.connect(ctx, func(conn *sql.Conn) error {
		return conn.QueryRowContext(ctx, "PRAGMA integrity_check(1)").Scan(&finding)
	}))
	if err == nil && finding != "ok" {
		err = fmt.Errorf("%w: %s", ErrDamaged, finding)
	}
	if errors.Is(err, ErrDamaged) {
		f.markDamaged()
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(f.damageMarker())
}
