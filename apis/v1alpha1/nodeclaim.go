package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ClaimPhase is where a machine is in its life. It is also the reason of a NodeClaim's ConditionReady.
type ClaimPhase string

const (
	// ClaimCreating means that the driver is making the machine.
	ClaimCreating ClaimPhase = "Creating"
	// ClaimJoining means that the machine exists, and has not been a ready node yet.
	ClaimJoining ClaimPhase = "Joining"
	// ClaimReady means that it is a node that takes pods.
	ClaimReady ClaimPhase = "Ready"
	// ClaimNotReady means that it has been, and is not now. It is replaced if that lasts.
	ClaimNotReady ClaimPhase = "NotReady"
	// ClaimDraining means that its node is cordoned, and its pods are being evicted.
	ClaimDraining ClaimPhase = "Draining"
	// ClaimDeleting means that the driver is destroying it.
	ClaimDeleting ClaimPhase = "Deleting"
	// ClaimFailed means that it did not work and has been destroyed. The claim stays until the next try.
	ClaimFailed ClaimPhase = "Failed"
)

// NodeClaim is one machine of a NodePool, and has the name of its Node. The provider makes it. Deleting it
// waits until the node has no local volume, then drains it and destroys the machine.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=slipway
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.status.clusterName`
// +kubebuilder:printcolumn:name="Pool",type=string,JSONPath=`.status.poolName`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type NodeClaim struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// status is what the provider last saw. It is output only.
	// +optional
	Status NodeClaimStatus `json:"status,omitzero"`
}

// NodeClaimStatus is what the provider last saw of a machine.
type NodeClaimStatus struct {
	// clusterName names the Cluster that it joins.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	ClusterName string `json:"clusterName,omitempty"`

	// poolName names its NodePool.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	PoolName string `json:"poolName,omitempty"`

	// phase is Creating, Joining, Ready, NotReady, Draining, Deleting or Failed.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	Phase ClaimPhase `json:"phase,omitempty"`

	// machineID is what the driver calls it.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	MachineID string `json:"machineID,omitempty"`

	// version is the k3s that it was told to run.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Version string `json:"version,omitempty"`

	// conditions holds Ready.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// NodeClaimList is a list of NodeClaims.
//
// +kubebuilder:object:root=true
type NodeClaimList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []NodeClaim `json:"items"`
}
