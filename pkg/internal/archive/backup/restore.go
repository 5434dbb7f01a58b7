package backup

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
)

// lostAndFound exists on a disk that is otherwise empty.
const lostAndFound = "lost+found"

// RestoreOptions configures Restore.
type RestoreOptions struct {
	// KeyFile is the path of the installation key that the backup was made with.
	KeyFile string
	// KeepCredentials lets all the backup's Credentials and JoinTokens work, even those that were revoked afterwards.
	KeepCredentials bool
}

// restorer fills one state folder from a backup.
type restorer struct {
	Summary
	dir state.Dir
	key *agestream.Key
	// keyContent is the content of the key's file.
	keyContent []byte
}

// Restore fills a state folder, which has to be missing or empty, from a backup. After a failure the folder is empty.
// If Restore is killed, nothing starts in the folder until Restore has been run again.
func Restore(ctx context.Context, backup io.Reader, dir state.Dir, options RestoreOptions) (_ *Summary, err error) {
	r := &restorer{dir: dir}
	if r.key, err = agestream.ReadKey(options.KeyFile); err != nil {
		return nil, err
	}
	if r.keyContent, err = os.ReadFile(options.KeyFile); err != nil {
		return nil, err
	}
	marker, err := lockRestoreMarker(dir)
	if err != nil {
		return nil, err
	}
	defer marker.Close()

	err = r.restore(ctx, backup)
	if err == nil && !options.KeepCredentials {
		err = suspendOrRevokeCredentials(dir, &r.Summary)
	}
	if err != nil {
		if cleanupErr := removeContent(dir); cleanupErr != nil {
			return nil, errors.Join(err, cleanupErr)
		}
	}
	return &r.Summary, errors.Join(err, removeRestoreMarker(dir))
}

func (r *restorer) restore(ctx context.Context, backup io.Reader) error {
	// An interrupted restore may have left files.
	if err := removeContent(r.dir); err != nil {
		return err
	}
	if err := r.key.Open(backup, func(plain io.Reader) error {
		return r.unpack(ctx, tar.NewReader(plain))
	}); err != nil {
		return err
	}
	return r.adapt(ctx)
}

// lockRestoreMarker creates and locks the marker of a running restore. It refuses a folder that has content but no
// marker.
func lockRestoreMarker(dir state.Dir) (lock proclock.Lock, err error) {
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return lock, err
	}
	content, err := listContent(dir)
	if err != nil {
		return lock, err
	}
	if len(content) > 0 && !fileinfo.Exists(dir.RestoreMarker()) {
		return lock, fmt.Errorf("%s is not empty: run slipway down and move it away, or give another --state-dir", dir)
	}

	lock, err = proclock.TryAcquire(dir.RestoreMarker())
	if errors.Is(err, proclock.ErrHeld) {
		return lock, fmt.Errorf("another restore into %s is running", dir)
	}
	if err != nil {
		return lock, err
	}
	return lock, atomicfile.SyncDir(string(dir))
}

// removeRestoreMarker ends a restore, once everything that it has written is on the disk.
func removeRestoreMarker(dir state.Dir) error {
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

// listContent returns the paths in a folder, other than the marker and lost+found.
func listContent(dir state.Dir) (paths []string, _ error) {
	entries, err := os.ReadDir(string(dir))
	for _, entry := range entries {
		if path := dir.Path(entry.Name()); path != dir.RestoreMarker() && entry.Name() != lostAndFound {
			paths = append(paths, path)
		}
	}
	return paths, err
}

// removeContent empties the folder. That removes only what a restore has created, because the folder was empty when the
// marker was created.
func removeContent(dir state.Dir) error {
	paths, err := listContent(dir)
	for _, path := range paths {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}

// unpack reads the manifest, and extracts all other entries into the state folder.
func (r *restorer) unpack(ctx context.Context, archive *tar.Reader) error {
	first, err := archive.Next()
	if err != nil || first.Name != manifestName || json.NewDecoder(archive).Decode(&r.Manifest) != nil {
		return errors.New("it is not a backup of Slipway")
	}
	if r.Format > format {
		return fmt.Errorf("it has format %d, and this release knows only up to %d: run a newer slipway", r.Format,
			format)
	}

	root, err := os.OpenRoot(string(r.dir))
	if err != nil {
		return err
	}
	defer root.Close()
	for ctx.Err() == nil {
		header, err := archive.Next()
		if err == io.EOF { // not errors.Is: the error of a truncated stream wraps io.EOF
			return nil
		}
		if err != nil {
			return err
		}
		if err := extract(root, header, archive); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func extract(root *os.Root, header *tar.Header, content io.Reader) error {
	symlink := header.Typeflag == tar.TypeSymlink
	if symlink && !mayBeSymlink(header.Name) { // The later steps would follow it out of the folder.
		return fmt.Errorf("it is not a backup of Slipway: %.100q is a link", header.Name)
	}
	if err := root.MkdirAll(path.Dir(header.Name), 0o700); err != nil {
		return err
	}
	if symlink {
		return root.Symlink(header.Linkname, header.Name)
	}

	file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(header.FileInfo().Mode().Perm()), file.Close())
}
