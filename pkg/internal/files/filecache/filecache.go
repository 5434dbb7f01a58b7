// Package filecache caches a value that is loaded from files, and reloads it when one of the files changes.
package filecache

import (
	"os"
	"slices"
	"sync"
)

// Value is a cached value. It is safe for concurrent use.
type Value[T any] struct {
	paths []string
	load  func() (*T, error)

	mu    sync.Mutex
	value *T
	// stats describe the files as they were just before value was loaded.
	stats []os.FileInfo
}

// New returns a Value that load reads from the files at paths.
func New[T any](load func() (*T, error), paths ...string) *Value[T] {
	return &Value[T]{paths: paths, load: load}
}

// Get returns the value, and reloads it first if a file has changed. If reloading fails, as it can while the files are
// being replaced, Get returns the previous value. So it fails only until the first load succeeds.
func (v *Value[T]) Get() (*T, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	stats := make([]os.FileInfo, len(v.paths))
	for i, path := range v.paths {
		stats[i], _ = os.Stat(path) // load reports a missing file
	}
	if v.value != nil && slices.EqualFunc(stats, v.stats, unchanged) {
		return v.value, nil
	}

	value, err := v.load()
	switch {
	case err == nil:
		v.value, v.stats = value, stats
	case v.value == nil:
		return nil, err
	}
	return v.value, nil
}

// unchanged compares two stats of a path. It is false if either is nil, because os.SameFile then is.
func unchanged(a, b os.FileInfo) bool { return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) }
