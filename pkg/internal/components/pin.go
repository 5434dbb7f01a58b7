package components

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"slipway.dev/slipway/config"
	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/process/proclock"
)

// pin is everything that determines a component's binary.
type pin struct {
	Component
	// mod and sum are the go.mod and go.sum of the build.
	mod, sum []byte
	// binary is the path in the cache, which holds a hash of all the rest.
	binary string
}

// pin fails only if the user has no cache folder.
func (c Component) pin() (*pin, error) {
	cache, err := CacheDir()
	return c.pinIn(cache), err
}

// PinKey returns a name that changes whenever the component's pinned build does.
func (c Component) PinKey() string { return filepath.Dir(c.pinIn("").binary) }

func (c Component) pinIn(cache string) *pin {
	if c.conda != "" {
		return newPin(c, []byte(c.conda), nil, cache)
	}
	base := "components/" + cmp.Or(c.pinOf, c.Name)
	mod, modErr := config.FS.ReadFile(base + ".mod")
	sum, sumErr := config.FS.ReadFile(base + ".sum")
	if err := errors.Join(modErr, sumErr); err != nil {
		panic(err) // the pins are embedded
	}
	return newPin(c, mod, sum, cache)
}

// newPin computes the cache key. Any change to the hashed text rebuilds the component on every host.
func newPin(c Component, mod, sum []byte, cache string) *pin {
	inputs := fmt.Appendf(nil, "%q %q %q %q %v %q %s", mod, sum, c.pkg, c.tags, c.cgo, c.stamps, runtime.GOARCH)
	for _, patch := range c.patches {
		inputs = append(inputs, patch.keyText()...)
	}
	key := sha256.Sum256(append(inputs, c.source...))
	return &pin{c, mod, sum, filepath.Join(cache, fmt.Sprintf("%s-%x", c.Name, key[:8]), c.Name)}
}

// produceOnce calls produce with an empty working folder, under the pin's lock, unless target exists. Another process
// may have made target while this one waited for the lock.
func (p *pin) produceOnce(ctx context.Context, target string, out io.Writer, produce func(workDir string) error) error {
	if fileinfo.Exists(target) {
		return nil
	}
	if err := p.CheckTools(); err != nil {
		return err
	}
	dir := filepath.Dir(p.binary)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}

	lockPath := filepath.Join(dir, "build.lock")
	lock, err := proclock.TryAcquire(lockPath)
	if errors.Is(err, proclock.ErrHeld) {
		fmt.Fprintf(out, "%s: waiting for another process that is building it\n", p.Name)
		lock, err = proclock.Acquire(ctx, lockPath)
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	if fileinfo.Exists(target) {
		return nil
	}

	workDir := filepath.Join(dir, "work")
	if err := errors.Join(os.RemoveAll(workDir), os.Mkdir(workDir, 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(workDir)
	return produce(workDir)
}
