package state

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"

	"github.com/google/renameio/v2"
)

var namePattern = regexp.MustCompile(`^[a-z0-9][-a-z0-9._]{0,252}$`)

// linkDir is a folder of symbolic links, used as a map from names to targets. Each entry changes atomically.
type linkDir string

func (l linkDir) get(name string) (string, error) {
	if !namePattern.MatchString(name) {
		return "", os.ErrNotExist
	}
	return os.Readlink(filepath.Join(string(l), name))
}

func (l linkDir) resolve(name Name) (ID, error) {
	target, err := l.get(string(name))
	if err != nil {
		return "", err
	}
	return ParseID(target)
}

func (l linkDir) set(name, target string) error {
	if !namePattern.MatchString(name) {
		return os.ErrNotExist
	}
	if current, _ := l.get(name); current == target {
		return nil
	}
	return renameio.Symlink(target, filepath.Join(string(l), name))
}

// unset removes a link, unless it has another target.
func (l linkDir) unset(name, target string) error {
	if current, _ := l.get(name); current == "" || current != target {
		return nil
	}
	return os.RemoveAll(filepath.Join(string(l), name))
}

func (l linkDir) all() (map[string]string, error) {
	entries, err := os.ReadDir(string(l))
	found := make(map[string]string, len(entries))
	for _, entry := range entries {
		if target, err := l.get(entry.Name()); err == nil {
			found[entry.Name()] = target
		}
	}
	return found, err
}

// sync changes the links that differ between the folder's current content and the wanted content.
func (l linkDir) sync(current, wanted map[string]string) (err error) {
	for name, target := range wanted {
		if current[name] != target {
			err = errors.Join(err, l.set(name, target))
		}
	}
	for name, target := range current {
		if wanted[name] == "" {
			err = errors.Join(err, l.unset(name, target))
		}
	}
	return err
}
