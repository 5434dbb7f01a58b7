package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Datastore selects where a cluster's objects are stored.
//
// +kubebuilder:validation:Enum=SQLite;Postgres
type Datastore string

const (
	// DatastoreSQLite is a file on the cluster's host.
	DatastoreSQLite Datastore = "SQLite"
	// DatastorePostgres is a database on the operator's PostgreSQL server. Any host can run such a cluster.
	DatastorePostgres Datastore = "Postgres"
)

// ConditionPlaced is True on a Cluster, with ReasonPlaced, while its host is live and the cluster can stay on it.
const ConditionPlaced = "Placed"

// Reasons of ConditionPlaced.
const (
	// ReasonPlaced (True) means that the cluster has a host and does not need to move.
	ReasonPlaced = "Placed"
	// ReasonNoHost means that no host has free capacity, the labels in spec.hostSelector, and the datastore.
	ReasonNoHost = "NoHost"
	// ReasonHostLost means that the cluster's host has stopped renewing its Lease.
	ReasonHostLost = "HostLost"
	// ReasonMoving means that the cluster is moving to another host.
	ReasonMoving = "Moving"
)

// ReasonDatastoreUnavailable is a reason of ConditionReady. It means that the PostgreSQL server is unreachable or
// rejects Slipway, or that the server or the host's disk does not accept writes.
const ReasonDatastoreUnavailable = "DatastoreUnavailable"

// Host is a machine that runs a provider and a front. A Cluster's spec.hostSelector matches its labels. The host's
// provider creates it in the provider workspace.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Drain",type=boolean,JSONPath=`.spec.drain`
// +kubebuilder:printcolumn:name="Clusters",type=integer,JSONPath=`.status.clusters`
// +kubebuilder:printcolumn:name="Max awake",type=integer,JSONPath=`.status.capacity.awakeClusters`
// +kubebuilder:printcolumn:name="Peer address",type=string,JSONPath=`.status.peerAddress`
// +kubebuilder:printcolumn:name="PostgreSQL error",type=string,JSONPath=`.status.postgresError`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Host struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// spec is the desired state, set by the operator.
	// +optional
	Spec HostSpec `json:"spec,omitzero"`

	// status is the state that the providers report.
	// +optional
	Status HostStatus `json:"status,omitzero"`
}

// HostSpec is the desired state of a Host.
type HostSpec struct {
	// drain keeps new clusters off the host, and moves its clusters to other hosts.
	// +optional
	Drain bool `json:"drain,omitempty"`
}

// HostPhase reports whether a host is live.
type HostPhase string

const (
	// HostReady means that no other host has seen this host's Lease expire.
	HostReady HostPhase = "Ready"
	// HostLost means that another host has seen the Lease expire. The phase lasts until the provider returns.
	HostLost HostPhase = "Lost"
)

// HostStatus is the observed state of a Host.
type HostStatus struct {
	// phase is Ready, or Lost from when the host's Lease expires until its provider returns.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	Phase HostPhase `json:"phase,omitempty"`

	// peerAddress is the address at which other hosts reach this host's front. Empty in a single-host installation.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	PeerAddress string `json:"peerAddress,omitempty"`

	// capacity holds the limits set by the provider's flags.
	// +optional
	Capacity HostCapacity `json:"capacity,omitzero"`

	// datastores lists the datastores that the host supports. The first is its default.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	Datastores []Datastore `json:"datastores,omitempty"`

	// postgresError explains why the host cannot use PostgreSQL. Other hosts are then preferred for Postgres clusters.
	// +optional
	// +kubebuilder:validation:MaxLength=4096
	PostgresError string `json:"postgresError,omitempty"`

	// conditions holds Ready, which is True while the phase is Ready, and Stalled while it is Lost.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// versions lists the k3s versions in the host's catalog.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:items:MaxLength=253
	Versions []string `json:"versions,omitempty"`

	// clusters is the number of clusters placed on the host. It lags by a few seconds.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Clusters int64 `json:"clusters"`
}

// HostCapacity holds a host's limits.
type HostCapacity struct {
	// clusters is the value of --max-clusters. If unset, there is no limit.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Clusters int64 `json:"clusters,omitempty"`

	// awakeClusters is the value of --max-awake. Clusters are spread across hosts in proportion to it.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	AwakeClusters int64 `json:"awakeClusters,omitempty"`
}

// HostList is a list of Hosts.
//
// +kubebuilder:object:root=true
type HostList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Host `json:"items"`
}
