package state

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
)

// SnapshotSettings are where a host's snapshots go, and what opens them. They outlast the flags that set them.
type SnapshotSettings struct {
	// Store is a folder or an s3:// URL. Without it, snapshots stay in the state folder.
	Store           string `json:"store,omitempty"`
	CredentialsFile string `json:"credentialsFile,omitempty"`
	// KeyFile is empty for the one in the state folder.
	KeyFile string `json:"keyFile,omitempty"`
}

// SnapshotStore is the records and the settings of the host's snapshots.
type SnapshotStore struct{ dir Dir }

// Snapshots returns the host's SnapshotStore.
func (d Dir) Snapshots() SnapshotStore { return SnapshotStore{d} }

// SettingsFile returns the path of the SnapshotSettings.
func (s SnapshotStore) SettingsFile() string { return s.dir.Path("snapshots.json") }

// Settings returns the zero value if there are none.
func (s SnapshotStore) Settings() (SnapshotSettings, error) {
	return ReadOrZero[SnapshotSettings](s.SettingsFile())
}

// KeyFile returns the path of the key that the settings name.
func (s SnapshotStore) KeyFile(settings SnapshotSettings) string {
	return cmp.Or(settings.KeyFile, s.dir.Path("snapshot.key"))
}

// Contents is what a snapshot is of.
type Contents struct {
	LogicalCluster string    `json:"logicalCluster"`
	Taken          time.Time `json:"taken"`
	// Cluster is empty, as is all the rest, for the secrets of a vault.
	Cluster ID           `json:"cluster,omitempty"`
	Version string       `json:"version,omitempty"`
	Network Network      `json:"network,omitzero"`
	CNI     v1alpha1.CNI `json:"cni,omitempty"`
	// Access is what a clone inherits. A snapshot from the first release has none.
	Access *v1alpha1.Access `json:"access,omitempty"`
	// Fingerprint stays the same for as long as the cluster does.
	Fingerprint string `json:"fingerprint,omitempty"`
}

// Networking returns the cluster's spec.networking.
func (c Contents) Networking() v1alpha1.Networking {
	return v1alpha1.Networking{PodCIDR: c.Network.PodCIDR, ServiceCIDR: c.Network.ServiceCIDR, DNSDomain: c.Network.DNSDomain, CNI: cmp.Or(c.CNI, v1alpha1.CNIFlannel)}
}

// Snapshot is the record of one that has been taken.
type Snapshot struct {
	ID ID `json:"id"`
	// Owner is its Snapshot object. For what is kept after a deletion, it has only the workspace.
	Owner       Owner    `json:"owner"`
	ClusterName string   `json:"clusterName,omitempty"`
	Contents    Contents `json:"contents"`
	Size        int64    `json:"size"`
	SHA256      string   `json:"sha256"`

	// Store is where it goes, and is empty for the state folder. It waits there until it is Stored.
	Store  string `json:"store,omitempty"`
	Stored bool   `json:"stored,omitempty"`
	// Host took it, and has it until it is Stored. It is set once the other hosts know of the record.
	Host string `json:"host,omitempty"`
	// Damaged is true if it was when it was last read.
	Damaged bool `json:"damaged,omitempty"`

	// Expires is set for what is kept after a deletion. Spec is then the deleted Cluster's.
	Expires time.Time             `json:"expires,omitzero"`
	Spec    *v1alpha1.ClusterSpec `json:"spec,omitempty"`
	// Last is the rest of what a deleted cluster had. One that the first release kept has none of it, and no keys, so it is
	// undeleted with a new identity.
	Last LastState `json:"last,omitzero"`
	// Undelete is the latest request to bring that cluster back.
	Undelete Undelete `json:"undelete,omitzero"`
	// DeleteObjectAt is set for the undo snapshot of a restore. Its Snapshot object is deleted then.
	DeleteObjectAt time.Time `json:"deleteObjectAt,omitzero"`
	// Orphaned is true if its object went without being finalized, and Doomed once its data may go.
	Orphaned          bool `json:"orphaned,omitempty"`
	MarkedForDeletion bool `json:"doomed,omitempty"`
}

// LastState is what an undeleted cluster takes over, besides its data, its keys and its spec.
type LastState struct {
	Labels    map[string]string `json:"labels,omitempty"`
	Channel   string            `json:"channel,omitempty"`
	Inherited *v1alpha1.Access  `json:"inherited,omitempty"`
	Restore   Restore           `json:"restore,omitzero"`
	// Credentials are the admin certificates that were valid at the deletion.
	Credentials []Credential `json:"credentials,omitempty"`
}

// Undelete is a request to bring a deleted cluster back.
type Undelete struct {
	// Name is that of the one Cluster that may take the data.
	Name string `json:"name"`
	// Epoch is above any that the cluster has had, so that no host of its earlier life can touch its database.
	Epoch int64 `json:"epoch"`
}

// IsDeletedCluster reports whether the snapshot is what is kept of a deleted Cluster.
func (s *Snapshot) IsDeletedCluster() bool {
	return s.Spec != nil && s.Owner.Name == "" && !s.MarkedForDeletion
}

// Recoverable reports whether the snapshot is kept with no Snapshot object, for slipway recover.
func (s *Snapshot) Recoverable() bool {
	return !s.MarkedForDeletion && (s.Orphaned || !s.Expires.IsZero())
}

// IsVault reports whether it holds a vault's secrets, and not a cluster.
func (s *Snapshot) IsVault() bool { return s.Contents.Cluster == "" }

// SnapshotID returns the id of the snapshot that belongs to something with a UID. So a step that is run
// again finds its snapshot, and so does a host that has lost the record.
func SnapshotID(logicalCluster, uid string) ID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", logicalCluster, uid))
	return ID(strings.ToLower(base32.StdEncoding.EncodeToString(sum[:10])))
}

// Dir returns the path of the folder of the records, and of the data that is in no other store.
func (s SnapshotStore) Dir() string { return s.dir.Path("snapshots") }

// CurrentKeyFile returns the path of the key that the last provider was given.
func (s SnapshotStore) CurrentKeyFile() (string, error) {
	settings, err := s.Settings()
	return s.KeyFile(settings), err
}

// SnapshotName returns the name of a snapshot's data, in every store.
func SnapshotName(id ID) string { return string(id) + ".snapshot" }

// RecordFile returns the path of a Snapshot.
func (s SnapshotStore) RecordFile(id ID) string { return s.dir.Path("snapshots", string(id)+".json") }

// List returns the records that can be read, and why the others cannot.
func (s SnapshotStore) List() (all []*Snapshot, unreadable error) {
	entries, err := os.ReadDir(s.Dir())
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		name, isRecord := strings.CutSuffix(entry.Name(), ".json")
		if id, err := ParseID(name); isRecord && err == nil {
			if record, err := Read[Snapshot](s.RecordFile(id)); err == nil && record.ID == id {
				all = append(all, record)
			} else if err == nil { // callers make paths of the id
				unreadable = errors.Join(unreadable, fmt.Errorf("%s is damaged: it has the id %.100q", s.RecordFile(id), record.ID))
			} else if !errors.Is(err, os.ErrNotExist) {
				unreadable = errors.Join(unreadable, err)
			}
		}
	}
	return all, unreadable
}
