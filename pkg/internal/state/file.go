package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
)

// Format is the version of the files that this release writes. A release may add a field without
// raising it, as long as an older release does no harm by ignoring that field.
const Format = 1

// ErrDamaged means that a file is not as Write left it.
var ErrDamaged = errors.New("damaged")

var errNewer = errors.New("run a newer slipway")

type envelope[T any] struct {
	Format int `json:"format"`
	Data   T   `json:"data"`
}

// Read reads a file that Write wrote. A missing file gives an error that wraps os.ErrNotExist.
func Read[T any](path string) (*T, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file envelope[json.RawMessage]
	if err := json.Unmarshal(raw, &file); err != nil {
		return nil, fmt.Errorf("%s is %w: %w", path, ErrDamaged, err)
	}
	if file.Format > Format {
		return nil, fmt.Errorf("%s has format %d, and this release knows only up to %d: %w",
			path, file.Format, Format, errNewer)
	}
	if file.Format < 1 {
		return nil, fmt.Errorf("%s is %w: it has no format version", path, ErrDamaged)
	}
	var v T
	if err := json.Unmarshal(file.Data, &v); err != nil {
		return nil, fmt.Errorf("%s is %w: %w", path, ErrDamaged, err)
	}
	return &v, nil
}

// ReadOrZero is like Read, but a missing file gives the zero value and no error. Any error comes with the zero value.
func ReadOrZero[T any](path string) (T, error) {
	var zero T
	v, err := Read[T](path)
	if errors.Is(err, os.ErrNotExist) {
		return zero, nil
	}
	if err != nil {
		return zero, err
	}
	return *v, nil
}

// Write replaces a file with v and the format version.
func Write[T any](path string, v *T) error {
	raw, err := json.MarshalIndent(envelope[*T]{Format, v}, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(raw, '\n'))
}

// listNames returns the names in a folder that end in suffix, without the suffix, if they then match pattern. A missing
// folder counts as empty.
func listNames[T ~string](folder, suffix string, pattern *regexp.Regexp) ([]T, error) {
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	var names []T
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), suffix); ok && pattern.MatchString(name) {
			names = append(names, T(name))
		}
	}
	return names, nil
}
