package snapshots

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"log/slog"
	"os"

	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
)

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
	file, err := os.CreateTemp(c.config.Dir.Snapshots().Dir(), ".draft-")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = io.Copy(&sparing{Writer: file, folder: c.config.Dir.Snapshots().Dir()}, content)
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
	// ClusterKeys are set in the last snapshot of a deleted cluster.
	ClusterKeys *state.Keys

	Key    *agestream.Key
	file   *os.File
	sha256 string
	// size is the file's, and unpacked that of its entries.
	size, unpacked int64
}

// Fits fails if a folder's disk has no room for the snapshot twice: in a datastore, and in its write-ahead log.
func (c *Checked) Fits(folder string) error { return hasRoom(folder, 2*c.unpacked) }

// Reader reads the snapshot from its start.
func (c *Checked) Reader() io.ReadSeeker { return io.NewSectionReader(c.file, 0, c.size) }

// Close closes the snapshot's file.
func (c *Checked) Close() { c.file.Close() }

// check reads a snapshot to its end, and compares its SHA-256 with want, unless that is empty.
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
		return nil, agestream.ErrDamaged
	}
	header, unpacked, err := snapshot.Check(found.Reader(), found.Key)
	if err != nil {
		return nil, err
	}
	found.Contents, found.ClusterKeys, found.unpacked = header.Contents, header.Keys, unpacked
	return found, nil
}

// Fetch checks a snapshot. The caller closes it.
func (c *Controller) Fetch(ctx context.Context, record *state.Snapshot) (*Checked, error) {
	if c.elsewhere(record) {
		return nil, errElsewhere
	}
	found, err := c.check(ctx, record.ID, record.Store, record.SHA256)
	if damaged := errors.Is(err, agestream.ErrDamaged) || errors.Is(err, filestore.ErrNotFound); damaged || err == nil {
		if _, err := c.ledger.change(record, func(r *state.Snapshot) { r.Damaged = damaged }); err != nil {
			slog.Warn("note whether a snapshot is whole", record.LogAttr(), "id", record.ID, "error", err)
		}
		c.queue.Add(keyOf(record))
	}
	return found, err
}
