// Package state is what a host keeps on disk, and where the provider, the front and the keepers meet.
//
//	run/<role>.lock            held by that role's process
//	run/<role>.sock            where the provider hears of keepers, and the front of its successor
//	run/metrics.json           where the provider serves metrics; it writes that
//	run/reports.sock           where it hears what keepers have counted
//	run/front-metrics.sock     where it asks the front
//	run/awake/, boots/, rolls/ permits, which keepers hold
//	channels.json              the failed updates of each channel; the provider writes it
//	host.json                  what the front needs to know; the provider writes it
//	access-cutoff.json         when a restore of kcp ended the Credentials in it; that restore writes it
//	k3s/<version>/k3s          the binaries that clusters run
//	eso/                       the same for External Secrets, with its CRDs
//	vault.json                 where the vault server is, and Slipway's login; the provider writes it
//	vault/                     the supervised server's settings and storage
//	workspaces/<name>.json     what a logical cluster has in the vault; the provider writes it
//	workspaces/<name>.restore  its secrets from a backup, until the provider has put them in the vault
//	snapshots.json             where snapshots go, and where their key is; the provider writes it
//	snapshots/<id>.json        a snapshot's record; likewise
//	snapshots/<id>.snapshot    its data, unless that is in another store
//	postgres.json              where the PostgreSQL server's URL is; likewise
//	databases/<id>             there while a cluster's database is being made; likewise
//	paths/<name>.json          a logical cluster's path, once it has been proved; likewise
//	routes/                    with several hosts, links from every cluster's names to its id, and from that to its host; likewise
//	names/                     links from names to cluster ids; the provider writes them
//	node-ports/<port>          links from the leased ports to cluster ids; likewise
//	addons/<revision>.json     the manifests of the add-ons; likewise
//	machines/                  owner.json, and <id>/<name>.json for each machine of a pool; likewise
//	nodes/<name>/              a local node's own folder
//	clusters/<id>/
//	    cluster.json           what the cluster should be; the provider writes it
//	    keys.json              its authorities and keys; written once
//	    served.json            what it last served; its keeper writes it
//	    standing.json          whether it sleeps, and what it can go back to; likewise
//	    baseline.json          which add-ons it has been given; likewise
//	    unconfirmed.json       a backup's certificates, until kcp has confirmed them; a restore writes it
//	    images/                what its tenant has loaded; likewise
//	    data/state.db          its datastore, on SQLite
//	    database.json          the host's login to its database, on PostgreSQL; the provider writes it
//	    fenced.json            a login that the database has refused; whoever was refused writes it
//	    .<file>.copied         the checksum of a file as the database has it; that file's writer writes it
//	    keeper.lock            held by its keeper, and by that keeper's sandboxes
//	    keeper.sock            its keeper's socket
//	    slots/<name>/          a sandbox's own folder; disposable
//	    eso/<part>/            likewise
//	    logs/
//
// Each JSON file has one writer, is replaced atomically, has mode 0600 and carries a format
// version. A file of a newer format is refused, and left as it is.
package state

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/process/proclock"
)

// Role names a kind of process.
type Role string

// The roles. Those up to RoleFront have one process for each state folder.
const (
	RoleUp       Role = "up"
	RoleKCP      Role = "kcp"
	RoleProvider Role = "provider"
	RoleVault    Role = "vault"
	RoleFront    Role = "front"
	RoleKeeper   Role = "keeper"
	RoleSlot     Role = "slot"
	RoleESO      Role = "eso"
	RoleNode     Role = "node"
)

// ID identifies a cluster. It is random, and a DNS label.
type ID string

var idPattern = regexp.MustCompile(`^[a-z2-7]{16}$`)

// NewID returns an id with 80 random bits.
func NewID() ID { return ID(strings.ToLower(rand.Text()[:16])) }

// ParseID accepts only what NewID can return, which is safe in a path.
func ParseID(s string) (ID, error) {
	if !idPattern.MatchString(s) {
		return "", fmt.Errorf("%q is not a cluster id", s)
	}
	return ID(s), nil
}

// DefaultDomain is the suffix of a cluster's TLS server name. No public DNS can ever hold it.
const DefaultDomain = v1alpha1.URLServerName

// Dir is a host's state folder, as an absolute path.
type Dir string

// AtUnchecked returns the state folder at path, without looking at it.
func AtUnchecked(path string) (Dir, error) {
	if path == "" {
		return "", errors.New("no state folder is named: give --state-dir")
	}
	abs, err := filepath.Abs(path)
	return Dir(abs), err
}

// At returns the state folder at path, without touching it. It refuses one of a newer format.
func At(path string) (Dir, error) {
	d, err := AtUnchecked(path)
	if err != nil {
		return "", err
	} else if _, err := Read[Host](d.HostFile()); errors.Is(err, errNewer) {
		return "", err
	}
	return d, nil
}

// Open returns the state folder at path, and makes it if it is missing.
func Open(path string) (Dir, error) {
	d, err := At(path)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(d.RestoreMarker()); err == nil {
		return "", fmt.Errorf("a restore into %s has not finished: run slipway restore again", d)
	}
	for _, sub := range []string{"run", "clusters", "names", "workspaces", nodePortsDir, machinesDir, "addons", "snapshots", "databases", "paths", routeNames, routeHosts} {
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

// RestoreMarker returns the path of a file that is there while a backup is being unpacked.
func (d Dir) RestoreMarker() string { return d.Path("restoring") }

// LockFile returns the path of a role's lock.
func (d Dir) LockFile(role Role) string { return d.Path("run", string(role)+".lock") }

// Socket returns the path of a role's socket.
func (d Dir) Socket(role Role) string { return d.Path("run", string(role)+".sock") }

// IsRunning reports whether a process has a role.
func (d Dir) IsRunning(role Role) bool {
	_, held, _ := proclock.Holder(d.LockFile(role))
	return held
}

// AcquireRole makes this process the folder's only one in a role, until the lock is closed.
func (d Dir) AcquireRole(role Role) (proclock.Lock, error) {
	lock, err := proclock.TryAcquire(d.LockFile(role))
	if errors.Is(err, proclock.ErrHeld) {
		pid, _, _ := proclock.Holder(d.LockFile(role))
		return lock, fmt.Errorf("slipway %s already runs on %s, as process %d: stop it, or give another --state-dir", role, d, pid)
	} else if err != nil {
		return lock, err
	}
	if err := lock.SetPID(os.Getpid()); err != nil {
		lock.Close()
		return lock, err
	}
	return lock, nil
}

// Cluster returns a cluster's folder.
func (d Dir) Cluster(id ID) ClusterDir { return ClusterDir(d.Path("clusters", string(id))) }

// IDs lists the clusters.
func (d Dir) IDs() ([]ID, error) { return idsIn(d.Path("clusters")) }

func idsIn(folder string) ([]ID, error) {
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	var ids []ID
	for _, entry := range entries {
		if id, err := ParseID(entry.Name()); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// tempPrefix starts the name of a folder that is not a cluster yet, or not one any more.
const tempPrefix = ".scrap-"

// Create makes a cluster's folder, whole or not at all. A datastore on SQLite starts as an empty file, so
// that a keeper never has a reason to make one. Each of fill is called before anything can run it.
func (d Dir) Create(cluster *Cluster, keys *Keys, fill ...func(ClusterDir) error) error {
	return d.CreateWith(cluster.ID, func(draft ClusterDir) error {
		err := errors.Join(draft.Save(cluster), Write(draft.path(keysFile), keys))
		if !cluster.OnPostgres() {
			err = errors.Join(err, atomicfile.Write(draft.DatastoreFile(), nil))
		}
		for i := 0; err == nil && i < len(fill); i++ {
			err = fill[i](draft)
		}
		return err
	})
}

// CreateWith makes a cluster's folder, whole or not at all, with the files that fill writes.
func (d Dir) CreateWith(id ID, fill func(ClusterDir) error) (err error) {
	draft := ClusterDir(d.Path("clusters", tempPrefix+string(id)))
	defer func() {
		if err != nil {
			err = errors.Join(err, os.RemoveAll(string(draft)))
		}
	}()
	for _, sub := range []string{"data", "logs"} {
		if err := os.MkdirAll(draft.path(sub), 0o700); err != nil {
			return err
		}
	}
	if err := fill(draft); err != nil {
		return err
	}
	return atomicfile.Rename(string(draft), string(d.Cluster(id)))
}

// Remove removes a cluster's folder. The caller holds its keeper's lock.
func (d Dir) Remove(id ID) error {
	doomed := d.Path("clusters", tempPrefix+string(id))
	if err := atomicfile.Rename(string(d.Cluster(id)), doomed); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.RemoveAll(doomed)
}

// RemoveTempDirs removes what a killed Create or Remove left. Neither may run meanwhile.
func (d Dir) RemoveTempDirs() error {
	entries, err := os.ReadDir(d.Path("clusters"))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), tempPrefix) {
			err = errors.Join(err, os.RemoveAll(d.Path("clusters", entry.Name())))
		}
	}
	return err
}
