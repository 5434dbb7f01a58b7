package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/files/fileinfo"
)

// Dir is a host's state folder, as an absolute path.
type Dir string

// AtUnchecked returns the state folder at path, without checking its format.
func AtUnchecked(path string) (Dir, error) {
	if path == "" {
		return "", errors.New("no state folder is named: give --state-dir")
	}
	abs, err := filepath.Abs(path)
	return Dir(abs), err
}

// At returns the state folder at path, without changing it. It refuses a folder of a newer format.
func At(path string) (Dir, error) {
	d, err := AtUnchecked(path)
	if err != nil {
		return "", err
	}
	if _, err := Read[Host](d.HostFile()); errors.Is(err, errNewer) {
		return "", err
	}
	return d, nil
}

// subdirs are the folders that Open creates.
var subdirs = []string{
	"run", clustersDir, namesDir, workspacesDir, nodePortsDir, machinesDir, snapshotsDir, routeNames, routeHosts,
	"addons", "databases", "paths",
}

// Open returns the state folder at path, and creates it if it is missing.
func Open(path string) (Dir, error) {
	d, err := At(path)
	if err != nil {
		return "", err
	}
	if fileinfo.Exists(d.RestoreMarker()) {
		return "", fmt.Errorf("a restore into %s has not finished: run slipway restore again", d)
	}
	for _, sub := range subdirs {
		if err := os.MkdirAll(d.Path(sub), 0o700); err != nil {
			return "", fmt.Errorf("make the state folder: %w", err)
		}
	}
	return d, nil
}

// Path returns a path inside the folder.
func (d Dir) Path(elem ...string) string {
	return filepath.Join(append([]string{string(d)}, elem...)...)
}

// RestoreMarker returns the path of a file that exists while a backup is being unpacked.
func (d Dir) RestoreMarker() string { return d.Path("restoring") }

// Cluster returns a cluster's folder.
func (d Dir) Cluster(id ID) ClusterDir { return ClusterDir(d.Path(clustersDir, string(id))) }

// IDs lists the host's clusters.
func (d Dir) IDs() ([]ID, error) { return listNames[ID](d.Path(clustersDir), "", idPattern) }

const (
	clustersDir = "clusters"
	// tempPrefix starts the name of a cluster's folder while it is being created or removed.
	tempPrefix = ".scrap-"
)

// Create creates a cluster's folder atomically. A SQLite datastore starts as an empty file, so that a keeper never has
// a reason to create one. The fill functions run in order, before any keeper can see the folder.
func (d Dir) Create(cluster *Cluster, keys *Keys, fill ...func(ClusterDir) error) error {
	return d.CreateWith(cluster.ID, func(temp ClusterDir) error {
		err := errors.Join(temp.Save(cluster), Write(temp.File(keysFile), keys))
		if !cluster.OnPostgres() {
			err = errors.Join(err, atomicfile.Write(temp.DatastoreFile(), nil))
		}
		if err != nil {
			return err
		}
		for _, step := range fill {
			if err := step(temp); err != nil {
				return err
			}
		}
		return nil
	})
}

// CreateWith creates a cluster's folder atomically, with only the files that fill writes.
func (d Dir) CreateWith(id ID, fill func(ClusterDir) error) (err error) {
	temp := d.Cluster(tempPrefix + id)
	defer func() {
		if err != nil {
			err = errors.Join(err, os.RemoveAll(string(temp)))
		}
	}()
	for _, sub := range []string{"data", "logs"} {
		if err := os.MkdirAll(temp.File(sub), 0o700); err != nil {
			return err
		}
	}
	if err := fill(temp); err != nil {
		return err
	}
	return atomicfile.Rename(string(temp), string(d.Cluster(id)))
}

// Remove removes a cluster's folder. The caller holds its keeper's lock.
func (d Dir) Remove(id ID) error {
	temp := string(d.Cluster(tempPrefix + id))
	if err := atomicfile.Rename(string(d.Cluster(id)), temp); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.RemoveAll(temp)
}

// RemoveTempDirs removes what an interrupted Create or Remove has left. It must not run concurrently with either.
func (d Dir) RemoveTempDirs() error {
	entries, err := os.ReadDir(d.Path(clustersDir))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), tempPrefix) {
			err = errors.Join(err, os.RemoveAll(d.Path(clustersDir, entry.Name())))
		}
	}
	return err
}
