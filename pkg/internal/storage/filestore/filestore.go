// Package filestore keeps named files in a folder, or in an S3-compatible bucket.
package filestore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
)

var (
	// ErrUnavailable means that a store does not respond, or refuses the request.
	ErrUnavailable = errors.New("the store cannot be used")
	// ErrNotFound means that the store works, and has no such file.
	ErrNotFound = errors.New("the store does not have it")
)

// Store holds named files, and writes each atomically. A store that is full fails with syscall.ENOSPC.
type Store interface {
	Put(ctx context.Context, name string, content *os.File) error
	Get(ctx context.Context, name string) (io.ReadCloser, error)
	// Remove succeeds if there is no such file.
	Remove(ctx context.Context, name string) error
	// Check fails if the store does not exist, or refuses access.
	Check(ctx context.Context) error
}

// IsURL reports whether a location is a URL, and not the path of a folder.
func IsURL(location string) bool { return strings.Contains(location, "://") }

// New returns the store at a location, without making a request. Only a bucket needs credentialsFile.
func New(location, credentialsFile string) (Store, error) {
	if IsURL(location) {
		return newBucket(location, credentialsFile)
	}
	return Folder(location), nil
}

// Folder is a Store in a folder. The folder is never created, because a missing one may be a disk that is not mounted.
type Folder string

const tempPrefix = ".draft-"

// Write creates a file atomically, with the output of write as its content.
func (f Folder) Write(name string, write func(io.Writer) error) error {
	// The name is fixed, so that a retry replaces what an interrupted attempt has left.
	temp := f.path(tempPrefix + name)
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	defer file.Close()
	if err := write(file); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return atomicfile.Rename(temp, f.path(name))
}

// RemoveTempFiles removes the temporary files that interrupted calls of Write have left. No Write may run at the same
// time.
func (f Folder) RemoveTempFiles() error {
	entries, err := os.ReadDir(string(f))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), tempPrefix) {
			err = errors.Join(err, os.Remove(f.path(entry.Name())))
		}
	}
	return err
}

// unavailable wraps an error in ErrUnavailable, unless it is nil or says that the store is full.
func unavailable(err error) error {
	if err == nil || errors.Is(err, syscall.ENOSPC) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// Put implements Store.
func (f Folder) Put(_ context.Context, name string, content *os.File) error {
	return unavailable(f.Write(name, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	}))
}

// Get implements Store.
func (f Folder) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	file, err := os.Open(f.path(name))
	if errors.Is(err, os.ErrNotExist) && f.Check(ctx) == nil {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, unavailable(err)
	}
	return file, nil
}

// Remove implements Store.
func (f Folder) Remove(ctx context.Context, name string) error {
	return errors.Join(
		f.Check(ctx),
		unavailable(os.RemoveAll(f.path(name))),
		unavailable(os.RemoveAll(f.path(tempPrefix+name))),
	)
}

// Check implements Store.
func (f Folder) Check(context.Context) error {
	info, err := os.Stat(string(f))
	if err == nil && !info.IsDir() {
		err = fmt.Errorf("%s is not a folder", f)
	}
	return unavailable(err)
}

func (f Folder) path(name string) string { return filepath.Join(string(f), name) }
