package up

import (
	"maps"

	"slipway.dev/slipway/pkg/internal/state"
)

// Flags are the values of the flags that an instance was started with, by name.
type Flags struct {
	// Given came from the command line of that start, or of an earlier one.
	Given map[string]string `json:"given,omitempty"`
	// FromFile came from the settings file that Given names.
	FromFile map[string]string `json:"fromFile,omitempty"`
}

func (f Flags) equal(other Flags) bool {
	return maps.Equal(f.Given, other.Given) && maps.Equal(f.FromFile, other.FromFile)
}

// LastStart is what a state folder remembers of its instance.
type LastStart struct {
	Flags
	Port, KCPPort uint16
}

// ReadLastStart returns the zero value for a folder in which no instance has started.
func ReadLastStart(dir state.Dir) (LastStart, error) {
	s, err := state.ReadOrZero[settings](settingsFile(dir))
	return LastStart{s.Flags, s.Port, s.KCPPort}, err
}
