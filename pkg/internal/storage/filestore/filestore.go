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
	// ErrUnavailable means that a store does not answer, or refuses.
	ErrUnavailable = errors.New("the store cannot be used")
	// ErrNotFound means that it answers, and has no such file.
	ErrNotFound = errors.New("the store does not have it")
)

// Store holds files, each whole or not at all. One that has no room fails with syscall.ENOSPC.
type Store interface {
	Put(ctx context.Context, name string, content *os.File) error
	Get(ctx context.Context, name string) (io.ReadCloser, error)
	// Remove succeeds if there is no such file.
	Remove(ctx context.Context, name string) error
	// Check fails if the store is not there, or refuses.
	Check(ctx context.Context) error
}

// IsURL reports whether a location is not a folder's.
func IsURL(location string) bool { return strings.Contains(location, "://") }

// At returns the store at a location, and makes no request. credentialsFile is for a bucket.
func At(location, credentialsFile string) (Store, error) {
	if IsURL(location) {
		return newBucket(location, credentialsFile)
	}
	return Folder(location), nil
}

// Folder is a Store. It is never made: one that is missing may be a disk that is not mounted.
type Folder string

const draftPrefix = ".draft-"

// Write makes a file with what write writes.
func (f Folder) Write(name string, write func(io.Writer) error) error {
	// A fixed name, so that the next try replaces what a killed one has left.
	draft := filepath.Join(string(f), draftPrefix+name)
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	defer file.Close()
	if err := write(file); err != nil {
		return err
	} else if err := file.Sync(); err != nil {
		return err
	} else if err := os.Rename(draft, filepath.Join(string(f), name)); err != nil {
		return err
	}
	return atomicfile.SyncDir(string(f))
}

// Sweep removes what a killed Write has left. None may run meanwhile.
func (f Folder) Sweep() error {
	entries, err := os.ReadDir(string(f))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), draftPrefix) {
			err = errors.Join(err, os.Remove(filepath.Join(string(f), entry.Name())))
		}
	}
	return err
}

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
	file, err := os.Open(filepath.Join(string(f), name))
	if errors.Is(err, os.ErrNotExist) && f.Check(ctx) == nil {
		return nil, ErrNotFound
	} else if err != nil {
		return nil, unavailable(err)
	}
	return file, nil
}

// Remove implements Store.
func (f Folder) Remove(ctx context.Context, name string) error {
	return errors.Join(f.Check(ctx), unavailable(os.RemoveAll(filepath.Join(string(f), name))), unavailable(os.RemoveAll(filepath.Join(string(f), draftPrefix+name))))
}

// Check implements Store.
func (f Folder) Check(context.Context) error {
	info, err := os.Stat(string(f))
	if err == nil && !info.IsDir() {
		err = fmt.Errorf("%s is not a folder", f)
	}
	return unavailable(err)
}
