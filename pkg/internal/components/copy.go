package components

import (
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Install copies a program, unless the copy exists and has the same size and modification time.
func Install(program, copyPath string) error {
	from, err := os.Open(program)
	if err != nil {
		return err
	}
	defer from.Close()
	source, err := from.Stat()
	if err != nil {
		return err
	}
	existing, err := os.Stat(copyPath)
	if err == nil && existing.Size() == source.Size() && existing.ModTime().Equal(source.ModTime()) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(copyPath), 0o700); err != nil {
		return err
	}
	if err := WriteProgram(from, copyPath); err != nil {
		return err
	}
	return os.Chtimes(copyPath, source.ModTime(), source.ModTime())
}

// WriteProgram replaces a file atomically with a program that any sandbox's user can run.
func WriteProgram(from io.Reader, path string) error {
	to, err := renameio.NewPendingFile(path,
		renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o755))
	if err != nil {
		return err
	}
	defer to.Cleanup() //nolint:errcheck // it does nothing after the rename
	if _, err := io.Copy(to, from); err != nil {
		return err
	}
	return to.CloseAtomicallyReplace()
}
