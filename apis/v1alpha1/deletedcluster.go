package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// DeletedClusterFinalizer holds a DeletedCluster until its data has been given up.
	DeletedClusterFinalizer = "slipway.dev/deleted-cluster"

	// PurgeAnnotation makes a Cluster's deletion final, if it is set to "true".
	PurgeAnnotation = "slipway.dev/purge"

	// UndeleteAsAnnotation on a DeletedCluster asks for it back, as the Cluster that the value names. The provider
	// removes the annotation when it has created that Cluster, or has said why not in status.undeleteError.
	UndeleteAsAnnotation = "slipway.dev/undelete-as"

	// UndeletedFromAnnotation is on the Cluster that the provider then creates, until that has its data. It
	// names the DeletedCluster.
	UndeletedFromAnnotation = "slipway.dev/undeleted-from"
)

// PurgesOnDeletion reports whether nothing is to be kept of the Cluster when it is deleted.
func (c *Cluster) PurgesOnDeletion() bool { return c.Annotations[PurgeAnnotation] == "true" }

// DeletedCluster is a Cluster that has been deleted, and can be brought back until it expires. The provider makes
// it. To bring the cluster back, set the annotation slipway.dev/undelete-as to a name. Deleting a DeletedCluster
// destroys the cluster's data.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.status.clusterName`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name="Bytes",type=integer,JSONPath=`.status.sizeBytes`
// +kubebuilder:printcolumn:name="Deleted",type=date,JSONPath=`.status.deletedAt`
// +kubebuilder:printcolumn:name="Expires",type=string,JSONPath=`.status.expiresAt`
// +kubebuilder:printcolumn:name="ID",type=string,JSONPath=`.status.clusterID`,priority=1
// +kubebuilder:printcolumn:name="Error",type=string,JSONPath=`.status.undeleteError`,priority=1
type DeletedCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// status describes what is kept. It is output only.
	// +optional
	Status DeletedClusterStatus `json:"status,omitzero"`
}

// DeletedClusterStatus describes what is kept of a Cluster.
type DeletedClusterStatus struct {
	// clusterName is the name that the Cluster had.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	ClusterName string `json:"clusterName,omitempty"`

	// clusterID is the status.id that it had.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	ClusterID string `json:"clusterID,omitempty"`

	// version is the k3s version that it ran.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Version string `json:"version,omitempty"`

	// sizeBytes is what its data takes in the operator's store.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	SizeBytes int64 `json:"sizeBytes,omitempty"`

	// deletedAt is when it was stopped.
	// +optional
	DeletedAt *metav1.MicroTime `json:"deletedAt,omitempty"`

	// expiresAt is when its data is destroyed. One that has come back with the operator's backup has none, and stays
	// until it is purged.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// undeleteError says why the last request to undelete it was refused.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	UndeleteError string `json:"undeleteError,omitempty"`
}

// DeletedClusterList is a list of DeletedClusters.
//
// +kubebuilder:object:root=true
type DeletedClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []DeletedCluster `json:"items"`
}
