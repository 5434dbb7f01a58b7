package state

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/files/fileinfo"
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

// Load reads the cluster's record.
func (c ClusterDir) Load() (*Cluster, error) { return Read[Cluster](c.File(clusterFile)) }

// Save replaces the cluster's record.
func (c ClusterDir) Save(cluster *Cluster) error { return Write(c.File(clusterFile), cluster) }

// Keys reads the cluster's keys.
func (c ClusterDir) Keys() (*Keys, error) { return Read[Keys](c.File(keysFile)) }

// Served reads what the cluster last served with. It returns the zero value if the file is missing.
func (c ClusterDir) Served() (Served, error) { return ReadOrZero[Served](c.File(servedFile)) }

// SaveServed records what the cluster last served with.
func (c ClusterDir) SaveServed(served Served) error { return Write(c.File(servedFile), &served) }

// DatastoreFile returns the path of the SQLite file.
func (c ClusterDir) DatastoreFile() string { return c.File("data", "state.db") }

// NewDatastore gives the cluster an empty SQLite datastore, and moves the remains of the old one aside.
func (c ClusterDir) NewDatastore() error {
	err := os.Rename(c.File("data"), c.File("data.old-"+time.Now().UTC().Format("20060102-150405.000")))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := os.Mkdir(c.File("data"), 0o700); err != nil {
		return err
	}
	return errors.Join(atomicfile.Write(c.DatastoreFile(), nil), atomicfile.SyncDir(string(c)))
}

// KeeperLock returns the path of the keeper's lock.
func (c ClusterDir) KeeperLock() string { return c.File("keeper.lock") }

// KeeperSocket returns the path of the keeper's socket.
func (c ClusterDir) KeeperSocket() string { return c.File("keeper.sock") }

// RemoveSandboxDirs removes the sandboxes' folders that the first release kept on the disk.
func (c ClusterDir) RemoveSandboxDirs() error {
	return errors.Join(os.RemoveAll(c.File("slots")), os.RemoveAll(c.File("eso")))
}

// ImagesDir returns the path of the folder of the images that the tenant has loaded.
func (c ClusterDir) ImagesDir() string { return c.File("images") }

// BaselineFile returns the path of the list of add-on objects that the cluster has been given.
func (c ClusterDir) BaselineFile() string { return c.File(baselineFile) }

// LogFile returns the path of a log.
func (c ClusterDir) LogFile(name string) string { return c.File("logs", name+".log") }

// Host returns the state folder that contains the cluster's folder.
func (c ClusterDir) Host() Dir { return Dir(filepath.Dir(filepath.Dir(string(c)))) }

// File returns a path inside the cluster's folder.
func (c ClusterDir) File(elem ...string) string { return Dir(c).Path(elem...) }

// The files that another host needs to run a cluster, grouped by their writer.
var (
	ProviderFiles = []string{keysFile, clusterFile}
	KeeperFiles   = []string{servedFile, keeperStateFile, baselineFile}
)

// StartFiles returns the paths of the files without which the cluster may be unable to start.
func (c ClusterDir) StartFiles() []string {
	return []string{c.File(keysFile), c.File(clusterFile), c.File(servedFile), c.File(databaseFile), c.DatastoreFile()}
}

// BackupFile returns the path of the datastore's snapshot from a backup. The file exists until it has been loaded, or
// has turned out not to be needed.
func (c ClusterDir) BackupFile() string { return c.File("datastore.snapshot") }

// HasBackup reports whether BackupFile exists. No keeper starts while it does, because loading the snapshot would undo
// the keeper's writes.
func (c ClusterDir) HasBackup() bool { return fileinfo.Exists(c.BackupFile()) }
