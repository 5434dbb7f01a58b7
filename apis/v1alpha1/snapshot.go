package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// SnapshotFinalizer blocks a Snapshot's deletion until its data is discarded.
	SnapshotFinalizer = "slipway.dev/snapshot"

	// NotTakenAnnotation is set to the Snapshot's UID once the Snapshot has failed permanently.
	NotTakenAnnotation = "slipway.dev/not-taken"

	// CauseLabel records why Slipway created a Snapshot automatically.
	CauseLabel = "slipway.dev/cause"
	// CauseSchedule marks a Snapshot that spec.snapshots creates and prunes. Removing the label keeps the Snapshot.
	CauseSchedule = "Schedule"
	// CauseUpgrade marks the Snapshot taken before a change of minor version.
	CauseUpgrade = "Upgrade"
	// CauseRestore marks the Snapshot of the data that a restore replaced. It expires unless the label is removed.
	CauseRestore = "Restore"
	// CauseRecovery marks a Snapshot that the operator recovered.
	CauseRecovery = "Recovery"
	// CauseExport marks a Snapshot that is taken only to be exported. It is deleted after that, or after an hour.
	CauseExport = "Export"

	// TicketAnnotationPrefix starts the annotations by which a client asks to export or to import a Snapshot's data.
	// The rest of the key is a hash of the client's ticket. The provider sets the value to the ticket's deadline.
	TicketAnnotationPrefix = "ticket.slipway.dev/"

	// SnapshotURLPrefix starts the path of a Snapshot's status.URL.
	SnapshotURLPrefix = "/services/slipway/snapshot/"
)

// SnapshotURLPath returns the path of a Snapshot's status.URL. It has the UID, so that no data goes to another Snapshot
// that takes the name.
func SnapshotURLPath(logicalCluster, name string, uid types.UID) string {
	return SnapshotURLPrefix + logicalCluster + "/" + name + "/" + string(uid)
}

// Reasons of a Snapshot's ConditionReady, which is True with ReasonStored. It also uses ReasonWaitingForCluster,
// ReasonDataMissing, ReasonPolicyLimit and ReasonHostError. ConditionRestored shares all but the first three reasons
// below.
const (
	// ReasonStored (True) means that the whole snapshot is in the snapshot store.
	ReasonStored = "Stored"
	// ReasonTaking means that the snapshot is being taken, imported or uploaded.
	ReasonTaking = "Taking"
	// ReasonNotTaken means that the Cluster did not exist, or that the snapshot could not be taken before the cluster
	// was deleted or restored, or that an import has no ticket. The provider does not retry.
	ReasonNotTaken = "NotTaken"
	// ReasonStoreUnavailable means that the snapshot store is unreachable or rejects Slipway. The provider retries.
	ReasonStoreUnavailable = "StoreUnavailable"
	// ReasonDiskFull means that the host's disk or the snapshot store is full. The provider retries.
	ReasonDiskFull = "DiskFull"
	// ReasonWrongKey means that the host has no installation key that decrypts the snapshot.
	ReasonWrongKey = "WrongKey"
	// ReasonSnapshotDamaged means that the stored snapshot is missing, or differs from what was written.
	ReasonSnapshotDamaged = "SnapshotDamaged"
)

// ConditionRestored is set on a Cluster with spec.from or spec.restore. It is True, with ReasonRestored, once the
// snapshot's data has been loaded. Until then, the cluster's data is unchanged.
const ConditionRestored = "Restored"

// Reasons of ConditionRestored. It also uses ReasonVersionRefused and a Snapshot's failure reasons.
const (
	// ReasonRestored (True) means that the cluster has the snapshot's data.
	ReasonRestored = "Restored"
	// ReasonRestoring means that the snapshot is being fetched, verified or loaded.
	ReasonRestoring = "Restoring"
	// ReasonSnapshotNotFound means that the workspace has no Snapshot of that name.
	ReasonSnapshotNotFound = "SnapshotNotFound"
	// ReasonSnapshotNotReady means that the Snapshot has not been taken yet.
	ReasonSnapshotNotReady = "SnapshotNotReady"
	// ReasonRestoreFailed means that the Snapshot did not appear within a minute, was deleted, or will never be taken.
	// The provider does not retry.
	ReasonRestoreFailed = "RestoreFailed"
	// ReasonRestoreSkipped means that spec.restore repeats an earlier request, and is ignored.
	ReasonRestoreSkipped = "RestoreSkipped"
	// ReasonNetworkingMismatch means that spec.networking differs from the snapshot's. The message gives the
	// snapshot's values.
	ReasonNetworkingMismatch = "NetworkingMismatch"
)

// ConditionSnapshotsScheduled is set on a Cluster with spec.snapshots. It is True, with ReasonScheduled, while
// Snapshots are taken on schedule.
const ConditionSnapshotsScheduled = "SnapshotsScheduled"

// Reasons of ConditionSnapshotsScheduled.
const (
	// ReasonScheduled (True) means that the schedule is running.
	ReasonScheduled = "Scheduled"
	// ReasonInvalidSchedule means that spec.snapshots.schedule cannot be parsed, or never fires.
	ReasonInvalidSchedule = "InvalidSchedule"
	// ReasonSnapshotFailed means that a Snapshot could not be created, taken or stored. The provider retries.
	// ConditionUpToDate uses this reason for the Snapshot that a minor upgrade waits for.
	ReasonSnapshotFailed = "SnapshotFailed"
)

// Snapshot is a consistent copy of a Cluster's objects. It outlives its Cluster.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=slipway
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name="Bytes",type=integer,JSONPath=`.status.sizeBytes`
// +kubebuilder:printcolumn:name="Taken",type=date,JSONPath=`.status.takenAt`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 200",message="metadata.name must be at most 200 characters"
type Snapshot struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// spec is the desired state. Immutable.
	// +required
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable: create another Snapshot"
	Spec SnapshotSpec `json:"spec"`

	// status is the observed state. Read-only.
	// +optional
	// +kubebuilder:default={}
	Status SnapshotStatus `json:"status,omitzero"`
}

// SnapshotSpec says where the data comes from.
//
// +kubebuilder:validation:XValidation:rule="has(self.clusterName) != (has(self.imported) && self.imported)",message="give spec.clusterName, unless spec.imported is true",fieldPath=".clusterName"
type SnapshotSpec struct {
	// clusterName is the name of an existing Cluster in this workspace. Taking a snapshot does not wake it.
	// Required unless imported is true.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	ClusterName string `json:"clusterName,omitempty"`

	// imported means that the data comes from a file. kubectl slipway snapshot import sets it.
	// +optional
	Imported bool `json:"imported,omitempty"`
}

// SnapshotStatus describes a snapshot that has been taken.
type SnapshotStatus struct {
	// takenAt is the time at which the copy began. The copy has every write acknowledged before then.
	// +optional
	TakenAt *metav1.Time `json:"takenAt,omitempty"`

	// clusterID is the status.id of the source cluster. An imported Snapshot gets a new one, which no cluster has.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	ClusterID string `json:"clusterID,omitempty"`

	// version is the k3s version that the cluster ran.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Version string `json:"version,omitempty"`

	// networking is the source's spec.networking. A clone must use the same values.
	// +optional
	Networking SnapshotNetworking `json:"networking,omitzero"`

	// sizeBytes is the size of the file in the snapshot store.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	SizeBytes int64 `json:"sizeBytes,omitempty"`

	// sha256 is the checksum of the file, in hex.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	SHA256 string `json:"sha256,omitempty"`

	// expiresAt is the time at which Slipway deletes a Snapshot taken before a restore.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// observedGeneration is the generation that the status describes.
	// +optional
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// URL is where the data is exported or imported. It is set only while a client has asked for that.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"URL,omitempty"`

	// urlCertificateAuthority is the PEM CA that verifies URL, with the server name slipway.internal.
	// +optional
	// +kubebuilder:validation:MaxLength=1048576
	URLCertificateAuthority string `json:"urlCertificateAuthority,omitempty"`

	// conditions holds Ready, which is True once the whole snapshot is in the store.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// SnapshotNetworking has the fields of Networking, so it converts to that type, but has no defaults or validation
// rules.
type SnapshotNetworking struct {
	// podCIDR is the range for pods.
	// +optional
	// +kubebuilder:validation:MaxLength=43
	PodCIDR string `json:"podCIDR,omitempty"`
	// serviceCIDR is the range for Services.
	// +optional
	// +kubebuilder:validation:MaxLength=43
	ServiceCIDR string `json:"serviceCIDR,omitempty"`
	// dnsDomain is the DNS suffix of Services.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	DNSDomain string `json:"dnsDomain,omitempty"`
	// cni is the pod network.
	// +optional
	CNI CNI `json:"cni,omitempty"`
}

// SnapshotList is a list of Snapshots.
//
// +kubebuilder:object:root=true
type SnapshotList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Snapshot `json:"items"`
}

// Source selects the initial data of a new cluster.
type Source struct {
	// snapshot is the name of a Snapshot in this workspace.
	// +required
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Snapshot string `json:"snapshot"`
}

// Restore is a request to replace a cluster's objects with those of a Snapshot.
type Restore struct {
	// snapshot is the name of a Snapshot in this workspace.
	// +required
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Snapshot string `json:"snapshot"`

	// requestedAt restores the same Snapshot again when set to a new value. Typically a timestamp.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	RequestedAt string `json:"requestedAt,omitempty"`
}

// SnapshotSchedule takes Snapshots of a cluster periodically, and deletes the old ones.
type SnapshotSchedule struct {
	// schedule is a five-field cron expression in UTC, @hourly, @daily, @weekly, @monthly, or "@every DURATION" (at
	// least 10s). A run is skipped if the cluster is unchanged.
	// +required
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:XValidation:rule="self.matches('^(@(hourly|daily|weekly|monthly)|@every ([0-9]{1,6}(h|m|s)){1,3}|[-0-9*/,]+( +[-0-9A-Za-z*?/,]+){4})$')",message="must be five cron fields, such as '0 3 * * *', or @hourly, @daily, @weekly, @monthly or '@every 6h'"
	Schedule string `json:"schedule"`

	// keep is the number of scheduled Snapshots to keep.
	// +optional
	// +kubebuilder:default=7
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Keep int32 `json:"keep,omitempty"`
}
