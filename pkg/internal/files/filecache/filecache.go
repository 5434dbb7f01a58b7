// Package filecache holds a value that is made from files, and made again when one of them has changed.
package filecache

import (
	"os"
	"sync"
)

// Value keeps the last value if a new one cannot be made, as while its files are being replaced.
type Value[T any] struct {
	paths []string
	load  func() (*T, error)

	mu    sync.Mutex
	seen  []os.FileInfo
	value *T
}

// New returns a Value that load makes from the files at paths.
func New[T any](load func() (*T, error), paths ...string) *Value[T] {
	return &Value[T]{paths: paths, load: load}
}

// Get fails only while there has never been a value.
func (f *Value[T]) Get() (*T, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now, unchanged := make([]os.FileInfo, len(f.paths)), f.value != nil
	for i, path := range f.paths {
		now[i], _ = os.Stat(path) // load reports a missing file
		unchanged = unchanged && now[i] != nil && f.seen[i] != nil && os.SameFile(now[i], f.seen[i]) && now[i].ModTime().Equal(f.seen[i].ModTime())
	}
	if !unchanged {
		value, err := f.load()
		if err == nil {
			f.value, f.seen = value, now
		} else if f.value == nil {
			return nil, err
		}
	}
	return f.value, nil
}
