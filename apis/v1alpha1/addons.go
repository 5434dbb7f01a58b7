package v1alpha1

// ConditionAddonsReady is on a Cluster that has, or has had, a NodePool or a JoinToken. It is true when
// all that its nodes need has been applied to it, and never holds up ConditionReady.
const ConditionAddonsReady = "AddonsReady"

// Reasons of ConditionAddonsReady, besides ReasonStarting and ReasonNoNodeRoute.
const (
	// ReasonApplied is the reason for true. The message names an add-on that the tenant has made their own.
	ReasonApplied = "Applied"
	// ReasonApplyFailed means that the cluster refuses one of the objects. It is tried again.
	ReasonApplyFailed = "ApplyFailed"
)

// CNI says who connects a cluster's pods.
//
// +kubebuilder:validation:Enum=Flannel;None
type CNI string

const (
	// CNIFlannel is k3s's own Flannel, over VXLAN.
	CNIFlannel CNI = "Flannel"
	// CNINone leaves it to what the tenant installs.
	CNINone CNI = "None"
)

// Addons are what a cluster gets with its first NodePool or JoinToken. They keep no node alive.
type Addons struct {
	// dns is CoreDNS.
	// +optional
	DNS DNS `json:"dns,omitzero"`

	// localPathStorage is a default StorageClass whose volumes are folders on a node.
	// +optional
	LocalPathStorage bool `json:"localPathStorage,omitempty"`

	// metricsServer serves kubectl top and the horizontal pod autoscaler.
	// +optional
	MetricsServer bool `json:"metricsServer,omitempty"`

	// serviceLB opens the ports of a Service of the type LoadBalancer on every node. A change rolls the
	// control plane, and replaces the nodes.
	// +optional
	ServiceLB bool `json:"serviceLB,omitempty"`

	// networkPolicy has the nodes enforce NetworkPolicies. A change replaces them.
	// +optional
	NetworkPolicy bool `json:"networkPolicy,omitempty"`
}

// DNS configures CoreDNS.
type DNS struct {
	// enabled is true by default. Turn it off to run your own, at the tenth address of serviceCIDR.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// image replaces the one that k3s names.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9][-A-Za-z0-9_.:/@]*$`
	Image string `json:"image,omitempty"`

	// replicas defaults to 1.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Replicas int32 `json:"replicas,omitempty"`
}

// KubeProxy configures kube-proxy on each node. A change replaces the nodes.
type KubeProxy struct {
	// mode is IPTables, which is the default, or NFTables, or Disabled for a CNI that does its work.
	// +optional
	Mode ProxyMode `json:"mode,omitempty"`
}

// ProxyMode is how a node leads a Service's address to its pods.
//
// +kubebuilder:validation:Enum=IPTables;NFTables;Disabled
type ProxyMode string

// The modes.
const (
	ProxyIPTables ProxyMode = "IPTables"
	ProxyNFTables ProxyMode = "NFTables"
	ProxyDisabled ProxyMode = "Disabled"
)
