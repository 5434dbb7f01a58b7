package exportfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
)

// CheckPath returns an error if Save would refuse a path.
func CheckPath(path string, overwrite bool) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file: name one, or give - for standard output", path)
	case !overwrite:
		return existsError(path)
	}
	probe, err := createTemp(path)
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

func existsError(path string) error {
	return fmt.Errorf("%s exists: name another file, or give --overwrite", path)
}

func createTemp(path string) (*os.File, error) {
	file, err := os.CreateTemp(filepath.Dir(path), ".slipway-export-")
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	return file, nil
}

// Save writes a file that appears only once it is whole, and that only its owner can read. It returns the file's size.
// Without overwrite, it replaces no file.
func Save(path string, overwrite bool, write func(io.Writer) error) (size uint64, _ error) {
	// The download goes to a file with no name, so that nothing stays if the process is killed meanwhile. Only Windows
	// cannot remove an open file.
	spool, err := createTemp(path)
	if err != nil {
		return 0, err
	}
	if os.Remove(spool.Name()) != nil {
		defer os.Remove(spool.Name())
	}
	defer spool.Close()
	if err := write(spool); err != nil {
		return 0, err
	}

	whole, err := createTemp(path)
	if err != nil {
		return 0, err
	}
	defer os.Remove(whole.Name())
	written, err := io.Copy(whole, io.NewSectionReader(spool, 0, math.MaxInt64))
	if err := errors.Join(err, whole.Sync(), whole.Close()); err != nil {
		return 0, err
	}
	if !overwrite {
		if err := reserveName(path); err != nil {
			return 0, err
		}
	}
	return uint64(max(written, 0)), os.Rename(whole.Name(), path)
}

// reserveName creates an empty file, unless there is one. A hard link would be atomic, but FAT has no links.
func reserveName(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return existsError(path)
	}
	if err != nil {
		return err
	}
	return file.Close()
}
