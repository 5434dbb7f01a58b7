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

// Asset returns the path of the file or folder that Slipway needs from the component's pinned module. If the asset is
// neither bundled nor cached, Asset downloads the module. It builds nothing.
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
	err = p.produceOnce(ctx, p.assetPath(), progress, func(workDir string) error {
		if err := p.writeModule(workDir); err != nil {
			return err
		}
		return p.copyAsset(ctx, workDir)
	})
	if err != nil {
		return "", fmt.Errorf("fetch %s of %s: %w", c.asset, c.Name, err)
	}
	return p.assetPath(), nil
}

func (p *pin) assetPath() string {
	return filepath.Join(filepath.Dir(p.binary), filepath.Base(p.asset))
}

func (p *pin) copyAsset(ctx context.Context, workDir string) error {
	module, err := p.downloadModule(ctx, workDir, p.assetModule)
	if err != nil {
		return err
	}
	return replaceWithCopy(filepath.Join(module, p.asset), filepath.Join(workDir, "asset"), p.assetPath())
}

// replaceWithCopy copies a file or a folder, and never leaves a partial copy at target. temp must not exist.
func replaceWithCopy(from, temp, target string) error {
	if info, err := os.Stat(from); err == nil && info.IsDir() {
		if err := errors.Join(os.CopyFS(temp, os.DirFS(from)), os.RemoveAll(target)); err != nil {
			return err
		}
		return os.Rename(temp, target)
	}
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return renameio.WriteFile(target, content, 0o644)
}

// downloadModule downloads a module, checks it against the pin, and returns its folder.
func (p *pin) downloadModule(ctx context.Context, workDir, module string) (string, error) {
	if _, err := p.runGo(ctx, workDir, nil, "mod", "download", module); err != nil {
		return "", err
	}
	return p.goValue(ctx, workDir, "list", "-mod=readonly", "-m", "-f={{.Dir}}", module)
}
