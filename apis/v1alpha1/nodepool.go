package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// MachinesFinalizer holds a NodePool or a NodeClaim until its machines have been destroyed.
	MachinesFinalizer = GroupName + "/machines"
	// PoolLabel names a Node's NodePool, and a NodeClaim's.
	PoolLabel = GroupName + "/pool"
	// DiscardVolumesAnnotation with the value "true" on a NodePool or a NodeClaim lets a deletion destroy its
	// machines with their local volumes. Without it, the deletion waits until those have been deleted.
	DiscardVolumesAnnotation = GroupName + "/discard-volumes"
	// SafeToEvictAnnotation keeps a pod's node from being scaled away, if its value is "false".
	SafeToEvictAnnotation = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

// Reasons of a NodePool's ConditionReady, besides ReasonWaitingForCluster, ReasonClusterDeleted,
// ReasonHostError and ReasonDeleting.
const (
	// ReasonScaled is a reason for true: the pool has the nodes that it needs, which may be none.
	ReasonScaled = "Scaled"
	// ReasonAtMaximum is the other: it has spec.max, and pods wait for more.
	ReasonAtMaximum = "AtMaximum"
	// ReasonScaling means that a machine is on its way to being a node.
	ReasonScaling = "Scaling"
	// ReasonUnknownClass means that the operator has no such class, or no such zone in it.
	ReasonUnknownClass = "UnknownClass"
	// ReasonInvalidSpec means that no node of the class could be as the spec asks. The message names the field.
	ReasonInvalidSpec = "InvalidSpec"
	// ReasonClassFull means that the class has all the machines that its operator allows.
	ReasonClassFull = "ClassFull"
	// ReasonMachineFailed means that a machine could not be made or destroyed, or did not work. It is
	// tried again, less and less often.
	ReasonMachineFailed = "MachineFailed"
	// ReasonNoNodeRoute means that the host gives the cluster no port for nodes. The message says why.
	ReasonNoNodeRoute = "NoNodeRoute"
	// ReasonWaitingForVolumes means that the pool has been deleted, and that a machine of it holds a local volume, or
	// may hold one. The message names them.
	ReasonWaitingForVolumes = "WaitingForVolumes"
)

// NodePool gives a Cluster nodes when its pods need them, and takes them away when they do not.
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

	// spec is what the pool's nodes should be. A node that no longer matches it is replaced.
	// +required
	Spec NodePoolSpec `json:"spec"`

	// status is what the provider last saw. It is output only.
	// +optional
	Status NodePoolStatus `json:"status,omitzero"`
}

// NodePoolSpec is what a pool's nodes should be, and how many there may be.
//
// +kubebuilder:validation:XValidation:rule="!has(self.min) || !has(self.max) || self.min <= self.max",message="must not be above max",fieldPath=".min"
type NodePoolSpec struct {
	// clusterName names a Cluster of this workspace. It is immutable.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable"
	ClusterName string `json:"clusterName"`

	// class names one of the operator's node classes, which the Catalog lists.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Class string `json:"class"`

	// zone is one of the class's zones. It defaults to the first.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Zone string `json:"zone,omitempty"`

	// min is how many nodes the pool has with no demand. Above zero, its cluster never sleeps.
	// +optional
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Min int32 `json:"min,omitempty"`

	// max is how many nodes it may have. While one is being replaced, there is one more.
	// +optional
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Max *int32 `json:"max,omitempty"`

	// scaleDownAfter is how long a node has to be unneeded before it goes.
	// +optional
	// +kubebuilder:default="2m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('1s') && duration(self) <= duration('720h')",message="must be a duration from 1s to 720h, such as 30s or 10m"
	ScaleDownAfter metav1.Duration `json:"scaleDownAfter,omitzero"`

	// labels are put on each node.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	// +kubebuilder:validation:XValidation:rule="self.all(k, k.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && !k.matches('([.][-.]|-[.]).*/'))",message="each key must be a label's name, such as team or example.com/team"
	Labels map[string]LabelValue `json:"labels,omitempty"`

	// taints are put on each node.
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

// Taint keeps the pods that do not tolerate it off a node.
type Taint struct {
	// key is written like a label's.
	// +required
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`
	// +kubebuilder:validation:XValidation:rule="!self.matches('([.][-.]|-[.]).*/')",message="must have a DNS name before its slash"
	Key string `json:"key"`

	// value may be empty.
	// +optional
	Value LabelValue `json:"value,omitempty"`

	// effect is NoSchedule, PreferNoSchedule or NoExecute.
	// +required
	// +kubebuilder:validation:Enum=NoSchedule;PreferNoSchedule;NoExecute
	Effect string `json:"effect"`
}

// Kubelet holds what a pool may change of its kubelets. What is not set is the kubelet's default.
type Kubelet struct {
	// maxPods is how many pods a node takes. It defaults to 110.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=250
	MaxPods int32 `json:"maxPods,omitempty"`

	// reservedMilliCPU is kept from pods, for the node's own programs.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	ReservedMilliCPU int32 `json:"reservedMilliCPU,omitempty"`

	// reservedMemoryMB is kept from pods in the same way.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	ReservedMemoryMB int32 `json:"reservedMemoryMB,omitempty"`

	// podPIDsLimit is how many processes one pod may have.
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

// NodePoolStatus is what the provider last saw of a NodePool.
type NodePoolStatus struct {
	// machines is how many the pool has, in any phase but Failed.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Machines int32 `json:"machines"`

	// readyNodes is how many of them are nodes that take pods.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	ReadyNodes int32 `json:"readyNodes"`

	// conditions holds Ready.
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
