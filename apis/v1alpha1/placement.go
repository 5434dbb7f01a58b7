package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Placement says which of several hosts has a cluster. It lives in the provider's workspace, has the
// Cluster's UID as its name, and is written only by the providers.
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

	// spec is where the cluster is.
	// +required
	Spec PlacementSpec `json:"spec"`
}

// PlacementSpec is where a cluster is.
type PlacementSpec struct {
	// logicalCluster holds the Cluster.
	// +kubebuilder:validation:MaxLength=253
	LogicalCluster string `json:"logicalCluster"`

	// workspace is that one's path, if it is known.
	// +optional
	// +kubebuilder:validation:MaxLength=32768
	Workspace string `json:"workspace,omitempty"`

	// clusterName is the Cluster's name.
	// +kubebuilder:validation:MaxLength=63
	ClusterName string `json:"clusterName"`

	// endpoint is the virtual workspace that last served the Cluster.
	// +kubebuilder:validation:MaxLength=2048
	Endpoint string `json:"endpoint"`

	// id is the cluster's, once its data has been made.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	ID string `json:"id,omitempty"`

	// datastore is the cluster's.
	Datastore Datastore `json:"datastore"`

	// host has the cluster.
	// +kubebuilder:validation:MaxLength=253
	Host string `json:"host"`

	// movingTo is a host that is fetching it from there.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	MovingTo string `json:"movingTo,omitempty"`

	// epoch goes up with each change of host or movingTo. A database refuses a host that comes with an older one.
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
