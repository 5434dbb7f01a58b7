package components

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Asset returns the path of what Slipway needs from the component's pinned module. Unless that was
// installed with slipway, it fetches the module if need be. It builds nothing.
func (c Component) Asset(ctx context.Context, progress io.Writer) (string, error) {
	if path := c.bundled(filepath.Base(c.asset)); path != "" {
		return path, nil
	}
	return c.cachedAsset(ctx, progress)
}

func (c Component) cachedAsset(ctx context.Context, progress io.Writer) (string, error) {
	p, err := c.pin()
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(p.assetPath()); err == nil {
		return p.assetPath(), nil
	}
	err = p.provide(ctx, p.assetPath(), progress, func(work string) error {
		if err := p.writeModule(work); err != nil {
			return err
		}
		return p.copyAsset(ctx, work)
	})
	if err != nil {
		return "", fmt.Errorf("fetch %s of %s: %w", c.asset, c.Name, err)
	}
	return p.assetPath(), nil
}

func (p *pin) assetPath() string {
	return filepath.Join(filepath.Dir(p.binary), filepath.Base(p.asset))
}

func (p *pin) copyAsset(ctx context.Context, work string) error {
	module, err := p.moduleDir(ctx, work, p.assetIn)
	if err != nil {
		return err
	}
	return replaceWithCopy(filepath.Join(module, p.asset), filepath.Join(work, "asset"), p.assetPath())
}

// replaceWithCopy copies a file or a folder, and leaves no part of one at target. draft must not exist.
func replaceWithCopy(from, draft, target string) error {
	if info, err := os.Stat(from); err == nil && info.IsDir() {
		if err := errors.Join(os.CopyFS(draft, os.DirFS(from)), os.RemoveAll(target)); err != nil {
			return err
		}
		return os.Rename(draft, target)
	}
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return renameio.WriteFile(target, content, 0o644)
}

// moduleDir fetches a module, and checks it against the pin.
func (p *pin) moduleDir(ctx context.Context, work, module string) (dir string, err error) {
	if err := p.runGo(ctx, work, func(string) {}, "mod", "download", module); err != nil {
		return "", err
	}
	err = p.runGo(ctx, work, func(line string) { dir = line }, "list", "-mod=readonly", "-m", "-f={{.Dir}}", module)
	return dir, err
}
