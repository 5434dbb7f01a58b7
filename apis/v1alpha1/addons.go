package v1alpha1

// ConditionAddonsReady is set on a Cluster that has, or has had, a NodePool or a JoinToken. It is True, with
// ReasonApplied, when all the objects that nodes need have been applied. It never affects ConditionReady.
const ConditionAddonsReady = "AddonsReady"

// Reasons of ConditionAddonsReady. It also uses ReasonStarting and ReasonNoNodeRoute.
const (
	// ReasonApplied (True) means that the add-ons are in place. The message names any that the tenant has edited.
	ReasonApplied = "Applied"
	// ReasonApplyFailed means that the cluster rejected an add-on object. The keeper retries.
	ReasonApplyFailed = "ApplyFailed"
)

// CNI selects a cluster's pod network.
//
// +kubebuilder:validation:Enum=Flannel;None
type CNI string

const (
	// CNIFlannel is k3s's built-in Flannel, over VXLAN.
	CNIFlannel CNI = "Flannel"
	// CNINone installs no pod network, so that the tenant can install one.
	CNINone CNI = "None"
)

// Addons configures the add-ons that a cluster gets with its first NodePool or JoinToken.
type Addons struct {
	// dns configures CoreDNS.
	// +optional
	DNS DNS `json:"dns,omitzero"`

	// localPathStorage adds the default StorageClass local-path, whose volumes are directories on a node.
	// +optional
	LocalPathStorage bool `json:"localPathStorage,omitempty"`

	// metricsServer adds the metrics API, for kubectl top and autoscaling. The API is registered only while the
	// cluster has a node.
	// +optional
	MetricsServer bool `json:"metricsServer,omitempty"`

	// serviceLB opens the ports of LoadBalancer Services on every node. Changing it rolls the control plane and
	// replaces the nodes.
	// +optional
	ServiceLB bool `json:"serviceLB,omitempty"`

	// networkPolicy makes the nodes enforce NetworkPolicies. Changing it replaces the nodes.
	// +optional
	NetworkPolicy bool `json:"networkPolicy,omitempty"`
}

// DNS configures CoreDNS.
type DNS struct {
	// enabled runs CoreDNS at the tenth address of serviceCIDR. Set it to false to run your own DNS there. Defaults to
	// true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// image overrides k3s's CoreDNS image.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9][-A-Za-z0-9_.:/@]*$`
	Image string `json:"image,omitempty"`

	// replicas is the number of CoreDNS pods. Defaults to 1.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Replicas int32 `json:"replicas,omitempty"`
}

// KubeProxy configures kube-proxy on each node.
type KubeProxy struct {
	// mode selects the proxy backend. Use Disabled if your CNI replaces kube-proxy. Defaults to IPTables.
	// +optional
	Mode ProxyMode `json:"mode,omitempty"`
}

// ProxyMode is the way in which a node routes Service traffic to pods.
//
// +kubebuilder:validation:Enum=IPTables;NFTables;Disabled
type ProxyMode string

// The kube-proxy modes.
const (
	ProxyIPTables ProxyMode = "IPTables"
	ProxyNFTables ProxyMode = "NFTables"
	ProxyDisabled ProxyMode = "Disabled"
)
