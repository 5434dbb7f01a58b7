package components

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// ErrNoInstaller means that the host has no vault server, and no means to get one.
var ErrNoInstaller = errors.New("there is no vault server: put OpenBao's bao or Vault's vault on PATH, or install micromamba, mamba or conda, with which Slipway fetches Vault")

func findConda() (string, error) {
	// An activated shell has these as functions, and names the program in a variable.
	for _, name := range []string{"micromamba", "mamba", "conda", cmp.Or(os.Getenv("MAMBA_EXE"), os.Getenv("CONDA_EXE"))} {
		if path, err := exec.LookPath(name); err == nil && name != "" {
			return path, nil
		}
	}
	return "", ErrNoInstaller
}

// install makes a conda environment, which cannot be moved, and last a link to the program in it.
func (p *pin) install(ctx context.Context, out io.Writer) error {
	return p.provide(ctx, p.binary, out, func(string) error {
		conda, err := findConda()
		if err != nil {
			return err
		}
		env := filepath.Join(filepath.Dir(p.binary), "env")
		if err := errors.Join(os.RemoveAll(env), os.RemoveAll(p.binary)); err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: no binary found, so %s installs %s from conda-forge; its licence is BUSL-1.1\n", p.Name, filepath.Base(conda), p.conda)
		output, err := exec.CommandContext(ctx, conda, "create", "--yes", "--quiet", "--prefix", env, "--override-channels", "--channel", "conda-forge", p.conda).CombinedOutput()
		if err != nil {
			text := strings.Join(strings.Fields(string(output)), " ")
			return fmt.Errorf("%s: %w: %s", filepath.Base(conda), errors.Join(ctx.Err(), err), text[max(0, len(text)-400):])
		}
		if _, err := os.Stat(filepath.Join(env, "bin", p.Name)); err != nil {
			return err
		}
		return os.Symlink(filepath.Join("env", "bin", p.Name), p.binary)
	})
}
