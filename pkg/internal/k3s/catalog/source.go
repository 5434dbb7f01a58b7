package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"reflect"
	"time"

	"github.com/fsnotify/fsnotify"

	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/k3s"
)

// debounce lets an editor finish saving before the file is read.
const debounce = 200 * time.Millisecond

// Source says where a host's catalog comes from.
type Source struct {
	// File is the catalog file. Without one, the catalog holds the k3s component alone.
	File string
	// K3s is the path of the k3s component, if the operator gave one.
	K3s string
	// CopyDir, if set, is a folder into which each version's binary is copied. Clusters run the copies, so replacing
	// or removing the operator's binary never changes what a cluster runs.
	CopyDir string
}

// Load returns the catalog. If it has to build k3s, it reports that to progress.
func (s Source) Load(ctx context.Context, progress io.Writer) (*Catalog, error) {
	if s.File != "" && s.K3s != "" {
		return nil, errors.New("--catalog and --k3s exclude each other: list that binary in the catalog")
	}
	if s.File != "" {
		return loadFile(ctx, s.File, s.inspect)
	}
	path, err := components.K3s.Resolve(ctx, s.K3s, progress)
	if err != nil {
		return nil, err
	}
	binary, err := s.inspect(ctx, path)
	if err != nil {
		return nil, err
	}
	return implied(binary), nil
}

func (s Source) inspect(ctx context.Context, path string) (k3s.Binary, error) {
	binary, err := k3s.Inspect(ctx, path)
	if err != nil || s.CopyDir == "" {
		return binary, err
	}
	return binary.CopyTo(s.CopyDir)
}

// Watch watches the file until ctx ends, and calls changed whenever it holds a new valid catalog. An invalid file
// is logged and ignored.
func (s Source) Watch(ctx context.Context, current *Catalog, changed func(*Catalog)) error {
	if s.File == "" {
		return nil
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch the catalog: %w", err)
	}
	defer watcher.Close()
	// Editors and configuration tools replace the file, so the watch is on its folder.
	if err := watcher.Add(filepath.Dir(s.File)); err != nil {
		return fmt.Errorf("watch the catalog: %w", err)
	}

	reread := time.NewTimer(0) // the file may have changed since current was read
	defer reread.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case event := <-watcher.Events:
			// Writes to other files in the folder are ignored, because one of them may be this process's log.
			if filepath.Base(event.Name) == filepath.Base(s.File) || event.Has(fsnotify.Create) {
				reread.Reset(debounce)
			}
		case err := <-watcher.Errors:
			slog.Warn("watch the catalog", "error", err)
			reread.Reset(debounce)
		case <-reread.C:
			next, err := s.Load(ctx, io.Discard)
			if err != nil && ctx.Err() == nil {
				slog.Error("keeping the previous catalog", "error", err)
			}
			if err == nil && !reflect.DeepEqual(current, next) {
				slog.Info("catalog changed", "versions", next.VersionNames())
				current = next
				changed(next)
			}
		}
	}
}
