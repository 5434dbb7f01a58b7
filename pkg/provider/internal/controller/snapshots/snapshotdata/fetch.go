package snapshotdata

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

// Verified is an open snapshot that has been read to its end, and is intact.
type Verified struct {
	state.Contents
	// ClusterKeys are set in the last snapshot of a deleted cluster.
	ClusterKeys *state.Keys
	// Key decrypts the snapshot.
	Key *agestream.Key

	file   *os.File
	sha256 string
	// size is the size of the file, and entriesSize that of the entries in it.
	size, entriesSize int64
}

// CheckSpace returns an error unless a folder's disk has room for the snapshot twice: in a datastore, and in its
// write-ahead log.
func (v *Verified) CheckSpace(folder string) error { return checkSpace(folder, 2*v.entriesSize) }

// Reader reads the snapshot from its start.
func (v *Verified) Reader() io.ReadSeeker { return io.NewSectionReader(v.file, 0, v.size) }

// Close closes the snapshot's file.
func (v *Verified) Close() { v.file.Close() }

// Fetch downloads and verifies a snapshot, and notes in its record whether it is damaged. The caller closes the result.
func (s *Store) Fetch(ctx context.Context, record *state.Snapshot) (*Verified, error) {
	if s.Records.IsOnOtherHost(record) {
		return nil, errOnOtherHost
	}
	verified, err := s.verify(ctx, record, record.Store, record.SHA256)
	damaged := errors.Is(err, agestream.ErrDamaged) || errors.Is(err, filestore.ErrNotFound)
	if damaged || err == nil {
		if _, err := s.Records.Update(record, func(r *state.Snapshot) { r.Damaged = damaged }); err != nil {
			slog.Warn("record whether a snapshot is damaged", record.LogAttr(), "id", record.ID, "error", err)
		}
	}
	return verified, err
}

// RebuildRecord fills in a lost record from the snapshot's data, which is in the state folder or in the current store.
// It does not add the record.
func (s *Store) RebuildRecord(ctx context.Context, record *state.Snapshot) error {
	verified, err := s.verify(ctx, record, s.settings.Store, "")
	if err != nil {
		return err
	}
	defer verified.Close()
	record.Contents = verified.Contents
	record.Size, record.SHA256 = verified.size, verified.sha256
	if verified.file.Name() != s.Records.DataFile(record.ID) {
		record.Store, record.Stored = s.settings.Store, true
	}
	return nil
}

// verify reads a snapshot to its end, and compares its SHA-256 with wantSHA256 unless that is empty.
func (s *Store) verify(
	ctx context.Context, record *state.Snapshot, location, wantSHA256 string,
) (_ *Verified, err error) {
	v := &Verified{}
	if v.Key, err = s.Key(); err != nil {
		return nil, err
	}
	if v.file, err = s.open(ctx, record.ID, location); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			v.Close()
		}
	}()
	release, err := s.copyLimiter.Acquire(ctx, record.Owner.LogicalCluster)
	if err != nil {
		return nil, err
	}
	defer release()

	// The checksum is compared before the key is tried, so that damage is never reported as a wrong key.
	sum := sha256.New()
	if v.size, err = io.Copy(sum, io.NewSectionReader(v.file, 0, 1<<62)); err != nil {
		return nil, err
	}
	v.sha256 = hex.EncodeToString(sum.Sum(nil))
	if wantSHA256 != "" && v.sha256 != wantSHA256 {
		return nil, agestream.ErrDamaged
	}
	header, entriesSize, err := snapshot.Check(v.Reader(), v.Key)
	if err != nil {
		return nil, err
	}
	v.Contents, v.ClusterKeys, v.entriesSize = header.Contents, header.Keys, entriesSize
	return v, nil
}

// open returns a snapshot's data in a file, which stays readable whatever happens to the store.
func (s *Store) open(ctx context.Context, id state.ID, location string) (*os.File, error) {
	if file, err := os.Open(s.Records.DataFile(id)); !errors.Is(err, os.ErrNotExist) {
		return file, err
	}
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	content, err := s.get(ctx, id, location)
	if file, isFile := content.(*os.File); isFile || err != nil {
		return file, err
	}
	defer content.Close()

	// The file is unlinked at once, so it is freed when it is closed. Open removes one that a crash has left.
	file, err := os.CreateTemp(s.folder, ".draft-")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = io.Copy(&spaceCheckingWriter{Writer: file, folder: s.folder}, content)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
