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

// All is the Tail that selects every entry.
const All = -1

// Query selects entries. Hosts send it to each other as JSON.
type Query struct {
	// Path, if set, selects one secret and the secrets under it.
	Path string `json:"path,omitempty"`
	// Tail is the number of newest entries to return, or All.
	Tail int `json:"tail"`
}

// matches reports whether the query's Path selects an entry. It is true for every OpTruncate entry, because any path
// may have lost entries.
func (q Query) matches(e Entry) bool {
	if q.Path == "" || e.Operation == OpTruncate {
		return true
	}
	return e.Path == q.Path || strings.HasPrefix(e.Path, strings.TrimSuffix(q.Path, "/")+"/")
}

// Select returns the entries that the query selects, oldest first. It modifies the slice.
func (q Query) Select(entries []Entry) []Entry {
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return !q.matches(e) })
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Time.Compare(b.Time) })
	if q.Tail >= 0 && q.Tail < len(entries) {
		return entries[len(entries)-q.Tail:]
	}
	return entries
}

// Read returns this host's entries that a query selects, oldest first.
func (l Log) Read(ctx context.Context, query Query) ([]Entry, error) {
	files, err := l.readFiles(ctx)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}

	var entries []Entry
	for _, content := range files {
		for line := range bytes.Lines(content) {
			var entry Entry
			// A line that does not parse was only partly written, so its request was never served.
			if json.Unmarshal(line, &entry) == nil {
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
	names, err := fs.Glob(folder, "*"+currentSuffix)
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
