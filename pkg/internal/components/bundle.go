package components

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
)

// executable is a seam for tests. On Linux it follows links, so slipway may be linked to from anywhere.
var executable = os.Executable

func (c Component) bundleDir(prefix string) string {
	return filepath.Join(prefix, "libexec", "slipway", c.Name)
}

// bundled returns the path of a file of the component that was installed with this program, or "".
func (c Component) bundled(name string) string {
	self, err := executable()
	if err != nil || c.conda != "" {
		return ""
	}
	path := filepath.Join(c.bundleDir(filepath.Dir(filepath.Dir(self))), name)
	if !fileinfo.Exists(path) {
		return ""
	}
	return path
}

// pinKeyFile, beside a bundled program, holds the PinKey that it was built from.
const pinKeyFile = "pin"

// bundleIsOutdated reports whether the bundled program may lack this release's patch. That happens when only the
// slipway binary was replaced.
func (c Component) bundleIsOutdated() bool {
	if !c.needsPatches {
		return false
	}
	key, err := os.ReadFile(c.bundled(pinKeyFile))
	return err != nil || string(key) != c.PinKey()
}

// Bundle copies the components, and their assets, to where prefix/bin/slipway finds them. It always copies the
// pinned builds, whatever else this host has. Vault is left out because of its licence.
func Bundle(ctx context.Context, prefix string, progress io.Writer) error {
	for _, c := range All {
		if c.conda != "" {
			continue
		}
		if err := c.bundle(ctx, c.bundleDir(prefix), progress); err != nil {
			return fmt.Errorf("bundle %s: %w", c.Name, err)
		}
	}
	return nil
}

func (c Component) bundle(ctx context.Context, dir string, progress io.Writer) error {
	p, err := c.pin()
	if err != nil {
		return err
	}
	// The folder is made first, so that a permission error shows before a long build.
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := p.build(ctx, progress); err != nil {
		return err
	}
	if err := Install(p.binary, filepath.Join(dir, c.Name)); err != nil {
		return err
	}
	err = renameio.WriteFile(filepath.Join(dir, pinKeyFile), []byte(c.PinKey()), 0o644, renameio.IgnoreUmask())
	if err != nil || c.asset == "" {
		return err
	}

	asset, err := c.cachedAsset(ctx, progress)
	if err != nil {
		return err
	}
	temp := filepath.Join(dir, ".draft")
	target := filepath.Join(dir, filepath.Base(asset))
	if err := os.RemoveAll(temp); err != nil {
		return err
	}
	return errors.Join(replaceWithCopy(asset, temp, target), os.RemoveAll(temp))
}
