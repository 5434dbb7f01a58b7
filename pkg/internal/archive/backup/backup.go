// Package backup copies a whole installation while it runs, and makes a state folder from such a copy.
//
// A backup is a sealed tar archive. It starts with backup.json, and holds the state folder's own files under
// their names, but for these, which are copied through their servers:
//
//	clusters/<id>/datastore.snapshot   a cluster's datastore
//	workspaces/<name>.restore          a workspace's secrets
//	kcp/etcd.snapshot                  the data of the kcp that "slipway up" runs
//
// It holds no logs, no spares, no local nodes, no login to a database, and neither the key of the snapshots nor the vault's.
package backup

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
)

const (
	// format is the version that this release writes.
	format = 1

	manifestName  = "backup.json"
	datastoreName = "datastore.snapshot"
	etcdName      = "kcp/etcd.snapshot"
)

// Manifest says what a backup is of.
type Manifest struct {
	Format int       `json:"format"`
	Taken  time.Time `json:"taken"`
	// StateDir is where the installation was. Its files name some paths in that.
	StateDir string `json:"stateDir"`
}

// Summary counts what a backup holds.
type Summary struct {
	Manifest
	Clusters, Vaults int
	KCP              bool
	// Lacks says what could not be read, and is left out.
	Lacks []error
}

type writer struct {
	*Summary
	dir     state.Dir
	key     *agestream.Key
	archive *tar.Writer
	// binaries are those of the state folder that its clusters run.
	binaries map[string]bool
}

// Write writes a backup of a state folder to w.
func Write(ctx context.Context, w io.Writer, dir state.Dir, key *agestream.Key) (*Summary, error) {
	b := &writer{Summary: &Summary{Manifest: Manifest{format, time.Now().UTC(), string(dir)}}, dir: dir, key: key, binaries: map[string]bool{}}
	return b.Summary, key.Seal(w, func(w io.Writer) error {
		b.archive = tar.NewWriter(w)
		manifest, err := json.Marshal(b.Manifest)
		if err != nil {
			return err
		} else if err := b.add(manifestName, bytes.NewReader(manifest), int64(len(manifest)), 0o600); err != nil {
			return err
		}
		// kcp comes first, so that no object in its copy is newer than the copy of the host's data.
		for _, step := range []func(context.Context) error{b.kcp, b.clusters, b.vaults, b.host} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		return b.archive.Close()
	})
}

func (b *writer) add(name string, content io.Reader, size int64, mode fs.FileMode) error {
	if err := b.archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: int64(mode.Perm()), ModTime: b.Taken}); err != nil {
		return err
	}
	_, err := io.CopyN(b.archive, content, size)
	return err
}

// spool adds what write writes, whose size tar has to know first. A failure of write is a sourceError.
func (b *writer) spool(name string, write func(io.Writer) error) error {
	file, err := os.CreateTemp(b.dir.Path("run"), "backup-")
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return err
	} else if err := write(file); err != nil {
		return sourceError{err}
	}
	size, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	return b.add(name, io.NewSectionReader(file, 0, size), size, 0o600)
}

// sourceError is a failure to read what was to be added. The archive is still sound, so the backup can go on.
type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

// copy adds files and folders of the state folder, if they exist. Their writers replace each file whole,
// so none changes while it is read.
func (b *writer) copy(ctx context.Context, names ...string) error {
	for _, top := range names {
		if err := filepath.WalkDir(b.dir.Path(top), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") { // a hidden file is still being written
				err = b.copyOne(path, entry)
			}
			if errors.Is(err, os.ErrNotExist) {
				err = nil
			}
			return errors.Join(err, ctx.Err())
		}); err != nil {
			return err
		}
	}
	return nil
}

// isLink reports whether a name is one of those that the state folder holds as symbolic links.
func isLink(name string) bool {
	folder := filepath.Dir(name)
	return fs.ValidPath(name) && (folder == "names" || folder == "node-ports")
}

func (b *writer) copyOne(path string, entry fs.DirEntry) error {
	name := strings.TrimPrefix(path, string(b.dir)+"/")
	if isLink(name) {
		target, err := os.Readlink(path)
		if err != nil {
			return err
		}
		return b.archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, ModTime: b.Taken})
	} else if !entry.Type().IsRegular() && entry.Type() != fs.ModeSymlink {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	return b.add(name, file, info.Size(), info.Mode())
}

func (b *writer) clusters(ctx context.Context) error {
	ids, err := b.dir.IDs()
	for _, id := range ids {
		if err := b.cluster(ctx, id); err != nil {
			return fmt.Errorf("cluster %s: %w", id, err)
		}
	}
	return err
}

func (b *writer) cluster(ctx context.Context, id state.ID) error {
	dir, folder := b.dir.Cluster(id), "clusters/"+string(id)+"/"
	cluster, err := dir.Load()
	switch {
	case errors.Is(err, os.ErrNotExist): // it has just been deleted
		return nil
	case err != nil:
		b.Lacks = append(b.Lacks, fmt.Errorf("cluster %s: %w", id, err))
		return nil
	case cluster.Lifecycle == state.Spare || cluster.Lifecycle == state.Deleting:
		return nil
	}
	// The keys first: whatever is deleted meanwhile, a datastore never comes without them.
	if err := b.copy(ctx, folder+"keys.json", folder+"unconfirmed.json"); err != nil {
		return err
	}
	err = b.spool(folder+datastoreName, func(w io.Writer) error {
		_, err := snapshot.Take(ctx, w, b.key, dir, cluster)
		return err
	})
	// The rest last, so that it never names an older k3s than has written the data.
	files := []string{folder + "served.json", folder + "standing.json", folder + "baseline.json", folder + "images", folder + "cluster.json"}
	switch _, ofSource := errors.AsType[sourceError](err); {
	case errors.Is(err, snapshot.ErrNeverServed):
		files = []string{folder + "images", folder + "cluster.json"}
		if err := b.add(folder+"data/state.db", strings.NewReader(""), 0, 0o600); err != nil {
			return err
		}
	case ofSource && ctx.Err() == nil:
		if _, gone := dir.Load(); errors.Is(gone, os.ErrNotExist) {
			return nil
		}
		b.Lacks = append(b.Lacks, fmt.Errorf("the data of cluster %s (%s in %s): %w", id, cluster.Owner.Name, cluster.Owner.Workspace, err))
	case err != nil:
		return err
	}
	b.Clusters++
	standing, _ := dir.KeeperState() // the next keeper goes on without it too
	b.binaries[cluster.Release.Binary] = true
	if standing.LastKnownGood != nil {
		b.binaries[standing.LastKnownGood.Release.Binary] = true
	}
	return b.copy(ctx, files...)
}

func (b *writer) vaults(ctx context.Context) error {
	names, err := b.dir.Workspaces().List()
	if err != nil || len(names) == 0 {
		return err
	}
	server, serverErr := vault.Follow(b.dir).Get()
	if serverErr == nil {
		defer server.Close()
		serverErr = server.Renew(ctx)
	}
	if serverErr != nil {
		b.Lacks = append(b.Lacks, fmt.Errorf("all secrets, as the vault server cannot be used: %w", serverErr))
	}
	for _, name := range names {
		record, err := b.dir.Workspaces().Load(name)
		secrets := strings.TrimPrefix(b.dir.Workspaces().RestoreFile(name), string(b.dir)+"/")
		switch {
		case err != nil:
			err = sourceError{err}
		case record == nil || (record.Unbound && record.Released):
			continue
		case record.Restoring:
			err = b.copy(ctx, secrets)
		case serverErr == nil:
			err = b.spool(secrets, func(w io.Writer) error {
				_, _, err := snapshot.TakeVault(ctx, w, b.key, server, name)
				return err
			})
		}
		if _, ofSource := errors.AsType[sourceError](err); ofSource && ctx.Err() == nil {
			if now, _ := b.dir.Workspaces().Load(name); now != nil || record == nil {
				b.Lacks = append(b.Lacks, fmt.Errorf("the secrets of %s: %w", name, err))
			}
		} else if err != nil {
			return err
		} else if serverErr == nil {
			b.Vaults++
		}
		if err := b.copy(ctx, "workspaces/"+name+".json"); err != nil {
			return err
		}
	}
	return nil
}

func (b *writer) host(ctx context.Context) error {
	names := []string{
		"host.json", "channels.json", "snapshots.json", "postgres.json", "up.json", "admin.kubeconfig", "user.kubeconfig", "provider.kubeconfig",
		"names", "node-ports", "addons", "machines", "snapshots", "paths", "access-cutoff.json",
	}
	if b.dir.ExternalVault() != nil { // a supervised one is made anew
		names = append(names, "vault.json")
	}
	for binary := range b.binaries {
		if name, own := strings.CutPrefix(binary, string(b.dir)+"/"); own {
			names = append(names, filepath.Dir(name))
		}
	}
	return b.copy(ctx, names...)
}
