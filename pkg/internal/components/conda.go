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
var ErrNoInstaller = errors.New("there is no vault server: put OpenBao's bao or Vault's vault on PATH, " +
	"or install micromamba, mamba or conda, with which Slipway fetches Vault")

func findConda() (string, error) {
	// In an activated shell these commands are functions, and a variable names the program.
	activated := cmp.Or(os.Getenv("MAMBA_EXE"), os.Getenv("CONDA_EXE"))
	for _, name := range []string{"micromamba", "mamba", "conda", activated} {
		if path, err := exec.LookPath(name); err == nil && name != "" {
			return path, nil
		}
	}
	return "", ErrNoInstaller
}

// install creates a conda environment in its final place, because an environment cannot be moved. The link to the
// program is made last, and marks the installation as complete.
func (p *pin) install(ctx context.Context, out io.Writer) error {
	return p.produceOnce(ctx, p.binary, out, func(string) error {
		conda, err := findConda()
		if err != nil {
			return err
		}
		env := filepath.Join(filepath.Dir(p.binary), "env")
		if err := errors.Join(os.RemoveAll(env), os.RemoveAll(p.binary)); err != nil {
			return err
		}

		fmt.Fprintf(out, "%s: no binary found, so %s installs %s from conda-forge; its licence is BUSL-1.1\n",
			p.Name, filepath.Base(conda), p.conda)
		output, err := exec.CommandContext(ctx, conda, "create", "--yes", "--quiet", "--prefix", env,
			"--override-channels", "--channel", "conda-forge", p.conda).CombinedOutput()
		if err != nil {
			text := strings.Join(strings.Fields(string(output)), " ")
			tail := text[max(0, len(text)-400):]
			return fmt.Errorf("%s: %w: %s", filepath.Base(conda), errors.Join(ctx.Err(), err), tail)
		}
		if _, err := os.Stat(filepath.Join(env, "bin", p.Name)); err != nil {
			return err
		}
		return os.Symlink(filepath.Join("env", "bin", p.Name), p.binary)
	})
}
