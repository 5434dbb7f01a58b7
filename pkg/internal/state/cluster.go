package state

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/pki"
)

// Cluster is what a cluster should be, and all that the provider has assigned to it.
type Cluster struct {
	ID        ID           `json:"id"`
	Owner     Owner        `json:"owner"`
	Lifecycle Lifecycle    `json:"lifecycle"`
	Release   Release      `json:"release"`
	Network   Network      `json:"network"`
	CNI       v1alpha1.CNI `json:"cni,omitempty"`
	// ServerNames are the names and addresses in the serving certificate.
	ServerNames []string `json:"serverNames"`
	// Credentials are the certificates of the Cluster's own kubeconfig, oldest first.
	Credentials []Credential `json:"credentials,omitempty"`
	// Issued are the certificates of Credential objects. No other user certificate counts.
	Issued []Credential `json:"issued,omitempty"`

	// APIServer holds the audit level, and not the retention: all of it needs a roll to change.
	APIServer v1alpha1.APIServer      `json:"apiServer,omitzero"`
	Audit     v1alpha1.AuditRetention `json:"audit,omitzero"`
	// AdminAccess, unless it is empty, holds the only addresses that clients may come from.
	AdminAccess []netip.Prefix `json:"adminAccess,omitempty"`
	// EgressAllow are the ranges that the operator opens, of those that are closed by default.
	EgressAllow []netip.Prefix `json:"egressAllow,omitempty"`
	Limits      Limits         `json:"limits,omitzero"`
	Secrets     Secrets        `json:"secrets,omitzero"`

	Controllers Controllers `json:"controllers,omitzero"`
	Nodes       Nodes       `json:"nodes,omitzero"`

	RestartedAt string `json:"restartedAt,omitempty"`
	// Power is On when it is empty. An Auto cluster with no IdleTimeout sleeps only when it is told to.
	Power       v1alpha1.Power `json:"power,omitempty"`
	IdleTimeout time.Duration  `json:"idleTimeout,omitempty"`
	Capacity    Capacity       `json:"capacity,omitzero"`
	// CertificateLifetime is that of the serving certificate, and of k3s's. Zero is a year.
	CertificateLifetime time.Duration `json:"certificateLifetime,omitempty"`

	Restore Restore `json:"restore,omitzero"`
	// LastSpec is set on a cluster that is being deleted, if a last snapshot is to be kept.
	LastSpec *v1alpha1.ClusterSpec `json:"lastSpec,omitempty"`
}

// Secrets is a cluster's bridge to its workspace's vault.
type Secrets struct {
	Enabled bool `json:"enabled,omitempty"`
	// Write and Paths are what the cluster's login is to reach. No paths are all.
	Write bool     `json:"write,omitempty"`
	Paths []string `json:"paths,omitempty"`
	// Grant changes whenever the vault has been given another login for the cluster.
	Grant string `json:"grant,omitempty"`
	// ESO is zero until the host has External Secrets.
	ESO ESO `json:"eso,omitzero"`
}

// ESO is the paths of an External Secrets release.
type ESO struct {
	Binary string `json:"binary"`
	CRDs   string `json:"crds"`
	// Revision changes with the content of either.
	Revision string `json:"revision"`
}

// Limits bound what a cluster's clients hold at once. Zero is no bound.
type Limits struct {
	Connections int `json:"connections,omitempty"`
	Requests    int `json:"requests,omitempty"`
	// ImagesMB bounds the images that its tenant has loaded.
	ImagesMB int `json:"imagesMB,omitempty"`
}

// Capacity is what the host's clusters share. Zero is no bound.
type Capacity struct {
	// Awake, Boots and Rolls are how many clusters may be doing each at once.
	Awake int `json:"awake,omitempty"`
	Boots int `json:"boots,omitempty"`
	Rolls int `json:"rolls,omitempty"`
	// MemoryMB bounds this cluster, in a cgroup under Cgroup. Without that, nothing does.
	MemoryMB int    `json:"memoryMB,omitempty"`
	Cgroup   string `json:"cgroup,omitempty"`
}

// Runs reports whether a cluster should have a control plane now, with nobody asking for one.
func (c *Cluster) Runs(standing Standing) bool {
	return c.Power != v1alpha1.PowerOff && (c.Power != v1alpha1.PowerAuto || !standing.Asleep || c.JustClaimed(standing))
}

// JustClaimed reports whether a cluster was a sleeping spare, and has not woken for its tenant yet.
func (c *Cluster) JustClaimed(standing Standing) bool {
	return standing.AsSpare && c.Lifecycle != Spare
}

// Owner is the kcp object that a cluster belongs to. LogicalCluster and UID never change.
type Owner struct {
	LogicalCluster string `json:"logicalCluster"`
	UID            string `json:"uid"`
	Name           string `json:"name"`
	// Workspace is the logical cluster's path, if known. It is for people only.
	Workspace string `json:"workspace,omitempty"`
	// Endpoint is the virtual workspace that last served the object.
	Endpoint string `json:"endpoint"`
}

// Lifecycle says whether a cluster may run.
type Lifecycle string

const (
	// Active is that of a cluster whose object exists.
	Active Lifecycle = "Active"
	// Spare is that of one that has never had an Owner. A keeper may start in these two.
	Spare Lifecycle = "Spare"
	// Orphaned means that the object went without being finalized. The data is kept.
	Orphaned Lifecycle = "Orphaned"
	// Deleting means that the object's finalizer is removing the data.
	Deleting Lifecycle = "Deleting"
)

// Release is the k3s that a cluster runs.
type Release struct {
	Version string `json:"version"`
	Binary  string `json:"binary"`
	// Channel picked the version. It is empty for a pinned cluster.
	Channel string `json:"channel,omitempty"`
	// Followed is true if the cluster was moved to it by its update policy, and not by its spec.
	Followed bool `json:"followed,omitempty"`
}

// Network is a cluster's address ranges and DNS domain.
type Network struct {
	PodCIDR     string `json:"podCIDR"`
	ServiceCIDR string `json:"serviceCIDR"`
	DNSDomain   string `json:"dnsDomain"`
}

// Credential is a user certificate, and who its holder is.
type Credential struct {
	Fingerprint pki.Fingerprint `json:"fingerprint"`
	User        string          `json:"user"`
	Groups      []string        `json:"groups,omitempty"`
	Issued      time.Time       `json:"issued"`
	Expires     time.Time       `json:"expires"`
	// Series is shared by a certificate and its renewals, which are revoked together.
	// For a Credential object, it is that one's UID.
	Series string `json:"series"`
	// Certificate is kept, in PEM, for a Credential object, whose status shows it.
	Certificate string `json:"certificate,omitempty"`
	// Secret is the "namespace/name" that it was written to.
	Secret string `json:"secret,omitempty"`
}

// Served is what a keeper remembers.
type Served struct {
	// Version last served. It is empty until the cluster has served for the first time.
	Version string `json:"version"`
	// Revision last served.
	Revision string `json:"revision,omitempty"`
}

// ClusterDir is one cluster's folder.
type ClusterDir string

const (
	clusterFile  = "cluster.json"
	keysFile     = "keys.json"
	servedFile   = "served.json"
	standingFile = "standing.json"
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
func (c ClusterDir) Served() (Served, error) {
	served, err := Read[Served](c.path(servedFile))
	if errors.Is(err, os.ErrNotExist) {
		return Served{}, nil
	} else if err != nil {
		return Served{}, err
	}
	return *served, nil
}

// SaveServed replaces what the cluster last served.
func (c ClusterDir) SaveServed(served Served) error { return Write(c.path(servedFile), &served) }

// Datastore returns the path of the SQLite file.
func (c ClusterDir) Datastore() string { return c.path("data", "state.db") }

// NewDatastore gives the cluster an empty one, and moves aside what is left of the last.
func (c ClusterDir) NewDatastore() error {
	err := os.Rename(c.path("data"), c.path("data.old-"+time.Now().UTC().Format("20060102-150405.000")))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	} else if err := os.Mkdir(c.path("data"), 0o700); err != nil {
		return err
	}
	return errors.Join(WriteBytes(c.Datastore(), nil), SyncDir(string(c)))
}

// KeeperLock returns the path of the keeper's lock.
func (c ClusterDir) KeeperLock() string { return c.path("keeper.lock") }

// KeeperSocket returns the path of the keeper's socket.
func (c ClusterDir) KeeperSocket() string { return c.path("keeper.sock") }

// Slot returns the path of a slot's own folder or, with no name, of all of them. So does ESO.
func (c ClusterDir) Slot(name string) string { return c.path("slots", name) }

// ESO returns the path of the own folder of one of External Secrets' processes.
func (c ClusterDir) ESO(part string) string { return c.path("eso", part) }

// Images returns the path of the folder of the images that the tenant has loaded.
func (c ClusterDir) Images() string { return c.path("images") }

// Baseline returns the path of the list of the add-ons' objects.
func (c ClusterDir) Baseline() string { return c.path("baseline.json") }

// Log returns the path of a log.
func (c ClusterDir) Log(name string) string { return c.path("logs", name+".log") }
