// Package snapshotdata writes, uploads, verifies and removes the data of snapshots, and keeps their records in step.
//
// Data is written to the state folder first, so the moment that a snapshot captures does not depend on the operator's
// store. With several hosts, the host that has taken a snapshot uploads it.
package snapshotdata

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/process/semaphores"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	// maxCopies bounds how many whole snapshots are read from, or written to, the host's own disk at once.
	maxCopies = 4
	// transferTimeout bounds an upload or a download, and requestTimeout any other request to a store.
	transferTimeout = time.Hour
	requestTimeout  = time.Minute
)

// errOnOtherHost lasts until the other host has uploaded the snapshot.
var errOnOtherHost = reconcile.Polling(v1alpha1.ReasonTaking,
	"waiting for the host that has taken the snapshot to put it in the store")

// Store holds the data of the host's snapshots. It is safe for concurrent use.
type Store struct {
	Records *records.Store

	dir       state.Dir
	settings  state.SnapshotSettings
	kcp       *kcpwatch.Watcher
	multiHost bool
	// folder is the folder of snapshots in the state folder.
	folder      string
	copyLimiter *semaphores.Fair
	syncLimiter *semaphores.Fair
}

// Open loads the host's records, and creates the installation key if this is the first start.
func Open(
	dir state.Dir, settings state.SnapshotSettings, kcp *kcpwatch.Watcher, registry hosts.Registry,
) (*Store, error) {
	s := &Store{
		dir:         dir,
		settings:    settings,
		kcp:         kcp,
		multiHost:   registry.MultiHost(),
		folder:      dir.Snapshots().Dir(),
		copyLimiter: semaphores.NewFair(maxCopies),
		syncLimiter: semaphores.NewFair(maxSyncRequests),
	}
	s.Records = records.Load(dir, registry, s.sharedChanged)
	return s, errors.Join(s.ensureKey(), filestore.Folder(s.folder).RemoveTempFiles())
}

// CopyFunc writes a snapshot of a cluster or a vault.
type CopyFunc func(io.Writer, *agestream.Key) (state.Contents, error)

// ClusterCopier returns the CopyFunc of a cluster on this host.
func (s *Store) ClusterCopier(ctx context.Context, cluster *state.Cluster) CopyFunc {
	return func(w io.Writer, key *agestream.Key) (state.Contents, error) {
		return snapshot.Take(ctx, w, key, s.dir.Cluster(cluster.ID), cluster)
	}
}

// Write takes a snapshot into the state folder, and then completes and adds its record.
func (s *Store) Write(ctx context.Context, record *state.Snapshot, copyTo CopyFunc) error {
	release, err := s.copyLimiter.Acquire(ctx, record.Owner.LogicalCluster)
	if err != nil {
		return err
	}
	defer release()
	return s.Receive(record, copyTo)
}

// Receive is Write for data that a client sends. It does not count as a copy, because a slow client would then hold up
// other workspaces' snapshots. The caller limits how many calls run at once.
func (s *Store) Receive(record *state.Snapshot, copyTo CopyFunc) error {
	key, err := s.Key()
	if err != nil {
		return err
	}
	sum := sha256.New()
	if err := filestore.Folder(s.folder).Write(state.SnapshotName(record.ID), func(w io.Writer) (err error) {
		out := &spaceCheckingWriter{Writer: io.MultiWriter(w, sum), folder: s.folder}
		record.Contents, err = copyTo(out, key)
		record.Size = out.written
		return err
	}); err != nil {
		return err
	}
	record.SHA256 = hex.EncodeToString(sum.Sum(nil))
	record.Stored = s.settings.Store == ""

	if err = s.Records.Add(record); err != nil && s.multiHost {
		err = s.Records.AddUnshared(record)
		time.AfterFunc(time.Second, func() { s.syncRecord(context.Background(), record.ID) })
	}
	if err != nil {
		return errors.Join(err, os.Remove(s.Records.DataFile(record.ID)))
	}
	return nil
}

// Upload moves a snapshot to the operator's store, unless it is there already. It returns the record as it is
// afterwards, even with an error.
func (s *Store) Upload(ctx context.Context, record *state.Snapshot) (_ *state.Snapshot, err error) {
	if s.Records.IsOnOtherHost(record) {
		return record, errOnOtherHost
	}
	if !record.Stored {
		// The store is recorded first, so that a deletion knows where to look.
		record, err = s.Records.Update(record, func(r *state.Snapshot) { r.Store = s.settings.Store })
		if err == nil && record.Store != "" {
			err = s.put(ctx, record)
		}
		if err == nil {
			record, err = s.Records.Update(record, func(r *state.Snapshot) { r.Stored = true })
		}
	}
	if err != nil || record.Store == "" {
		return record, err
	}
	return record, os.RemoveAll(s.Records.DataFile(record.ID))
}

func (s *Store) remote(location string) (filestore.Store, error) {
	remote, err := filestore.New(location, s.settings.CredentialsFile)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", filestore.ErrUnavailable, err)
	}
	return remote, nil
}

func (s *Store) put(ctx context.Context, record *state.Snapshot) error {
	remote, err := s.remote(record.Store)
	if err != nil {
		return err
	}
	file, err := os.Open(s.Records.DataFile(record.ID))
	if err != nil {
		// After a restore of kcp, the record can be from before an upload that has finished.
		if uploaded, _ := s.isInStore(ctx, record); uploaded {
			return nil
		}
		return err
	}
	defer file.Close()
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	return remote.Put(ctx, state.SnapshotName(record.ID), file)
}

func (s *Store) isInStore(ctx context.Context, record *state.Snapshot) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	content, err := s.get(ctx, record.ID, record.Store)
	if errors.Is(err, filestore.ErrNotFound) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, content.Close()
}

// get reads a snapshot from the store at location. An empty location has no snapshots.
func (s *Store) get(ctx context.Context, id state.ID, location string) (io.ReadCloser, error) {
	if location == "" {
		return nil, filestore.ErrNotFound
	}
	remote, err := s.remote(location)
	if err != nil {
		return nil, err
	}
	return remote.Get(ctx, state.SnapshotName(id))
}

// Discard marks a snapshot for deletion. The reconciler then calls Destroy.
func (s *Store) Discard(ctx context.Context, record *state.Snapshot) error {
	return s.DiscardIf(ctx, record, func(*state.Snapshot) bool { return true })
}

// DiscardIf is Discard, if a condition holds for the current version of the record.
func (s *Store) DiscardIf(ctx context.Context, record *state.Snapshot, condition func(*state.Snapshot) bool) error {
	_, err := s.Records.Update(record, func(r *state.Snapshot) {
		r.MarkedForDeletion = r.MarkedForDeletion || condition(r)
	})
	if errors.Is(err, records.ErrNotFound) {
		return nil
	}
	if isDiskFull(err) { // Only removing the data makes room to save the mark.
		return s.Destroy(ctx, record)
	}
	return err
}

// Destroy removes a snapshot's data, and then its record.
func (s *Store) Destroy(ctx context.Context, record *state.Snapshot) error {
	if err := os.RemoveAll(s.Records.DataFile(record.ID)); err != nil {
		return err
	}
	if record.Store != "" {
		remote, err := s.remote(record.Store)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		if err := remote.Remove(ctx, state.SnapshotName(record.ID)); err != nil {
			return err
		}
	}
	return s.Records.Remove(record.ID)
}
