// Package backup copies a whole installation while it runs, and restores a state folder from such a copy.
//
// A backup is a tar archive, encrypted by package agestream. It starts with backup.json, and holds the state folder's
// files under their own names. These entries are not files of the folder, and are read through their servers:
//
//	clusters/<id>/datastore.snapshot   a cluster's datastore
//	workspaces/<name>.restore          a workspace's secrets
//	kcp/etcd.snapshot                  the data of the kcp that "slipway up" runs
//
// A backup holds no logs, spares, local nodes or database logins, and neither the installation key nor the vault
// server's unseal key.
package backup

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
)

const (
	// format is the version that this release writes.
	format = 1

	manifestName = "backup.json"
)

// Manifest describes a backup.
type Manifest struct {
	Format int       `json:"format"`
	Taken  time.Time `json:"taken"`
	// StateDir is the path of the original state folder. Some of the files hold paths inside it.
	StateDir string `json:"stateDir"`
}

// Summary counts what a backup holds.
type Summary struct {
	Manifest
	Clusters, Vaults int
	KCP              bool
	// Missing describes everything that could not be read, and is missing from the backup.
	Missing []error
}

func (s *Summary) addMissing(format string, args ...any) {
	s.Missing = append(s.Missing, fmt.Errorf(format, args...))
}

// writer decides what goes into a backup.
type writer struct {
	Summary
	archive
	key *agestream.Key
	// binaries are the paths of the k3s binaries that the clusters need.
	binaries sets.Set[string]
}

// Write writes a backup of a state folder to w.
func Write(ctx context.Context, w io.Writer, dir state.Dir, key *agestream.Key) (*Summary, error) {
	b := &writer{key: key, binaries: sets.New[string]()}
	b.Manifest = Manifest{format, time.Now().UTC(), string(dir)}
	manifest, err := json.Marshal(b.Manifest)
	if err != nil {
		return nil, err
	}
	return &b.Summary, key.Seal(w, func(w io.Writer) error {
		b.archive = archive{tar.NewWriter(w), dir, b.Taken}
		if err := b.addBytes(manifestName, manifest); err != nil {
			return err
		}
		// kcp comes first, so that no object in its copy is newer than the copy of the host's data.
		for _, step := range []func(context.Context) error{b.addKCP, b.addClusters, b.addVaults, b.addHost} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		return b.tar.Close()
	})
}

func (b *writer) addClusters(ctx context.Context) error {
	ids, err := b.dir.IDs()
	for _, id := range ids {
		if err := b.addCluster(ctx, id); err != nil {
			return fmt.Errorf("cluster %s: %w", id, err)
		}
	}
	return err
}

func (b *writer) addCluster(ctx context.Context, id state.ID) error {
	dir := b.dir.Cluster(id)
	cluster, err := dir.Load()
	switch {
	case errors.Is(err, os.ErrNotExist): // The cluster has just been deleted.
		return nil
	case err != nil:
		b.addMissing("cluster %s: %w", id, err)
		return nil
	case cluster.IsSpare() || cluster.Lifecycle == state.Deleting:
		return nil
	}

	// The keys come first, so that a deletion during the backup cannot leave a datastore without its keys.
	if err := b.addFiles(ctx, string(dir), "keys.json", "unconfirmed.json"); err != nil {
		return err
	}
	// The keeper's files come after the data, so that they never name an older k3s than the one that wrote the data.
	keeperFiles := state.KeeperFiles
	err = b.addStream(dir.BackupFile(), func(w io.Writer) error {
		_, err := snapshot.Take(ctx, w, b.key, dir, cluster)
		return err
	})
	switch {
	case errors.Is(err, snapshot.ErrNeverServed):
		keeperFiles = nil
		if err := b.addBytes(dir.DatastoreFile(), nil); err != nil {
			return err
		}
	case isSourceError(ctx, err):
		if _, err := dir.Load(); errors.Is(err, os.ErrNotExist) {
			return nil
		}
		b.addMissing("%s: %w", describeData(cluster), err)
	case err != nil:
		return err
	}

	b.Clusters++
	b.binaries.Insert(cluster.Release.Binary)
	if keeperState, _ := dir.KeeperState(); keeperState.LastKnownGood != nil { // A keeper can start without that file.
		b.binaries.Insert(keeperState.LastKnownGood.Release.Binary)
	}
	return b.addFiles(ctx, string(dir), append(slices.Clone(keeperFiles), "images", "cluster.json")...)
}

func describeData(c *state.Cluster) string {
	return fmt.Sprintf("the data of cluster %s (%s in %s)", c.ID, c.Owner.Name, c.Owner.Workspace)
}

func (b *writer) addVaults(ctx context.Context) error {
	names, err := b.dir.Workspaces().List()
	if err != nil || len(names) == 0 {
		return err
	}
	server, err := vault.NewCached(b.dir).Get()
	if err == nil {
		defer server.Close()
		err = server.Renew(ctx)
	}
	if err != nil {
		b.addMissing("all secrets, as the vault server cannot be used: %w", err)
		server = nil
	}
	for _, name := range names {
		if err := b.addVault(ctx, server, name); err != nil {
			return err
		}
	}
	return nil
}

// addVault adds a workspace's record and its secrets. server is nil if the vault server cannot be used.
func (b *writer) addVault(ctx context.Context, server *vault.Client, name string) error {
	store := b.dir.Workspaces()
	record, err := store.Load(name)
	switch {
	case err != nil:
		err = sourceError{err}
	case record == nil || (record.Unbound && record.Released): // The workspace's data is being deleted.
		return nil
	case record.Restoring:
		err = b.addFiles(ctx, "", store.RestoreFile(name))
	case server != nil:
		err = b.addStream(store.RestoreFile(name), func(w io.Writer) error {
			_, _, err := snapshot.TakeVault(ctx, w, b.key, server, name)
			return err
		})
	}

	switch {
	case isSourceError(ctx, err):
		current, _ := store.Load(name)
		if deletedMeanwhile := record != nil && current == nil; !deletedMeanwhile {
			b.addMissing("the secrets of %s: %w", name, err)
		}
	case err != nil:
		return err
	case server != nil:
		b.Vaults++
	}
	return b.addFiles(ctx, string(b.dir), "workspaces/"+name+".json")
}

func (b *writer) addHost(ctx context.Context) error {
	names := []string{
		"host.json", "channels.json", "snapshots.json", "postgres.json", "up.json",
		"admin.kubeconfig", "user.kubeconfig", "provider.kubeconfig",
		"names", "node-ports", "addons", "machines", "snapshots", "paths", "access-cutoff.json",
	}
	if b.dir.ExternalVault() != nil { // A supervised vault server is set up anew after a restore.
		names = append(names, "vault.json")
	}
	for binary := range b.binaries {
		if name, inside := strings.CutPrefix(binary, string(b.dir)+"/"); inside {
			names = append(names, filepath.Dir(name))
		}
	}
	return b.addFiles(ctx, string(b.dir), names...)
}
