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

// settle lets an editor finish saving before the file is read.
const settle = 200 * time.Millisecond

// Source says where a host's catalogue comes from.
type Source struct {
	// File is the catalogue file. Without one, the catalogue holds the k3s component alone.
	File string
	// K3s is the path of that component, if the operator gave one.
	K3s string
	// KeepIn, if set, is a folder for the host's own copy of each version, which clusters then run.
	// So replacing or removing the operator's file never changes what a cluster runs.
	KeepIn string
}

// Load returns the catalogue. It builds k3s if need be, and then writes to progress.
func (s Source) Load(ctx context.Context, progress io.Writer) (*Catalog, error) {
	if s.File != "" && s.K3s != "" {
		return nil, errors.New("--catalog and --k3s exclude each other: list that binary in the catalogue")
	}
	if s.File != "" {
		return Load(ctx, s.File, s.inspect)
	}
	path, err := components.K3s.Resolve(ctx, s.K3s, progress)
	if err != nil {
		return nil, err
	}
	binary, err := s.inspect(ctx, path)
	if err != nil {
		return nil, err
	}
	return Of(binary), nil
}

func (s Source) inspect(ctx context.Context, path string) (k3s.Binary, error) {
	binary, err := k3s.Inspect(ctx, path)
	if err != nil || s.KeepIn == "" {
		return binary, err
	}
	return binary.CopyTo(s.KeepIn)
}

// Follow calls changed each time that the file becomes another valid catalogue than current, until
// ctx ends. A file that is not valid is logged, and changes nothing.
func (s Source) Follow(ctx context.Context, current *Catalog, changed func(*Catalog)) error {
	if s.File == "" {
		return nil
	}
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		defer watcher.Close()
		// The folder, because editors and configuration tools replace the file.
		err = watcher.Add(filepath.Dir(s.File))
	}
	if err != nil {
		return fmt.Errorf("watch the catalogue: %w", err)
	}
	reread := time.NewTimer(0) // for a change since current was read
	defer reread.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case event := <-watcher.Events:
			// Writes to its neighbours do not count: one of them may be this process's log.
			if filepath.Base(event.Name) == filepath.Base(s.File) || event.Has(fsnotify.Create) {
				reread.Reset(settle)
			}
		case err := <-watcher.Errors:
			slog.Warn("watch the catalogue", "error", err)
			reread.Reset(settle)
		case <-reread.C:
			next, err := s.Load(ctx, io.Discard)
			if err != nil && ctx.Err() == nil {
				slog.Error("keeping the previous catalogue", "error", err)
			} else if err == nil && !reflect.DeepEqual(current, next) {
				slog.Info("catalogue changed", "versions", next.VersionNames())
				current = next
				changed(next)
			}
		}
	}
}
