package clusterdump

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

const (
	// maxFolderBytes limits the objects, and separately the logs.
	maxFolderBytes = 128 << 20
	workers        = 4
	// maxNamedFailures keeps the warning short when everything fails for one reason.
	maxNamedFailures = 5
)

var errFull = fmt.Errorf("the folder has reached its limit of %d MiB", maxFolderBytes>>20)

// A folder writes files in the background, up to a total size, and collects what has failed.
type folder struct {
	root      *os.Root
	name      string
	bytesLeft atomic.Int64
	running   errgroup.Group

	mu       sync.Mutex
	failures []error
}

func newFolder(root *os.Root, name string) *folder {
	f := &folder{root: root, name: name}
	f.bytesLeft.Store(maxFolderBytes)
	f.running.SetLimit(workers)
	return f
}

// save starts to write a file, once a worker is free. The file is created only if write writes something.
func (f *folder) save(path string, write func(io.Writer) error) {
	f.running.Go(func() error {
		out := &lazyFile{folder: f, path: filepath.Join(f.name, path)}
		if err := errors.Join(write(out), out.close()); err != nil {
			f.fail(fmt.Errorf("%s: %w", path, err))
		}
		return nil
	})
}

func (f *folder) fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failures = append(f.failures, err)
}

// wait returns when all files have been written.
func (f *folder) wait() error {
	_ = f.running.Wait() // the failures are collected instead
	if len(f.failures) == 0 {
		return nil
	}
	if more := len(f.failures) - maxNamedFailures; more > 0 {
		f.failures = append(f.failures[:maxNamedFailures], fmt.Errorf("and %d more", more))
	}
	return fmt.Errorf("the folder %s is incomplete: %w", f.name, errors.Join(f.failures...))
}

type lazyFile struct {
	folder *folder
	path   string
	file   *os.File
}

// Write writes all of p or nothing, so that a file ends after a whole object or line.
func (l *lazyFile) Write(p []byte) (_ int, err error) {
	if l.folder.bytesLeft.Add(-int64(len(p))) < 0 {
		return 0, errFull
	}
	if l.file == nil {
		if err := l.folder.root.MkdirAll(filepath.Dir(l.path), 0o755); err != nil {
			return 0, err
		}
		if l.file, err = l.folder.root.Create(l.path); err != nil {
			return 0, err
		}
	}
	return l.file.Write(p)
}

func (l *lazyFile) close() error {
	if l.file == nil {
		return nil
	}
	return l.file.Close()
}
