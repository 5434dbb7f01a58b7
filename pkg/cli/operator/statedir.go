package operator

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/state"
)

const stateDirFlag = "state-dir"

var errNoStateDir = errors.New("no state folder")

func addStateDirFlag(flags *pflag.FlagSet, target *string) {
	flags.StringVar(target, stateDirFlag, defaultStateDir(),
		"the folder that holds all of this host's data; $SLIPWAY_STATE_DIR sets the default")
}

func defaultStateDir() string {
	if dir := os.Getenv("SLIPWAY_STATE_DIR"); dir != "" {
		return dir
	}
	if base := os.Getenv("XDG_STATE_HOME"); base != "" {
		return filepath.Join(base, "slipway")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "state", "slipway")
	}
	return ""
}

// withStateDir gives cmd the flag --state-dir. When cmd is executed, resolve checks the flag's value, and run gets the
// folder.
func withStateDir(
	resolve func(string) (state.Dir, error), run func(*cobra.Command, state.Dir, []string) error, cmd *cobra.Command,
) *cobra.Command {
	var path string
	addStateDirFlag(cmd.Flags(), &path)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir, err := resolve(path)
		if err != nil {
			return err
		}
		return run(cmd, dir, args)
	}
	return cmd
}

// checkExists returns errNoStateDir if dir is not a state folder, so that a mistyped path does not look like an empty
// installation.
func checkExists(dir state.Dir) error {
	// Every process creates run/ first. A folder that was just restored from a backup has no run/, but has host.json.
	for _, path := range []string{dir.Path("run"), dir.HostFile()} {
		if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return fmt.Errorf("there is %w at %s: give the --state-dir, or the --config, that Slipway runs with",
		errNoStateDir, dir)
}

// existingDir resolves the state folder of a command that creates none.
func existingDir(path string) (state.Dir, error) {
	dir, err := state.At(path)
	if err != nil {
		return "", err
	}
	return dir, checkExists(dir)
}

// providerDir resolves a state folder on which a provider has run.
func providerDir(path string) (state.Dir, error) {
	dir, err := existingDir(path)
	if err != nil {
		return "", err
	}
	if !fileinfo.Exists(dir.Snapshots().SettingsFile()) {
		return "", fmt.Errorf("no provider has run on %s: check --state-dir, or start a provider", dir)
	}
	return dir, nil
}
