package snapshots

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
)

// reserve is what a snapshot leaves free of the disk that the clusters write to.
const reserve = 64 << 20

// errElsewhere lasts until the other host has delivered the snapshot.
var errElsewhere = fmt.Errorf("%w for the host that has taken the snapshot to put it in the store", errWaiting)

func (c *Controller) localPath(id state.ID) string {
	return filepath.Join(c.config.Dir.Snapshots().Dir(), state.SnapshotName(id))
}

func (c *Controller) store(location string) (filestore.Store, error) {
	store, err := filestore.At(location, c.config.Settings.CredentialsFile)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", filestore.ErrUnavailable, err)
	}
	return store, nil
}

// sparing is a Writer that fails before a folder's disk is full. It counts what it has written.
type sparing struct {
	io.Writer
	folder  string
	written int64
}

// hasRoom fails if size bytes would leave less than the reserve. A disk that does not tell its size passes.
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

// copyOf returns the function with which write copies a cluster.
func (c *Controller) copyOf(ctx context.Context, cluster *state.Cluster) func(io.Writer, *agestream.Key) (state.Contents, error) {
	return func(w io.Writer, key *agestream.Key) (state.Contents, error) {
		return snapshot.Take(ctx, w, key, c.config.Dir.Cluster(cluster.ID), cluster)
	}
}

// write takes a snapshot into the state folder, and then completes and adds its record.
func (c *Controller) write(ctx context.Context, record *state.Snapshot, take func(io.Writer, *agestream.Key) (state.Contents, error)) error {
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
		out := &sparing{Writer: io.MultiWriter(w, sum), folder: c.config.Dir.Snapshots().Dir()}
		record.Contents, err = take(out, key)
		record.Size = out.written
		return err
	}); err != nil {
		return err
	}
	record.SHA256, record.Stored = hex.EncodeToString(sum.Sum(nil)), c.config.Settings.Store == ""
	if err = c.ledger.add(record); err != nil && c.config.Hosts.MultiHost() {
		err = c.ledger.hold(record)
		time.AfterFunc(time.Second, func() { c.hear(string(record.ID)) })
	}
	if err != nil {
		return errors.Join(err, os.Remove(c.localPath(record.ID)))
	}
	return nil
}

// deliver moves a snapshot to the operator's store, unless it is Stored.
func (c *Controller) deliver(ctx context.Context, record *state.Snapshot) (_ *state.Snapshot, err error) {
	if c.elsewhere(record) {
		return record, errElsewhere
	} else if !record.Stored {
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
		if stored, _ := c.isInStore(ctx, record); stored { // kcp has gone back to a record from before that
			return nil
		}
		return err
	}
	defer file.Close()
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	return store.Put(ctx, state.SnapshotName(record.ID), file)
}

func (c *Controller) isInStore(ctx context.Context, record *state.Snapshot) (bool, error) {
	if record.Store == "" {
		return false, nil
	}
	store, err := c.store(record.Store)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	content, err := store.Get(ctx, state.SnapshotName(record.ID))
	if errors.Is(err, filestore.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, content.Close()
}

// discard has a snapshot's data removed, if a condition holds for its present record.
func (c *Controller) discard(ctx context.Context, record *state.Snapshot, when func(*state.Snapshot) bool) error {
	defer c.queue.Add(keyOf(record))
	doomed := false
	_, err := c.ledger.change(record, func(r *state.Snapshot) {
		r.MarkedForDeletion = r.MarkedForDeletion || when(r)
		doomed = r.MarkedForDeletion
	})
	switch {
	case errors.Is(err, errGone):
		return nil
	case doomed && (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)): // only removing the data makes room to write that down
		return c.destroy(ctx, record)
	}
	return err
}

func always(*state.Snapshot) bool { return true }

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
