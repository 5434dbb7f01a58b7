package state

import (
	"net/netip"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/pki"
)

// Cluster is the record of a cluster: its desired state, and everything that the provider has assigned to it. The
// provider writes the record, and the keeper acts on it.
//
// The fields that Settings also has take effect through a roll. A change to any other field does not restart k3s, so if
// k3s depends on that field, the change waits for the next start.
type Cluster struct {
	// The identity and lifecycle, which the provider assigns.

	ID        ID        `json:"id"`
	Owner     Owner     `json:"owner"`
	Lifecycle Lifecycle `json:"lifecycle"`
	// OwnerUser is the kcp user who owns the Cluster, if anyone does.
	OwnerUser string `json:"ownerUser,omitempty"`
	// Epoch is the epoch of the cluster's Placement when the cluster arrived on this host, or began to leave it.
	Epoch int64 `json:"epoch,omitempty"`
	// ServerNames are the names and addresses in the serving certificate.
	ServerNames []string `json:"serverNames"`
	// ServesEndpointPath is true once the cluster's keeper serves v1alpha1.EndpointPath. A keeper from the first
	// release does not, and while one runs, the cluster's endpoint has no path.
	ServesEndpointPath bool `json:"servesEndpointPath,omitempty"`
	// AdminCertificates are the certificates of the Cluster's own kubeconfig, oldest first.
	AdminCertificates []Credential `json:"credentials,omitempty"`
	// CredentialCertificates are the certificates of Credential objects. The keeper accepts no certificate of the
	// access CA outside these two lists.
	CredentialCertificates []Credential `json:"issued,omitempty"`
	// Revocation ends the certificates that the cluster has signed itself, which are in no list.
	Revocation Revocation `json:"revocation,omitzero"`

	// The desired state, which follows from the Cluster's spec.

	Release Release      `json:"release"`
	Network Network      `json:"network"`
	CNI     v1alpha1.CNI `json:"cni,omitempty"`
	// Datastore means SQLite when it is empty.
	Datastore v1alpha1.Datastore `json:"datastore,omitempty"`
	// APIServer holds the audit level. The audit retention is in Audit, because changing it needs no roll.
	APIServer   v1alpha1.APIServer      `json:"apiServer,omitzero"`
	Audit       v1alpha1.AuditRetention `json:"audit,omitzero"`
	Controllers Controllers             `json:"controllers,omitzero"`
	RestartedAt string                  `json:"restartedAt,omitempty"`
	// Power means On when it is empty. An Auto cluster with no IdleTimeout sleeps only on request.
	Power       v1alpha1.Power `json:"power,omitempty"`
	IdleTimeout time.Duration  `json:"idleTimeout,omitempty"`
	// AdminAccess holds the only addresses that clients may connect from. If it is empty, all addresses may.
	AdminAccess []netip.Prefix `json:"adminAccess,omitempty"`
	// Access is the effective access, from the spec and Inherited. Snapshots pass it on to clones.
	Access *v1alpha1.Access `json:"access,omitempty"`
	// Inherited is the Access of the cluster that this one was cloned from.
	Inherited *v1alpha1.Access `json:"inherited,omitempty"`
	Secrets   Secrets          `json:"secrets,omitzero"`
	Nodes     Nodes            `json:"nodes,omitzero"`
	// Template is nil for a cluster that has none.
	Template *Template `json:"template,omitempty"`
	// Helm is the path of the program that installs the Template's releases. It is empty until the host has one.
	Helm string `json:"helm,omitempty"`

	// The operator's settings, from the host's flags and from Policies.

	Policy   Policy   `json:"policy,omitzero"`
	Limits   Limits   `json:"limits,omitzero"`
	Capacity Capacity `json:"capacity,omitzero"`
	// FrontURL is the public URL of the host's front. It has no path.
	FrontURL string `json:"frontURL,omitempty"`
	// EgressAllow are the address ranges that the operator has opened, among those that are closed by default.
	EgressAllow []netip.Prefix `json:"egressAllow,omitempty"`
	// CertificateLifetime applies to the serving certificate and to k3s's certificates. Zero means a year.
	CertificateLifetime time.Duration `json:"certificateLifetime,omitempty"`

	// The progress of a restore or a deletion.

	Restore Restore `json:"restore,omitzero"`
	// LastSpec is the spec of a cluster that is being deleted. It is set only if a last snapshot is to be kept.
	LastSpec *v1alpha1.ClusterSpec `json:"lastSpec,omitempty"`
	// LastLabels are the Cluster's labels at the time of LastSpec.
	LastLabels map[string]string `json:"lastLabels,omitempty"`
}

// IsSpare reports whether the cluster waits to be claimed.
func (c *Cluster) IsSpare() bool { return c.Lifecycle == Spare || c.Lifecycle == Prepared }

// OnPostgres reports whether the cluster's datastore is a PostgreSQL database.
func (c *Cluster) OnPostgres() bool { return c.Datastore == v1alpha1.DatastorePostgres }

// Revocation revokes the certificates that a cluster's client CA has signed before a time.
type Revocation struct {
	// Request is the last value of spec.certificatesRevokedAt that has been served.
	Request string    `json:"request,omitempty"`
	Time    time.Time `json:"time,omitzero"`
}

// Policy holds the limits that a keeper needs from its workspace's Policies, or from the defaults.
type Policy struct {
	// LimitsAwake is true if a Policy limits the number of awake clusters.
	LimitsAwake bool `json:"askToWake,omitempty"`
	// AwakeShare limits how many of this host's awake clusters the workspace may have, if it is set.
	AwakeShare Limit `json:"awakeShare,omitzero"`
	// TTLBounded is true if a Policy limited the ttl when the cluster was created.
	TTLBounded bool `json:"leased,omitempty"`
	// MaxDatastoreMB limits the datastore's size, unless it is zero. SizeLimit describes the limit and its Policy.
	MaxDatastoreMB int    `json:"maxDatastoreMB,omitempty"`
	SizeLimit      string `json:"sizeLimit,omitempty"`
}

// MaxDatastoreBytes returns MaxDatastoreMB in bytes.
func (p Policy) MaxDatastoreBytes() int64 { return int64(p.MaxDatastoreMB) * 1e6 }

// Secrets configures a cluster's access to its workspace's vault, through External Secrets.
type Secrets struct {
	Enabled bool `json:"enabled,omitempty"`
	// Write and Paths are the rights of the cluster's vault login. Empty Paths allow all paths.
	Write bool     `json:"write,omitempty"`
	Paths []string `json:"paths,omitempty"`
	// Grant changes whenever the cluster gets a new login to the vault.
	Grant string `json:"grant,omitempty"`
	// ESO is zero until the host has External Secrets.
	ESO ESO `json:"eso,omitzero"`
}

// ESO holds the paths of a release of External Secrets Operator.
type ESO struct {
	Binary string `json:"binary"`
	CRDs   string `json:"crds"`
	// Revision changes with the content of the binary or of the CRDs.
	Revision string `json:"revision"`
}

// Limits cap what a cluster's clients may hold at once. Zero means no limit.
type Limits struct {
	Connections int `json:"connections,omitempty"`
	Requests    int `json:"requests,omitempty"`
	// ImagesMB limits the total size of the images that the tenant has loaded.
	ImagesMB int `json:"imagesMB,omitempty"`
}

// ShouldRun reports whether the cluster's control plane should be running even if no request asks for it.
func (c *Cluster) ShouldRun(keeper KeeperState) bool {
	if c.Power == v1alpha1.PowerAuto {
		return !keeper.Asleep || c.JustClaimed(keeper)
	}
	return c.Power != v1alpha1.PowerOff
}

// JustClaimed reports whether a cluster was a sleeping spare, and has not woken for its tenant yet.
func (c *Cluster) JustClaimed(keeper KeeperState) bool {
	return keeper.SleptAsSpare && !c.IsSpare()
}

// Owner is the kcp object that a cluster belongs to. LogicalCluster and UID never change.
type Owner struct {
	LogicalCluster string `json:"logicalCluster"`
	UID            string `json:"uid"`
	Name           string `json:"name"`
	// Workspace is the logical cluster's path, if known. It is for display only.
	Workspace string `json:"workspace,omitempty"`
	// Endpoint is the virtual workspace that last served the object.
	Endpoint string `json:"endpoint"`
}

// Lifecycle says whether a cluster may run. A keeper starts only for Active, Spare and Prepared.
type Lifecycle string

const (
	// Active means that the cluster's object exists.
	Active Lifecycle = "Active"
	// Spare means that the cluster was created in advance, and has never had an Owner.
	Spare Lifecycle = "Spare"
	// Prepared means a spare that holds a template's content or a Snapshot's data. Its Owner names only the workspace
	// that may claim it.
	Prepared Lifecycle = "Prepared"
	// Orphaned means that the object disappeared without being finalized. The data is kept.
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
	// Channel is the channel that the version came from. It is empty for a pinned cluster.
	Channel string `json:"channel,omitempty"`
	// AutoUpdated is true if the cluster's update policy chose this release, and not a change of its spec.
	AutoUpdated bool `json:"followed,omitempty"`
}

// Network is a cluster's address ranges and DNS domain.
type Network struct {
	PodCIDR     string `json:"podCIDR"`
	ServiceCIDR string `json:"serviceCIDR"`
	DNSDomain   string `json:"dnsDomain"`
}

// Credential is a user certificate, and the identity of its holder.
type Credential struct {
	Fingerprint pki.Fingerprint `json:"fingerprint"`
	User        string          `json:"user"`
	Groups      []string        `json:"groups,omitempty"`
	Issued      time.Time       `json:"issued"`
	Expires     time.Time       `json:"expires"`
	// CreatedBy is the kcp user who created the Credential object, if that is known.
	CreatedBy string `json:"createdBy,omitempty"`
	// Series is shared by a certificate and its renewals, which are revoked together. For a Credential object, it is
	// the object's UID.
	Series string `json:"series"`
	// Certificate is the certificate in PEM. It is kept only for a Credential object, whose status shows it.
	Certificate string `json:"certificate,omitempty"`
	// Secret is the "namespace/name" of the Secret that the certificate was written to.
	Secret string `json:"secret,omitempty"`
	// Undeleted is true from an undelete until the cluster has a Secret again. Until then, the absence of the
	// Secret does not revoke the certificate.
	Undeleted bool `json:"undeleted,omitempty"`
}
