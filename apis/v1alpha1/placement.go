package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Placement records which host a cluster is on. It lives in the provider workspace and is named after the Cluster's
// UID. Only providers write it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="Workspace",type=string,JSONPath=`.spec.workspace`
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name="ID",type=string,JSONPath=`.spec.id`
// +kubebuilder:printcolumn:name="Datastore",type=string,JSONPath=`.spec.datastore`
// +kubebuilder:printcolumn:name="Host",type=string,JSONPath=`.spec.host`
// +kubebuilder:printcolumn:name="Moving to",type=string,JSONPath=`.spec.movingTo`
type Placement struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// spec identifies the cluster and its host.
	// +required
	Spec PlacementSpec `json:"spec"`
}

// PlacementSpec identifies a cluster and its host.
type PlacementSpec struct {
	// logicalCluster is the kcp logical cluster that holds the Cluster.
	// +kubebuilder:validation:MaxLength=253
	LogicalCluster string `json:"logicalCluster"`

	// workspace is the path of that logical cluster, if known.
	// +optional
	// +kubebuilder:validation:MaxLength=32768
	Workspace string `json:"workspace,omitempty"`

	// clusterName is the Cluster's name.
	// +kubebuilder:validation:MaxLength=63
	ClusterName string `json:"clusterName"`

	// endpoint is the virtual workspace that last served the Cluster.
	// +kubebuilder:validation:MaxLength=2048
	Endpoint string `json:"endpoint"`

	// id is the cluster's id, set once its data exists.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	ID string `json:"id,omitempty"`

	// datastore is the cluster's datastore.
	Datastore Datastore `json:"datastore"`

	// host is the host that the cluster is on.
	// +kubebuilder:validation:MaxLength=253
	Host string `json:"host"`

	// movingTo is the target host during a move.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	MovingTo string `json:"movingTo,omitempty"`

	// epoch increases whenever host or movingTo changes. The cluster's database rejects a host with an older epoch.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	Epoch int64 `json:"epoch"`
}

// PlacementList is a list of Placements.
//
// +kubebuilder:object:root=true
type PlacementList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Placement `json:"items"`
}
