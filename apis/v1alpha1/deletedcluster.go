package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// DeletedClusterFinalizer blocks a DeletedCluster's deletion until its retained data is discarded.
	DeletedClusterFinalizer = "slipway.dev/deleted-cluster"

	// PurgeAnnotation makes a Cluster's deletion permanent, if its value is "true".
	PurgeAnnotation = "slipway.dev/purge"

	// UndeleteAsAnnotation on a DeletedCluster requests an undelete. The value is the name for the new Cluster.
	// The provider removes the annotation once it has created the Cluster or set status.undeleteError.
	UndeleteAsAnnotation = "slipway.dev/undelete-as"

	// RevokeLoginsAnnotation on a DeletedCluster revokes the admin kubeconfig and the client certificates that an
	// undelete would bring back. The provider removes the annotation once it has done that.
	RevokeLoginsAnnotation = "slipway.dev/revoke-logins"

	// UndeletedFromAnnotation holds the name of the DeletedCluster that a Cluster is being undeleted from. The
	// provider removes it once the Cluster has its data.
	UndeletedFromAnnotation = "slipway.dev/undeleted-from"
)

// PurgesOnDeletion reports whether deleting the Cluster destroys its data at once.
func (c *Cluster) PurgesOnDeletion() bool { return c.Annotations[PurgeAnnotation] == "true" }

// DeletedCluster is a deleted Cluster that can be undeleted until it expires. Slipway creates it. To undelete, set the
// annotation slipway.dev/undelete-as to a Cluster name. Deleting a DeletedCluster destroys the cluster's data.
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

	// status describes the retained data. Read-only.
	// +optional
	Status DeletedClusterStatus `json:"status,omitzero"`
}

// DeletedClusterStatus describes the retained data of a deleted Cluster.
type DeletedClusterStatus struct {
	// clusterName is the name of the deleted Cluster.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	ClusterName string `json:"clusterName,omitempty"`

	// clusterID is the status.id of the deleted Cluster.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	ClusterID string `json:"clusterID,omitempty"`

	// version is the k3s version that the cluster ran.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Version string `json:"version,omitempty"`

	// sizeBytes is the size of the data in the snapshot store.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	SizeBytes int64 `json:"sizeBytes,omitempty"`

	// deletedAt is the time at which the cluster was stopped.
	// +optional
	DeletedAt *metav1.MicroTime `json:"deletedAt,omitempty"`

	// expiresAt is the time at which the data is destroyed. It is unset after the operator restores a backup, and the
	// data then stays until purged.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// undeleteError explains why the last undelete request was rejected.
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
