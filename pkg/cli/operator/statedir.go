package operator

import (
	"errors"
	"fmt"
	"os"

	"slipway.dev/slipway/pkg/internal/state"
)

var errNoStateDir = errors.New("no state folder")

// checkExists keeps a mistyped path from passing for an installation that holds nothing.
func checkExists(dir state.Dir) error {
	// Each process makes run/ first. A folder that was restored from a backup has only the host's file yet.
	for _, path := range []string{dir.Path("run"), dir.HostFile()} {
		if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return fmt.Errorf("there is %w at %s: give the --state-dir, or the --config, that Slipway runs with", errNoStateDir, dir)
}

// existingDir returns the state folder for a command that makes none.
func existingDir(stateDir string) (state.Dir, error) {
	dir, err := state.At(stateDir)
	if err != nil {
		return "", err
	}
	return dir, checkExists(dir)
}

// usedDir returns a state folder on which a provider has run.
func usedDir(stateDir string) (state.Dir, error) {
	dir, err := existingDir(stateDir)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(dir.Snapshots().SettingsFile()); err != nil {
		return "", fmt.Errorf("no provider with snapshots has run on %s: check --state-dir, or start one", dir)
	}
	return dir, nil
}
