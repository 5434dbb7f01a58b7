package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// MachinesFinalizer blocks the deletion of a NodePool or a NodeClaim until its machines are destroyed.
	MachinesFinalizer = GroupName + "/machines"
	// PoolLabel holds the name of the NodePool on its Nodes and NodeClaims.
	PoolLabel = GroupName + "/pool"
	// DiscardVolumesAnnotation set to "true" on a NodePool or a NodeClaim lets a deletion destroy machines that hold
	// local volumes. Without it, the deletion waits until the volumes are deleted.
	DiscardVolumesAnnotation = GroupName + "/discard-volumes"
	// SafeToEvictAnnotation set to "false" on a pod keeps the pod's node from being scaled down.
	SafeToEvictAnnotation = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

// Reasons of a NodePool's ConditionReady, which is True with ReasonScaled or ReasonAtMaximum. It also uses
// ReasonWaitingForCluster, ReasonClusterDeleted, ReasonPolicyLimit, ReasonHostError and ReasonDeleting.
const (
	// ReasonScaled (True) means that the pool has the nodes that it needs, which may be none.
	ReasonScaled = "Scaled"
	// ReasonAtMaximum (True) means that the pool has spec.max nodes, and pods are waiting for more.
	ReasonAtMaximum = "AtMaximum"
	// ReasonScaling means that a machine is being created or is joining.
	ReasonScaling = "Scaling"
	// ReasonUnknownClass means that the operator does not offer spec.class, or the class lacks spec.zone.
	ReasonUnknownClass = "UnknownClass"
	// ReasonInvalidSpec means that no node of the class can satisfy the spec. The message names the field.
	ReasonInvalidSpec = "InvalidSpec"
	// ReasonClassFull means that the class has reached its maxMachines.
	ReasonClassFull = "ClassFull"
	// ReasonMachineFailed means that a machine could not be created or destroyed, or did not become a working node.
	// The provider retries with backoff.
	ReasonMachineFailed = "MachineFailed"
	// ReasonNoNodeRoute means that the host cannot give the cluster a node port. The message says why.
	ReasonNoNodeRoute = "NoNodeRoute"
	// ReasonWaitingForVolumes means that the pool's deletion waits for machines that hold, or may hold, local volumes.
	// The message names them.
	ReasonWaitingForVolumes = "WaitingForVolumes"
)

// NodePool adds nodes to a Cluster when pods need them, and removes nodes that are no longer needed.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=slipway
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name="Class",type=string,JSONPath=`.spec.class`
// +kubebuilder:printcolumn:name="Min",type=integer,JSONPath=`.spec.min`
// +kubebuilder:printcolumn:name="Max",type=integer,JSONPath=`.spec.max`
// +kubebuilder:printcolumn:name="Nodes",type=integer,JSONPath=`.status.readyNodes`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')",message="metadata.name must be a DNS label: at most 63 lower-case letters, digits and hyphens, with no dots"
type NodePool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// spec is the desired state. Nodes that no longer match it are replaced.
	// +required
	Spec NodePoolSpec `json:"spec"`

	// status is the observed state. Read-only.
	// +optional
	// +kubebuilder:default={}
	Status NodePoolStatus `json:"status,omitzero"`
}

// NodePoolSpec defines a pool's size and nodes.
//
// +kubebuilder:validation:XValidation:rule="!has(self.min) || !has(self.max) || self.min <= self.max",message="must not be above max",fieldPath=".min"
type NodePoolSpec struct {
	// clusterName is the name of a Cluster in this workspace. Immutable.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable"
	ClusterName string `json:"clusterName"`

	// class is a node class from the Catalog.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Class string `json:"class"`

	// zone is one of the class's zones. Defaults to the first.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Zone string `json:"zone,omitempty"`

	// min is the minimum number of nodes. If it is above zero, the cluster never sleeps.
	// +optional
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Min int32 `json:"min,omitempty"`

	// max is the maximum number of nodes. Replacing a node can exceed it by one.
	// +optional
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Max *int32 `json:"max,omitempty"`

	// scaleDownAfter is how long a node must be unneeded before it is removed, from 1s to 720h.
	// +optional
	// +kubebuilder:default="2m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('1s') && duration(self) <= duration('720h')",message="must be a duration from 1s to 720h, such as 30s or 10m"
	ScaleDownAfter metav1.Duration `json:"scaleDownAfter,omitzero"`

	// labels are the labels to set on each node.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	// +kubebuilder:validation:XValidation:rule="self.all(k, k.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && !k.matches('([.][-.]|-[.]).*/'))",message="each key must be a label's name, such as team or example.com/team"
	Labels map[string]LabelValue `json:"labels,omitempty"`

	// taints are the taints to set on each node.
	// +optional
	// +listType=map
	// +listMapKey=key
	// +listMapKey=effect
	// +kubebuilder:validation:MaxItems=16
	Taints []Taint `json:"taints,omitempty"`

	// kubelet configures each node's kubelet.
	// +optional
	Kubelet Kubelet `json:"kubelet,omitzero"`
}

// LabelValue is the value of a label or a taint.
//
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$`
type LabelValue string

// Taint keeps pods off a node unless they tolerate it.
type Taint struct {
	// key is the taint's key, in the format of a label key.
	// +required
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`
	// +kubebuilder:validation:XValidation:rule="!self.matches('([.][-.]|-[.]).*/')",message="must have a DNS name before its slash"
	Key string `json:"key"`

	// value is the taint's value. It may be empty.
	// +optional
	Value LabelValue `json:"value,omitempty"`

	// effect is the taint's effect on pods that do not tolerate it.
	// +required
	// +kubebuilder:validation:Enum=NoSchedule;PreferNoSchedule;NoExecute
	Effect string `json:"effect"`
}

// Kubelet holds the kubelet settings that a pool can change. Unset fields use the kubelet's defaults.
type Kubelet struct {
	// maxPods is the maximum number of pods per node. Defaults to 110.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=250
	MaxPods int32 `json:"maxPods,omitempty"`

	// reservedMilliCPU is the CPU reserved for the node's own processes.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	ReservedMilliCPU int32 `json:"reservedMilliCPU,omitempty"`

	// reservedMemoryMB is the memory reserved for the node's own processes.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	ReservedMemoryMB int32 `json:"reservedMemoryMB,omitempty"`

	// podPIDsLimit is the maximum number of processes per pod.
	// +optional
	// +kubebuilder:validation:Minimum=16
	// +kubebuilder:validation:Maximum=4194304
	PodPIDsLimit int32 `json:"podPIDsLimit,omitempty"`

	// containerLogMaxSizeMB is the size at which a container's log is rotated.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	ContainerLogMaxSizeMB int32 `json:"containerLogMaxSizeMB,omitempty"`
}

// NodePoolStatus is the observed state of a NodePool.
type NodePoolStatus struct {
	// machines is the number of machines in any phase except Failed.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Machines int32 `json:"machines"`

	// readyNodes is the number of nodes that accept pods.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	ReadyNodes int32 `json:"readyNodes"`

	// observedGeneration is the generation that the status describes.
	// +optional
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// conditions holds Ready, which is True when the pool has the nodes that it needs, or spec.max.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// NodePoolList is a list of NodePools.
//
// +kubebuilder:object:root=true
type NodePoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []NodePool `json:"items"`
}
