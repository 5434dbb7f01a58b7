package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Datastore is where a cluster's objects are kept.
//
// +kubebuilder:validation:Enum=SQLite;Postgres
type Datastore string

const (
	// DatastoreSQLite is a file on the cluster's host.
	DatastoreSQLite Datastore = "SQLite"
	// DatastorePostgres is a database on the operator's PostgreSQL server, from which any host can run the cluster.
	DatastorePostgres Datastore = "Postgres"
)

// ConditionPlaced is true on a Cluster while it is on a host that is there, and that it can stay on.
const ConditionPlaced = "Placed"

// Reasons of ConditionPlaced. While one keeps the cluster from serving, it is that of ConditionReady too.
const (
	// ReasonPlaced is the reason for true.
	ReasonPlaced = "Placed"
	// ReasonNoHost means that no host has room, the labels of spec.hostSelector, and the datastore.
	ReasonNoHost = "NoHost"
	// ReasonHostLost means that the cluster's host has stopped renewing its Lease.
	ReasonHostLost = "HostLost"
	// ReasonMoving means that the cluster is on its way to another host.
	ReasonMoving = "Moving"
)

// ReasonDatastoreUnavailable is a reason of ConditionReady: the PostgreSQL server does not answer, or refuses Slipway.
const ReasonDatastoreUnavailable = "DatastoreUnavailable"

// Host is a machine that runs a provider and a front, and its labels are what spec.hostSelector chooses by.
// It lives in the provider's workspace, where its provider makes it.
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

	// spec is the operator's.
	// +optional
	Spec HostSpec `json:"spec,omitzero"`

	// status is what the providers say of the host.
	// +optional
	Status HostStatus `json:"status,omitzero"`
}

// HostSpec is what the operator wants of a host.
type HostSpec struct {
	// drain keeps new clusters off the host, and moves those that it has to others.
	// +optional
	Drain bool `json:"drain,omitempty"`
}

// HostPhase says whether a host is there.
type HostPhase string

const (
	// HostReady means that no other host has seen its Lease run out.
	HostReady HostPhase = "Ready"
	// HostLost means that one has. It lasts until the host's provider is back.
	HostLost HostPhase = "Lost"
)

// HostStatus is what a host is, and has.
type HostStatus struct {
	// phase is Ready or Lost.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	Phase HostPhase `json:"phase,omitempty"`

	// peerAddress is where the other hosts reach its front. A host without one is its installation's only one.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	PeerAddress string `json:"peerAddress,omitempty"`

	// capacity is what its provider's flags allow.
	// +optional
	Capacity HostCapacity `json:"capacity,omitzero"`

	// datastores are those that it can run a cluster on. The first is its default.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	Datastores []Datastore `json:"datastores,omitempty"`

	// postgresError says why it cannot use its PostgreSQL server. Clusters that need that then go to a host that can.
	// +optional
	// +kubebuilder:validation:MaxLength=4096
	PostgresError string `json:"postgresError,omitempty"`

	// versions are those of its catalogue.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:items:MaxLength=253
	Versions []string `json:"versions,omitempty"`

	// clusters is how many are placed on it. It lags by a few seconds.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Clusters int64 `json:"clusters"`
}

// HostCapacity is how many clusters a host takes.
type HostCapacity struct {
	// clusters bounds those that are placed on it. Without it, nothing does.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Clusters int64 `json:"clusters,omitempty"`

	// awakeClusters bounds those that run at once. Clusters are spread over the hosts in proportion to it.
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
