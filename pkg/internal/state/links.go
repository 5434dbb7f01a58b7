package state

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"

	"github.com/google/renameio/v2"
)

var namePattern = regexp.MustCompile(`^[a-z0-9][-a-z0-9._]{0,252}$`)

// links is a folder of symbolic links, as a map whose entries change one at a time.
type links string

func (l links) get(name string) (string, error) {
	if !namePattern.MatchString(name) {
		return "", os.ErrNotExist
	}
	return os.Readlink(filepath.Join(string(l), name))
}

func (l links) resolve(name Name) (ID, error) {
	target, err := l.get(string(name))
	if err != nil {
		return "", err
	}
	return ParseID(target)
}

func (l links) set(name, target string) error {
	if current, _ := l.get(name); current == target {
		return nil
	} else if !namePattern.MatchString(name) {
		return os.ErrNotExist
	}
	return renameio.Symlink(target, filepath.Join(string(l), name))
}

// unset leaves a link that has another target.
func (l links) unset(name, target string) error {
	if current, err := l.get(name); err != nil || current != target {
		return nil //nolint:nilerr // there is none
	} else if err := os.Remove(filepath.Join(string(l), name)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

func (l links) all() (map[string]string, error) {
	entries, err := os.ReadDir(string(l))
	found := make(map[string]string, len(entries))
	for _, entry := range entries {
		if target, err := l.get(entry.Name()); err == nil {
			found[entry.Name()] = target
		}
	}
	return found, err
}

// change turns what the folder has into what is wanted.
func (l links) change(has, wanted map[string]string) (err error) {
	for name, target := range wanted {
		if has[name] != target {
			err = errors.Join(err, l.set(name, target))
		}
	}
	for name, target := range has {
		if wanted[name] == "" {
			err = errors.Join(err, l.unset(name, target))
		}
	}
	return err
}
