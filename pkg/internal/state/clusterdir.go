package state

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
)

// ClusterDir is one cluster's folder.
type ClusterDir string

const (
	clusterFile     = "cluster.json"
	keysFile        = "keys.json"
	servedFile      = "served.json"
	keeperStateFile = "standing.json"
	baselineFile    = "baseline.json"
)

func (c ClusterDir) path(elem ...string) string {
	return filepath.Join(append([]string{string(c)}, elem...)...)
}

// Load reads what the cluster should be.
func (c ClusterDir) Load() (*Cluster, error) { return Read[Cluster](c.path(clusterFile)) }

// Save replaces what the cluster should be.
func (c ClusterDir) Save(cluster *Cluster) error { return Write(c.path(clusterFile), cluster) }

// Keys reads the cluster's keys.
func (c ClusterDir) Keys() (*Keys, error) { return Read[Keys](c.path(keysFile)) }

// Served reads what the cluster last served.
func (c ClusterDir) Served() (Served, error) { return ReadOrZero[Served](c.path(servedFile)) }

// SaveServed replaces what the cluster last served.
func (c ClusterDir) SaveServed(served Served) error { return Write(c.path(servedFile), &served) }

// DatastoreFile returns the path of the SQLite file.
func (c ClusterDir) DatastoreFile() string { return c.path("data", "state.db") }

// NewDatastore gives the cluster an empty one, and moves aside what is left of the last.
func (c ClusterDir) NewDatastore() error {
	err := os.Rename(c.path("data"), c.path("data.old-"+time.Now().UTC().Format("20060102-150405.000")))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	} else if err := os.Mkdir(c.path("data"), 0o700); err != nil {
		return err
	}
	return errors.Join(atomicfile.Write(c.DatastoreFile(), nil), atomicfile.SyncDir(string(c)))
}

// KeeperLock returns the path of the keeper's lock.
func (c ClusterDir) KeeperLock() string { return c.path("keeper.lock") }

// KeeperSocket returns the path of the keeper's socket.
func (c ClusterDir) KeeperSocket() string { return c.path("keeper.sock") }

// SlotDir returns the path of a slot's own folder or, with no name, the folder of all slots.
func (c ClusterDir) SlotDir(name string) string { return c.path("slots", name) }

// ESODir is Slot, for the processes of External Secrets.
func (c ClusterDir) ESODir(part string) string { return c.path("eso", part) }

// ImagesDir returns the path of the folder of the images that the tenant has loaded.
func (c ClusterDir) ImagesDir() string { return c.path("images") }

// BaselineFile returns the path of the list of the add-ons' objects.
func (c ClusterDir) BaselineFile() string { return c.path(baselineFile) }

// LogFile returns the path of a log.
func (c ClusterDir) LogFile(name string) string { return c.path("logs", name+".log") }

// Host returns the state folder that the cluster's is in.
func (c ClusterDir) Host() Dir { return Dir(filepath.Dir(filepath.Dir(string(c)))) }

// File returns the path of a file in the cluster's folder.
func (c ClusterDir) File(name string) string { return c.path(name) }

// The files that another host needs to run a cluster, by who writes them.
var (
	ProviderFiles = []string{keysFile, clusterFile}
	KeeperFiles   = []string{servedFile, keeperStateFile, baselineFile}
)

// StartFiles returns the paths of the files without which the cluster may be unable to start.
func (c ClusterDir) StartFiles() []string {
	return []string{c.path(keysFile), c.path(clusterFile), c.path(servedFile), c.path(databaseFile), c.DatastoreFile()}
}

// BackupFile returns the path of a datastore's snapshot from a backup, which is there until it has been loaded or is not needed.
func (c ClusterDir) BackupFile() string { return c.path("datastore.snapshot") }

// HasBackup reports whether that is there. No keeper starts meanwhile: loading it would undo the keeper's writes.
func (c ClusterDir) HasBackup() bool {
	_, err := os.Stat(c.BackupFile())
	return err == nil
}
