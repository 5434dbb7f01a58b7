package state

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"strings"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Contents describes what a snapshot holds.
type Contents struct {
	LogicalCluster string    `json:"logicalCluster"`
	Taken          time.Time `json:"taken"`
	// Cluster is empty in a snapshot of a vault, as are all the fields below.
	Cluster ID           `json:"cluster,omitempty"`
	Version string       `json:"version,omitempty"`
	Network Network      `json:"network,omitzero"`
	CNI     v1alpha1.CNI `json:"cni,omitempty"`
	// Access is what a clone inherits. A snapshot from the first release has none.
	Access *v1alpha1.Access `json:"access,omitempty"`
	// Fingerprint is the same in two snapshots if the cluster did not change between them.
	Fingerprint string `json:"fingerprint,omitempty"`
}

// Networking returns the cluster's spec.networking.
func (c Contents) Networking() v1alpha1.Networking {
	return v1alpha1.Networking{
		PodCIDR:     c.Network.PodCIDR,
		ServiceCIDR: c.Network.ServiceCIDR,
		DNSDomain:   c.Network.DNSDomain,
		CNI:         cmp.Or(c.CNI, v1alpha1.CNIFlannel),
	}
}

// Snapshot is the record of a snapshot that has been taken.
type Snapshot struct {
	ID ID `json:"id"`
	// Owner is the Snapshot object. In a snapshot that is kept after a deletion, only the workspace is set.
	Owner       Owner    `json:"owner"`
	ClusterName string   `json:"clusterName,omitempty"`
	Contents    Contents `json:"contents"`
	Size        int64    `json:"size"`
	SHA256      string   `json:"sha256"`

	// Store is the store that the data goes to, or empty for the state folder. The data waits in the state folder until
	// Stored is true.
	Store  string `json:"store,omitempty"`
	Stored bool   `json:"stored,omitempty"`
	// Host is the host that took the snapshot, and has its data until Stored is true. It is set once the record is
	// shared with other hosts.
	Host string `json:"host,omitempty"`
	// Damaged is true if the data was damaged when it was last read.
	Damaged bool `json:"damaged,omitempty"`

	// Expires is set in a snapshot that is kept after a deletion. Spec is then the deleted Cluster's spec.
	Expires time.Time             `json:"expires,omitzero"`
	Spec    *v1alpha1.ClusterSpec `json:"spec,omitempty"`
	// Last is the rest of the deleted cluster's state. A snapshot that the first release kept has neither this nor the
	// keys, so its cluster is undeleted with a new identity.
	Last LastState `json:"last,omitzero"`
	// Undelete is the latest request to bring the deleted cluster back.
	Undelete Undelete `json:"undelete,omitzero"`
	// OwnerUser is the kcp user who owned the cluster. It is set in a last snapshot and in an undo snapshot, whose
	// objects Slipway creates.
	OwnerUser string `json:"ownerUser,omitempty"`
	// DeleteObjectAt is set for the undo snapshot of a restore. Its Snapshot object is deleted then.
	DeleteObjectAt time.Time `json:"deleteObjectAt,omitzero"`
	// Orphaned is true if the Snapshot object disappeared without being finalized.
	Orphaned bool `json:"orphaned,omitempty"`
	// Unconfirmed is true from an import until its Snapshot object has been seen again. If that has gone by then, the
	// import was given up, and the data is not kept.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// MarkedForDeletion is true once the data may be removed.
	MarkedForDeletion bool `json:"doomed,omitempty"`
}

// LastState is what an undeleted cluster takes over, besides its data, its keys and its spec.
type LastState struct {
	Labels    map[string]string `json:"labels,omitempty"`
	Channel   string            `json:"channel,omitempty"`
	Inherited *v1alpha1.Access  `json:"inherited,omitempty"`
	Restore   Restore           `json:"restore,omitzero"`
	Template  *Template         `json:"template,omitempty"`
	// Credentials are the admin certificates that were valid at the deletion.
	Credentials []Credential `json:"credentials,omitempty"`
	Revocation  Revocation   `json:"revocation,omitzero"`
}

// Undelete is a request to bring a deleted cluster back.
type Undelete struct {
	// Name is the name of the only Cluster that may take the data.
	Name string `json:"name"`
	// Epoch is higher than any that the cluster has had, so that none of its former hosts can use its database.
	Epoch int64 `json:"epoch"`
}

// IsDeletedCluster reports whether the snapshot is what is kept of a deleted Cluster.
func (s *Snapshot) IsDeletedCluster() bool {
	return s.Spec != nil && s.Owner.Name == "" && !s.MarkedForDeletion
}

// Recoverable reports whether slipway recover can bring the snapshot back: it is kept, and has no Snapshot object.
func (s *Snapshot) Recoverable() bool {
	return !s.MarkedForDeletion && (s.Orphaned || !s.Expires.IsZero())
}

// IsImported reports whether a cluster's snapshot came from a tenant's file, and not from a Cluster.
func (s *Snapshot) IsImported() bool { return s.ClusterName == "" }

// IsVault reports whether the snapshot holds a vault's secrets, and not a cluster.
func (s *Snapshot) IsVault() bool { return s.Contents.Cluster == "" }

// SnapshotID derives a snapshot's id from the UID of the object that it belongs to. So a step that runs again finds its
// snapshot, and so does a host that has lost the record.
func SnapshotID(logicalCluster, uid string) ID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", logicalCluster, uid))
	return ID(strings.ToLower(base32.StdEncoding.EncodeToString(sum[:10])))
}
