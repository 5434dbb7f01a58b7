package snapshots

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/filestore"
	"slipway.dev/slipway/pkg/internal/sealed"
	"slipway.dev/slipway/pkg/internal/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
)

// reserve is what a snapshot leaves free of the disk that the clusters write to.
const reserve = 64 << 20

// ensureKey makes none where one has been lost: its return would then find snapshots of two keys.
func (c *Controller) ensureKey() error {
	path := c.config.Dir.SnapshotKeyFile(c.config.Settings)
	_, err := c.Key()
	switch {
	case !errors.Is(err, os.ErrNotExist):
		return err
	case len(c.ledger.all()) > 0:
		slog.Error("no snapshot can be taken or read until their key is back", "keyFile", path)
		return nil
	}
	content, err := sealed.NewKey()
	if err != nil {
		return err
	}
	slog.Info("making the key of snapshots and backups: keep a copy on another machine", "keyFile", path)
	return state.WriteBytes(path, content)
}

// Key reads its file for each use.
func (c *Controller) Key() (*sealed.Key, error) {
	return sealed.ReadKey(c.config.Dir.SnapshotKeyFile(c.config.Settings))
}

func (c *Controller) localPath(id state.ID) string {
	return filepath.Join(c.config.Dir.SnapshotsDir(), state.SnapshotName(id))
}

func (c *Controller) store(location string) (filestore.Store, error) {
	store, err := filestore.At(location, c.config.Settings.CredentialsFile)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", filestore.ErrUnavailable, err)
	}
	return store, nil
}

// sparing fails before a folder's disk is full, and counts what it has written.
type sparing struct {
	io.Writer
	folder  string
	written int64
}

// hasRoom leaves it to the write itself to fail on a disk that does not tell.
func hasRoom(folder string, size int64) error {
	var disk unix.Statfs_t
	if unix.Statfs(folder, &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < uint64(size+reserve) { //nolint:gosec // sizes
		return unix.ENOSPC
	}
	return nil
}

func (s *sparing) Write(p []byte) (int, error) {
	if err := hasRoom(s.folder, int64(len(p))); err != nil {
		return 0, err
	}
	n, err := s.Writer.Write(p)
	s.written += int64(n)
	return n, err
}

func (c *Controller) awaitTurn(ctx context.Context) (done func(), err error) {
	select {
	case c.copying <- struct{}{}:
		return func() { <-c.copying }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// write takes a snapshot into the state folder, and then completes and adds its record.
func (c *Controller) write(ctx context.Context, record *state.Snapshot, take func(io.Writer, *sealed.Key) (state.Contents, error)) error {
	key, err := c.Key()
	if err != nil {
		return err
	}
	done, err := c.awaitTurn(ctx)
	if err != nil {
		return err
	}
	defer done()
	sum := sha256.New()
	if err := c.local().Write(state.SnapshotName(record.ID), func(w io.Writer) (err error) {
		out := &sparing{Writer: io.MultiWriter(w, sum), folder: c.config.Dir.SnapshotsDir()}
		record.Contents, err = take(out, key)
		record.Size = out.written
		return err
	}); err != nil {
		return err
	}
	record.SHA256, record.Stored = hex.EncodeToString(sum.Sum(nil)), c.config.Settings.Store == ""
	if err := c.ledger.add(record); err != nil {
		return errors.Join(err, os.Remove(c.localPath(record.ID)))
	}
	return nil
}

// deliver moves a snapshot to the operator's store, unless it is Stored.
func (c *Controller) deliver(ctx context.Context, record *state.Snapshot) (_ *state.Snapshot, err error) {
	if !record.Stored {
		// First, so that a deletion knows where to look.
		if record, err = c.ledger.change(record, func(r *state.Snapshot) { r.Store = c.config.Settings.Store }); err != nil {
			return record, err
		} else if err := c.put(ctx, record); err != nil {
			return record, err
		} else if record, err = c.ledger.change(record, func(r *state.Snapshot) { r.Stored = true }); err != nil {
			return record, err
		}
	}
	if record.Store == "" {
		return record, nil
	}
	return record, os.RemoveAll(c.localPath(record.ID))
}

func (c *Controller) put(ctx context.Context, record *state.Snapshot) error {
	if record.Store == "" {
		return nil
	}
	store, err := c.store(record.Store)
	if err != nil {
		return err
	}
	file, err := os.Open(c.localPath(record.ID))
	if err != nil {
		return err
	}
	defer file.Close()
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	return store.Put(ctx, state.SnapshotName(record.ID), file)
}

// destroy removes a snapshot's data, and last its record.
func (c *Controller) destroy(ctx context.Context, record *state.Snapshot) error {
	if err := os.RemoveAll(c.localPath(record.ID)); err != nil {
		return err
	}
	if record.Store != "" {
		store, err := c.store(record.Store)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
		defer cancel()
		if err := store.Remove(ctx, state.SnapshotName(record.ID)); err != nil {
			return err
		}
	}
	return c.ledger.remove(record.ID)
}

// open returns a snapshot's data, in a file that stays whatever happens to the store.
func (c *Controller) open(ctx context.Context, id state.ID, location string) (*os.File, error) {
	if file, err := os.Open(c.localPath(id)); !errors.Is(err, os.ErrNotExist) {
		return file, err
	} else if location == "" {
		return nil, filestore.ErrNotFound
	}
	store, err := c.store(location)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	content, err := store.Get(ctx, state.SnapshotName(id))
	if file, isFile := content.(*os.File); isFile || err != nil {
		return file, err
	}
	defer content.Close()
	file, err := os.CreateTemp(c.config.Dir.SnapshotsDir(), ".draft-")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = io.Copy(&sparing{Writer: file, folder: c.config.Dir.SnapshotsDir()}, content)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// Checked is a snapshot that has been read to its end, and is whole.
type Checked struct {
	state.Contents
	Key    *sealed.Key
	file   *os.File
	sha256 string
	// size is the file's, and unpacked that of its entries.
	size, unpacked int64
}

// Fits fails if a folder's disk has no room for it, which it takes twice: in a datastore, and in its log.
func (c *Checked) Fits(folder string) error { return hasRoom(folder, 2*c.unpacked) }

// Reader reads it from its start.
func (c *Checked) Reader() io.Reader { return io.NewSectionReader(c.file, 0, c.size) }

// Close lets it go.
func (c *Checked) Close() { c.file.Close() }

// check takes any checksum if want is empty.
func (c *Controller) check(ctx context.Context, id state.ID, location, want string) (_ *Checked, err error) {
	found := &Checked{}
	if found.Key, err = c.Key(); err != nil {
		return nil, err
	} else if found.file, err = c.open(ctx, id, location); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			found.Close()
		}
	}()
	done, err := c.awaitTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	// Before the key is tried, so that damage never passes for a wrong key.
	sum := sha256.New()
	if found.size, err = io.Copy(sum, io.NewSectionReader(found.file, 0, 1<<62)); err != nil {
		return nil, err
	} else if found.sha256 = hex.EncodeToString(sum.Sum(nil)); want != "" && found.sha256 != want {
		return nil, sealed.ErrDamaged
	}
	header, unpacked, err := snapshot.Check(found.Reader(), found.Key)
	if err != nil {
		return nil, err
	}
	found.Contents, found.unpacked = header.Contents, unpacked
	return found, nil
}

// Fetch checks a snapshot. The caller closes it.
func (c *Controller) Fetch(ctx context.Context, record *state.Snapshot) (*Checked, error) {
	found, err := c.check(ctx, record.ID, record.Store, record.SHA256)
	if damaged := errors.Is(err, sealed.ErrDamaged) || errors.Is(err, filestore.ErrNotFound); damaged || err == nil {
		if _, err := c.ledger.change(record, func(r *state.Snapshot) { r.Damaged = damaged }); err != nil {
			slog.Warn("note whether a snapshot is whole", "id", record.ID, "error", err)
		}
		c.queue.Add(keyOf(record))
	}
	return found, err
}
