package backup

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"slipway.dev/slipway/pkg/internal/state"
)

// archive writes files of a state folder to a tar archive. Where its methods take a path, the entry's name is that path
// relative to the folder.
type archive struct {
	tar     *tar.Writer
	dir     state.Dir
	modTime time.Time
}

func (a archive) entryName(path string) string { return strings.TrimPrefix(path, string(a.dir)+"/") }

func (a archive) add(path string, content io.Reader, size int64, mode fs.FileMode) error {
	header := &tar.Header{Name: a.entryName(path), Size: size, Mode: int64(mode.Perm()), ModTime: a.modTime}
	if err := a.tar.WriteHeader(header); err != nil {
		return err
	}
	_, err := io.CopyN(a.tar, content, size)
	return err
}

func (a archive) addBytes(path string, content []byte) error {
	return a.add(path, bytes.NewReader(content), int64(len(content)), 0o600)
}

// addStream adds an entry whose content comes from write. The content goes through a temporary file, because tar needs
// the size first. If write fails, the error is a sourceError.
func (a archive) addStream(path string, write func(io.Writer) error) error {
	file, err := os.CreateTemp(a.dir.Path("run"), "backup-")
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	if err := write(file); err != nil {
		return sourceError{err}
	}
	size, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	return a.add(path, io.NewSectionReader(file, 0, size), size, 0o600)
}

// sourceError is a failure to read what was to be added. The archive is still valid, so the backup can go on.
type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

// isSourceError reports whether the backup can go on after err. That takes a sourceError, and a ctx that has not ended.
func isSourceError(ctx context.Context, err error) bool {
	return errors.As(err, &sourceError{}) && ctx.Err() == nil
}

// addFiles adds the named files and folders of parent, if they exist. Their writers replace each file atomically, so
// none changes while it is read. Hidden files are skipped, because they are still being written.
func (a archive) addFiles(ctx context.Context, parent string, names ...string) error {
	visit := func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			err = a.addFile(path, entry)
		}
		if errors.Is(err, os.ErrNotExist) {
			err = nil
		}
		return errors.Join(err, ctx.Err())
	}
	for _, name := range names {
		if err := filepath.WalkDir(filepath.Join(parent, name), visit); err != nil {
			return err
		}
	}
	return nil
}

// addFile adds a regular file, or one of the state folder's own links. It follows any other link.
func (a archive) addFile(path string, entry fs.DirEntry) error {
	if name := a.entryName(path); mayBeSymlink(name) {
		target, err := os.Readlink(path)
		if err != nil {
			return err
		}
		return a.tar.WriteHeader(&tar.Header{
			Typeflag: tar.TypeSymlink,
			Name:     name,
			Linkname: target,
			ModTime:  a.modTime,
		})
	}
	if !entry.Type().IsRegular() && entry.Type() != fs.ModeSymlink {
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
	return a.add(path, file, info.Size(), info.Mode())
}

// mayBeSymlink reports whether an entry's name is in one of the folders that hold symbolic links. It reads no file.
func mayBeSymlink(name string) bool {
	folder := filepath.Dir(name)
	return fs.ValidPath(name) && (folder == "names" || folder == "node-ports")
}
