package backup

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
)

// RestoreOptions configure a Restore.
type RestoreOptions struct {
	// KeyFile has the installation key that the backup was made with.
	KeyFile string
	// KeepCredentials lets all the backup's Credentials and JoinTokens work, also those that were revoked afterwards.
	KeepCredentials bool
}

// Restore makes a state folder, which has to be missing or empty, from a backup. After a failure it is
// empty. If it is killed, nothing starts there until it has been run again.
func Restore(ctx context.Context, r io.Reader, dir state.Dir, options RestoreOptions) (_ *Summary, err error) {
	key, err := agestream.ReadKey(options.KeyFile)
	if err != nil {
		return nil, err
	}
	keyContent, err := os.ReadFile(options.KeyFile)
	if err != nil {
		return nil, err
	}
	lock, err := begin(dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	summary := &Summary{}
	if err = empty(dir); err == nil {
		err = key.Open(r, func(r io.Reader) error { return unpack(ctx, tar.NewReader(r), dir, summary) })
	}
	if err == nil {
		err = settle(ctx, dir, key, keyContent, summary)
	}
	if err == nil && !options.KeepCredentials {
		err = withholdAccess(dir, summary)
	}
	if err != nil {
		if failure := empty(dir); failure != nil {
			return nil, errors.Join(err, failure)
		}
	}
	return summary, errors.Join(err, finish(dir))
}

func begin(dir state.Dir) (lock proclock.Lock, err error) {
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return lock, err
	}
	entries, err := os.ReadDir(string(dir))
	if err != nil {
		return lock, err
	}
	if _, err := os.Stat(dir.RestoreMarker()); err != nil {
		for _, entry := range entries {
			if entry.Name() != lostAndFound {
				return lock, fmt.Errorf("%s is not empty: run slipway down and move it away, or give another --state-dir", dir)
			}
		}
	}
	if lock, err = proclock.TryAcquire(dir.RestoreMarker()); errors.Is(err, proclock.ErrHeld) {
		return lock, fmt.Errorf("another restore into %s runs", dir)
	} else if err != nil {
		return lock, err
	}
	return lock, atomicfile.SyncDir(string(dir))
}

// lostAndFound is on a disk that is otherwise empty.
const lostAndFound = "lost+found"

// empty removes only what a restore has made: the folder held nothing when that began.
func empty(dir state.Dir) error {
	entries, err := os.ReadDir(string(dir))
	for _, entry := range entries {
		if path := dir.Path(entry.Name()); path != dir.RestoreMarker() && entry.Name() != lostAndFound {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}

func finish(dir state.Dir) error {
	folder, err := os.Open(string(dir))
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := unix.Syncfs(int(folder.Fd())); err != nil {
		return err
	}
	return errors.Join(os.Remove(dir.RestoreMarker()), folder.Sync())
}

func unpack(ctx context.Context, archive *tar.Reader, dir state.Dir, summary *Summary) error {
	if first, err := archive.Next(); err != nil || first.Name != manifestName || json.NewDecoder(archive).Decode(&summary.Manifest) != nil {
		return errors.New("it is not a backup of Slipway")
	} else if summary.Format > format {
		return fmt.Errorf("it has format %d, and this release knows only up to %d: run a newer slipway", summary.Format, format)
	}
	root, err := os.OpenRoot(string(dir))
	if err != nil {
		return err
	}
	defer root.Close()
	for ctx.Err() == nil {
		header, err := archive.Next()
		if err == io.EOF { // not errors.Is: the error of a stream that is cut short wraps it
			return nil
		} else if err != nil {
			return err
		} else if err := extract(root, header, archive); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func extract(root *os.Root, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeSymlink && !isLink(header.Name) { // settle would follow it out of the folder
		return fmt.Errorf("it is not a backup of Slipway: %.100q is a link", header.Name)
	} else if err := root.MkdirAll(path.Dir(header.Name), 0o700); err != nil {
		return err
	} else if header.Typeflag == tar.TypeSymlink {
		return root.Symlink(header.Linkname, header.Name)
	}
	file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(header.FileInfo().Mode()&fs.ModePerm), file.Close())
}

// settle turns what has been unpacked into what the processes expect.
func settle(ctx context.Context, dir state.Dir, key *agestream.Key, keyContent []byte, summary *Summary) error {
	if _, err := os.Stat(dir.Path(etcdName)); err == nil {
		summary.KCP = true
		if err := restoreEtcd(dir); err != nil {
			return fmt.Errorf("kcp's data: %w", err)
		}
	}
	ids, err := dir.IDs()
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := settleCluster(ctx, dir, id, key, summary); err != nil {
			return fmt.Errorf("cluster %s: %w", id, err)
		}
	}
	names, err := dir.Workspaces().List()
	if err != nil {
		return err
	}
	for _, name := range names {
		if record, _ := dir.Workspaces().Load(name); record != nil && record.Restoring {
			summary.Vaults++
		} else {
			summary.Lacks = append(summary.Lacks, fmt.Errorf("the secrets of %s", name))
		}
	}
	// The operator may have given one of these back to a tenant since, and its file in the store is then theirs.
	records, _ := dir.Snapshots().List() // the provider reports one that cannot be read
	for _, record := range records {
		if record.Recoverable() {
			record.Orphaned, record.Expires = true, time.Time{}
			if err := state.Write(dir.Snapshots().RecordFile(record.ID), record); err != nil {
				return err
			}
		}
	}
	settings, err := dir.Snapshots().Settings()
	if err != nil {
		return err
	}
	settings.KeyFile = "" // the key goes into the state folder
	return errors.Join(atomicfile.Write(dir.Snapshots().KeyFile(settings), keyContent), state.Write(dir.Snapshots().SettingsFile(), &settings), dir.Machines().MarkRestored())
}

func settleCluster(ctx context.Context, host state.Dir, id state.ID, key *agestream.Key, summary *Summary) error {
	dir, data := host.Cluster(id), host.Cluster(id).BackupFile()
	cluster, err := dir.Load()
	if errors.Is(err, os.ErrNotExist) { // it was deleted while it was copied
		return os.RemoveAll(string(dir))
	} else if err != nil {
		return err
	}
	summary.Clusters++
	paths := []*string{&cluster.Release.Binary, &cluster.Secrets.ESO.Binary, &cluster.Secrets.ESO.CRDs, &cluster.Nodes.Manifests}
	standing, _ := dir.KeeperState() // the next keeper goes on without it too
	if standing.LastKnownGood != nil {
		paths = append(paths, &standing.LastKnownGood.Release.Binary)
	}
	for _, path := range paths {
		if rest, own := strings.CutPrefix(*path, summary.StateDir+"/"); own {
			*path = host.Path(rest)
		}
	}
	cluster.Secrets.Grant = "" // External Secrets starts over once the vault has a login for it
	if err := errors.Join(dir.Save(cluster), dir.SaveKeeperState(standing), os.MkdirAll(path.Dir(dir.LogFile("keeper")), 0o700)); err != nil {
		return err
	}
	file, err := os.Open(data)
	if errors.Is(err, os.ErrNotExist) {
		if _, err := os.Stat(dir.DatastoreFile()); err != nil {
			summary.Lacks = append(summary.Lacks, fmt.Errorf("the data of cluster %s (%s in %s)", id, cluster.Owner.Name, cluster.Owner.Workspace))
		}
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if cluster.OnPostgres() { // the provider loads it, unless the server still has the database, which is newer
		_, _, err := snapshot.Check(file, key)
		return err
	} else if err := dir.NewDatastore(); err != nil {
		return err
	} else if err := snapshot.Rebuild(ctx, file, key, dir); err != nil {
		return err
	}
	return os.Remove(data)
}
