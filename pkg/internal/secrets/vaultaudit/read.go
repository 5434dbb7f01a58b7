package vaultaudit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// All is the Tail that leaves out no entry.
const All = -1

// Query picks entries. Hosts send it to each other.
type Query struct {
	// Path, unless it is empty, picks a secret and all that is under it.
	Path string `json:"path,omitempty"`
	// Tail is how many of the newest entries are wanted, or All.
	Tail int `json:"tail"`
}

// Select returns the entries that the query picks, oldest first. It reuses the slice.
func (q Query) Select(entries []Entry) []Entry {
	entries = slices.DeleteFunc(entries, func(e Entry) bool {
		if e.Operation == OpTruncate { // any path may have lost entries
			return false
		}
		return q.Path != "" && e.Path != q.Path && !strings.HasPrefix(e.Path, strings.TrimSuffix(q.Path, "/")+"/")
	})
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Time.Compare(b.Time) })
	if q.Tail >= 0 && q.Tail < len(entries) {
		return entries[len(entries)-q.Tail:]
	}
	return entries
}

// Read returns this host's entries that a query picks, oldest first.
func (l Log) Read(ctx context.Context, query Query) ([]Entry, error) {
	files, err := l.readFiles(ctx)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, content := range files {
		for line := range bytes.Lines(content) {
			var entry Entry
			if json.Unmarshal(line, &entry) == nil { // otherwise it was cut short, and its request not carried out
				entries = append(entries, entry)
			}
		}
	}
	return query.Select(entries), nil
}

func (l Log) readFiles(ctx context.Context) ([][]byte, error) {
	lock, err := l.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	folder := os.DirFS(l.folder())
	names, err := fs.Glob(folder, "*"+suffix)
	if err != nil {
		return nil, err
	}
	files := make([][]byte, len(names))
	for i, name := range names {
		if files[i], err = fs.ReadFile(folder, name); err != nil {
			return nil, err
		}
	}
	return files, nil
}
