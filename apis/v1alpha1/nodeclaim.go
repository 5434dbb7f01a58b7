package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ClaimPhase is the lifecycle stage of a machine. It is also the reason of a NodeClaim's ConditionReady, which is True
// only in ClaimReady.
type ClaimPhase string

const (
	// ClaimCreating means that the driver is creating the machine.
	ClaimCreating ClaimPhase = "Creating"
	// ClaimJoining means that the machine exists, but its Node has never been ready.
	ClaimJoining ClaimPhase = "Joining"
	// ClaimReady means that the Node is ready and accepts pods.
	ClaimReady ClaimPhase = "Ready"
	// ClaimNotReady means that the Node is no longer ready. The machine is replaced if this persists.
	ClaimNotReady ClaimPhase = "NotReady"
	// ClaimDraining means that the Node is cordoned, and its pods are being evicted.
	ClaimDraining ClaimPhase = "Draining"
	// ClaimDeleting means that the driver is destroying the machine.
	ClaimDeleting ClaimPhase = "Deleting"
	// ClaimFailed means that the machine failed and was destroyed. The NodeClaim stays until the next attempt.
	ClaimFailed ClaimPhase = "Failed"
)

// NodeClaim is one machine of a NodePool, named after its Node. Slipway creates it. Deleting it waits until the node
// has no local volumes, then drains the node and destroys the machine.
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

	// status is the observed state. Read-only.
	// +optional
	Status NodeClaimStatus `json:"status,omitzero"`
}

// NodeClaimStatus is the observed state of a machine.
type NodeClaimStatus struct {
	// clusterName is the Cluster that the machine joins.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	ClusterName string `json:"clusterName,omitempty"`

	// poolName is the machine's NodePool.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	PoolName string `json:"poolName,omitempty"`

	// phase is Creating, Joining, Ready, NotReady, Draining, Deleting or Failed.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	Phase ClaimPhase `json:"phase,omitempty"`

	// machineID is the driver's identifier for the machine.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	MachineID string `json:"machineID,omitempty"`

	// version is the k3s version requested for the machine.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Version string `json:"version,omitempty"`

	// conditions holds Ready, which is True in the phase Ready.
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
