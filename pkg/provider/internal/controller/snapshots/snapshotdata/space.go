package snapshotdata

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// reservedBytes is what a snapshot leaves free on the disk that the clusters write to.
const reservedBytes = 64 << 20

// CheckSpace fails if there is no room for even an empty snapshot.
func (s *Store) CheckSpace() error { return checkSpace(s.folder, 0) }

// checkSpace fails if writing size bytes would leave less than reservedBytes. A disk of unknown size passes.
func checkSpace(folder string, size int64) error {
	var disk unix.Statfs_t
	known := unix.Statfs(folder, &disk) == nil && disk.Blocks > 0
	if known && disk.Bavail*uint64(disk.Bsize) < uint64(size+reservedBytes) { //nolint:gosec // sizes
		return unix.ENOSPC
	}
	return nil
}

func isDiskFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// spaceCheckingWriter fails before a folder's disk is full.
type spaceCheckingWriter struct {
	io.Writer
	folder  string
	written int64
}

func (w *spaceCheckingWriter) Write(p []byte) (int, error) {
	if err := checkSpace(w.folder, int64(len(p))); err != nil {
		return 0, err
	}
	n, err := w.Writer.Write(p)
	w.written += int64(n)
	return n, err
}
