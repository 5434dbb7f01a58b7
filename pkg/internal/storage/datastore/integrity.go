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

// QuickCheck returns ErrMissing for a file that is absent or empty. It returns ErrDamaged for a file that is not a
// database, or that was found damaged and has not been repaired since. It also fails if the file is not writable.
func (f File) QuickCheck(ctx context.Context) error {
	if _, err := f.stat(false); err != nil {
		return err
	}
	// SQLite would silently open an unwritable file read-only.
	for _, path := range []string{string(f), filepath.Dir(string(f))} {
		err := unix.Access(path, unix.W_OK)
		if errors.Is(err, unix.EROFS) {
			return fmt.Errorf("%w: %w", ErrDiskFailed, err)
		}
		if err != nil {
			return &os.PathError{Op: "write", Path: path, Err: err}
		}
	}
	if err := f.verifyIfMarked(ctx); err != nil {
		return err
	}
	return scan(ctx, f, "SELECT id FROM kine LIMIT 1", discardRow)
}

func (f File) verifyIfMarked(ctx context.Context) error {
	if _, err := os.Stat(f.damageMarker()); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return f.FullCheck(ctx)
}

// FullCheck reads the whole file, and returns ErrDamaged if its structure is broken. Open then refuses the file until
// it has been repaired or replaced.
func (f File) FullCheck(ctx context.Context) error {
	var result string
	err := classify(f.connect(ctx, func(conn *sql.Conn) error {
		return conn.QueryRowContext(ctx, "PRAGMA integrity_check(1)").Scan(&result)
	}))
	if err == nil && result != "ok" {
		err = fmt.Errorf("%w: %s", ErrDamaged, result)
	}
	if errors.Is(err, ErrDamaged) {
		f.markDamaged()
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(f.damageMarker())
}
