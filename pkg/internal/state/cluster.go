package state

import (
	"net/netip"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/pki"
)

// Cluster is what a cluster should be, and all that the provider has assigned to it.
type Cluster struct {
	ID        ID           `json:"id"`
	Owner     Owner        `json:"owner"`
	Lifecycle Lifecycle    `json:"lifecycle"`
	Release   Release      `json:"release"`
	Network   Network      `json:"network"`
	CNI       v1alpha1.CNI `json:"cni,omitempty"`
	// Datastore is SQLite when it is empty.
	Datastore v1alpha1.Datastore `json:"datastore,omitempty"`
	// Epoch is that of its Placement when it came to this host, or began to leave it.
	Epoch  int64  `json:"epoch,omitempty"`
	Policy Policy `json:"policy,omitzero"`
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

	// Access is what applies of the spec and of Inherited. Snapshots hand it on to clones.
	Access *v1alpha1.Access `json:"access,omitempty"`
	// Inherited is a clone's source's Access.
	Inherited *v1alpha1.Access `json:"inherited,omitempty"`

	Restore Restore `json:"restore,omitzero"`
	// LastSpec is set on a cluster that is being deleted, if a last snapshot is to be kept.
	LastSpec *v1alpha1.ClusterSpec `json:"lastSpec,omitempty"`
	// LastLabels are its object's labels then.
	LastLabels map[string]string `json:"lastLabels,omitempty"`
}

// OnPostgres reports whether the cluster has a database.
func (c *Cluster) OnPostgres() bool { return c.Datastore == v1alpha1.DatastorePostgres }

// Policy is what a keeper has to know of the Policies that cover its cluster.
type Policy struct {
	// AskToWake is true if one bounds the awake clusters.
	AskToWake bool `json:"askToWake,omitempty"`
	// TTLBounded is true if one bounded the ttl when the cluster was made.
	TTLBounded bool `json:"leased,omitempty"`
	// MaxDatastoreMB is no bound when it is zero. SizeLimit names it, and who sets it.
	MaxDatastoreMB int    `json:"maxDatastoreMB,omitempty"`
	SizeLimit      string `json:"sizeLimit,omitempty"`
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
	// GCPercent is k3s's GOGC. Zero is DefaultGCPercent.
	GCPercent int `json:"gcPercent,omitempty"`
}

// DefaultGCPercent favours memory, because most clusters are idle, and an idle k3s is mostly heap.
const DefaultGCPercent = 25

// ShouldRun reports whether a cluster should have a control plane now, with nobody asking for one.
func (c *Cluster) ShouldRun(standing KeeperState) bool {
	return c.Power != v1alpha1.PowerOff && (c.Power != v1alpha1.PowerAuto || !standing.Asleep || c.JustClaimed(standing))
}

// JustClaimed reports whether a cluster was a sleeping spare, and has not woken for its tenant yet.
func (c *Cluster) JustClaimed(standing KeeperState) bool {
	return standing.SleptAsSpare && c.Lifecycle != Spare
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
	// Moving means that the cluster is between two hosts, and runs on neither. Both may have its folder.
	Moving Lifecycle = "Moving"
)

// Release is the k3s that a cluster runs.
type Release struct {
	Version string `json:"version"`
	Binary  string `json:"binary"`
	// Channel picked the version. It is empty for a pinned cluster.
	Channel string `json:"channel,omitempty"`
	// AutoUpdated is true if the cluster was moved to it by its update policy, and not by its spec.
	AutoUpdated bool `json:"followed,omitempty"`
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
	// Undeleted is true from an undelete until the cluster has a Secret again. Until then, the absence of the
	// Secret does not revoke the certificate.
	Undeleted bool `json:"undeleted,omitempty"`
}

// Served is what a keeper remembers.
type Served struct {
	// Version last served. It is empty until the cluster has served for the first time.
	Version string `json:"version"`
	// Revision last served.
	Revision string `json:"revision,omitempty"`
}
