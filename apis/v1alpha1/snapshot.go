package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// SnapshotFinalizer holds a Snapshot until its data has been given up.
	SnapshotFinalizer = "slipway.dev/snapshot"

	// NotTakenAnnotation holds a Snapshot's own UID once it has failed for good.
	NotTakenAnnotation = "slipway.dev/not-taken"

	// CauseLabel is on the Snapshots that Slipway makes by itself, and says why it did.
	CauseLabel = "slipway.dev/cause"
	// CauseSchedule marks those that spec.snapshots takes and deletes. Without the label, one is kept.
	CauseSchedule = "Schedule"
	// CauseUpgrade marks the one from before a change of minor version.
	CauseUpgrade = "Upgrade"
	// CauseRestore marks the one of what a restore has replaced. It expires, unless the label is removed.
	CauseRestore = "Restore"
	// CauseRecovery marks one that the operator has brought back.
	CauseRecovery = "Recovery"
)

// Reasons of a Snapshot's ConditionReady, besides ReasonWaitingForCluster, ReasonDataMissing and
// ReasonHostError. All but the first three are reasons of ConditionRestored too.
const (
	// ReasonStored is the reason for true: all of the snapshot is in the operator's store.
	ReasonStored = "Stored"
	// ReasonTaking means that the snapshot is being taken, or being stored.
	ReasonTaking = "Taking"
	// ReasonNotTaken means that the snapshot could not be taken before its cluster was deleted or restored, or
	// that there was no such cluster. It is not tried again.
	ReasonNotTaken = "NotTaken"
	// ReasonStoreUnavailable means that the operator's store does not answer, or refuses. It is tried again.
	ReasonStoreUnavailable = "StoreUnavailable"
	// ReasonDiskFull means that the host or the store has no room. It is tried again.
	ReasonDiskFull = "DiskFull"
	// ReasonWrongKey means that the host has no key for snapshots, or not the one that opens this one.
	ReasonWrongKey = "WrongKey"
	// ReasonSnapshotDamaged means that what the store holds is not what was written.
	ReasonSnapshotDamaged = "SnapshotDamaged"
)

// ConditionRestored is on a Cluster with spec.from or spec.restore. It is true when the cluster has been
// given that snapshot's data. Until then, the data is as it was.
const ConditionRestored = "Restored"

// Reasons of ConditionRestored, besides a Snapshot's and ReasonVersionRefused. A clone that does not exist
// yet has the same reason in ConditionReady.
const (
	// ReasonRestored is the reason for true.
	ReasonRestored = "Restored"
	// ReasonRestoring means that the snapshot is being fetched, checked or loaded.
	ReasonRestoring = "Restoring"
	// ReasonSnapshotNotFound means that the workspace has no Snapshot of that name.
	ReasonSnapshotNotFound = "SnapshotNotFound"
	// ReasonSnapshotNotReady means that it has not been taken yet.
	ReasonSnapshotNotReady = "SnapshotNotReady"
	// ReasonRestoreFailed means that the Snapshot did not appear within a minute, was deleted, or will never be
	// taken. It is not tried again.
	ReasonRestoreFailed = "RestoreFailed"
	// ReasonRestoreSkipped means that spec.restore is an earlier request again, and is not acted on.
	ReasonRestoreSkipped = "RestoreSkipped"
	// ReasonNetworkingMismatch means that spec.networking is not the snapshot's. The message gives that.
	ReasonNetworkingMismatch = "NetworkingMismatch"
)

// ConditionSnapshotsScheduled is on a Cluster with spec.snapshots. It is true while the schedule is kept.
const ConditionSnapshotsScheduled = "SnapshotsScheduled"

// Reasons of ConditionSnapshotsScheduled.
const (
	// ReasonScheduled is the reason for true.
	ReasonScheduled = "Scheduled"
	// ReasonInvalidSchedule means that spec.snapshots.schedule cannot be read, or never comes.
	ReasonInvalidSchedule = "InvalidSchedule"
	// ReasonSnapshotFailed means that a Snapshot could not be made, taken or stored. It is tried again. It is
	// also a reason of ConditionUpToDate, for the one that a minor upgrade waits for.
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

	// spec is immutable: create another Snapshot instead.
	// +required
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable: create another Snapshot"
	Spec SnapshotSpec `json:"spec"`

	// status is what the provider last saw. It is output only.
	// +optional
	Status SnapshotStatus `json:"status,omitzero"`
}

// SnapshotSpec says which cluster to copy.
type SnapshotSpec struct {
	// clusterName names a Cluster that exists in this workspace. One that sleeps, or is off, stays so.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	ClusterName string `json:"clusterName"`
}

// SnapshotStatus describes the copy, once it has been taken.
type SnapshotStatus struct {
	// takenAt is when the copy began. It holds every write that was acknowledged before.
	// +optional
	TakenAt *metav1.Time `json:"takenAt,omitempty"`

	// clusterID is the status.id of the cluster that it is of.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	ClusterID string `json:"clusterID,omitempty"`

	// version is the k3s version that the cluster ran.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Version string `json:"version,omitempty"`

	// networking is the cluster's spec.networking, which a clone has to have too.
	// +optional
	Networking SnapshotNetworking `json:"networking,omitzero"`

	// sizeBytes is what it takes in the store.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	SizeBytes int64 `json:"sizeBytes,omitempty"`

	// sha256 is the checksum of those bytes, in hex.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	SHA256 string `json:"sha256,omitempty"`

	// expiresAt is when Slipway deletes a Snapshot that a restore has taken.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// conditions holds Ready.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// SnapshotNetworking converts to a Networking, and has none of its defaults or rules.
type SnapshotNetworking struct {
	// podCIDR is the range of the pods.
	// +optional
	// +kubebuilder:validation:MaxLength=43
	PodCIDR string `json:"podCIDR,omitempty"`
	// serviceCIDR is the range of the Services.
	// +optional
	// +kubebuilder:validation:MaxLength=43
	ServiceCIDR string `json:"serviceCIDR,omitempty"`
	// dnsDomain is their DNS suffix.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	DNSDomain string `json:"dnsDomain,omitempty"`
	// cni is Flannel or None.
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

// Source is what a new cluster starts with.
type Source struct {
	// snapshot names a Snapshot of this workspace.
	// +required
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Snapshot string `json:"snapshot"`
}

// Restore takes a cluster back to a snapshot.
type Restore struct {
	// snapshot names a Snapshot of this workspace.
	// +required
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Snapshot string `json:"snapshot"`

	// requestedAt restores the same snapshot again whenever it gets a new value. It is meant for a time.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	RequestedAt string `json:"requestedAt,omitempty"`
}

// SnapshotSchedule takes Snapshots of a cluster, and deletes the old ones.
type SnapshotSchedule struct {
	// schedule is in cron's five fields, in UTC, or one of @hourly, @daily, @weekly, @monthly and
	// "@every DURATION". A cluster that has not changed since the last one is skipped.
	// +required
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:XValidation:rule="self.matches('^(@(hourly|daily|weekly|monthly)|@every ([0-9]{1,6}(h|m|s)){1,3}|[-0-9*/,]+( +[-0-9A-Za-z*?/,]+){4})$')",message="must be five cron fields, such as '0 3 * * *', or @hourly, @daily, @weekly, @monthly or '@every 6h'"
	Schedule string `json:"schedule"`

	// keep is how many of them are kept.
	// +optional
	// +kubebuilder:default=7
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Keep int32 `json:"keep,omitempty"`
}
