package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionWithinPolicy is set on a Cluster that a Policy covers. It is True, with ReasonAllowed, while no Policy
// blocks the cluster. Otherwise its reason is ReasonPolicyLimit.
const ConditionWithinPolicy = "WithinPolicy"

const (
	// ReasonAllowed (True) means that the cluster is within all limits.
	ReasonAllowed = "Allowed"
	// ReasonPolicyLimit means that a Policy blocks the object. The ConditionReady of any kind can have this reason
	// too. The message names the limit and who set it. The object proceeds once it is within the limit.
	ReasonPolicyLimit = "PolicyLimit"
)

// Policy limits the combined usage of a workspace and its descendants. It lives in the provider workspace. Every
// Policy that covers a workspace applies.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Workspace",type=string,JSONPath=`.spec.workspace`
// +kubebuilder:printcolumn:name="Clusters",type=integer,JSONPath=`.status.used.clusters`
// +kubebuilder:printcolumn:name="Max clusters",type=integer,JSONPath=`.spec.maxClusters`
// +kubebuilder:printcolumn:name="Awake",type=integer,JSONPath=`.status.used.awakeClusters`
// +kubebuilder:printcolumn:name="Max awake",type=integer,JSONPath=`.spec.maxAwakeClusters`
// +kubebuilder:printcolumn:name="Nodes",type=integer,JSONPath=`.status.used.nodes`
// +kubebuilder:printcolumn:name="Max nodes",type=integer,JSONPath=`.spec.maxNodes`
// +kubebuilder:printcolumn:name="Snapshots",type=integer,JSONPath=`.status.used.snapshots`
// +kubebuilder:printcolumn:name="Max snapshots",type=integer,JSONPath=`.spec.maxSnapshots`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Policy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// spec holds the limits. Unset limits do not apply.
	// +required
	Spec PolicySpec `json:"spec"`

	// status is the current usage. Read-only.
	// +optional
	Status PolicyStatus `json:"status,omitzero"`
}

// PolicySpec holds the limits of a workspace and its descendants.
type PolicySpec struct {
	// workspace is the full path of the workspace, such as root:team. It need not exist yet.
	// +required
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?(:[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$') && (self == 'root' || self.startsWith('root:') || self.startsWith('user:'))",message="must be a whole workspace path, such as root or root:team"
	Workspace string `json:"workspace"`

	// setBy tells tenants whom to ask for a higher limit. Defaults to "the operator".
	// +optional
	// +kubebuilder:validation:MaxLength=200
	SetBy string `json:"setBy,omitempty"`

	// maxClusters limits the number of clusters, awake or not.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxClusters *int64 `json:"maxClusters,omitempty"`

	// maxAwakeClusters limits the number of clusters running at once.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxAwakeClusters *int64 `json:"maxAwakeClusters,omitempty"`

	// maxNodes limits the machines of NodePools. Nodes joined with a JoinToken do not count.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxNodes *int64 `json:"maxNodes,omitempty"`

	// maxSnapshots limits the Snapshots that have been taken. Those that restores take, and deleted clusters, do not
	// count.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxSnapshots *int64 `json:"maxSnapshots,omitempty"`

	// maxDatastoreMB limits the stored size of each cluster's objects, without history, in millions of bytes. A new
	// cluster uses about 0.5.
	// +optional
	// +kubebuilder:validation:Minimum=2
	// +kubebuilder:validation:Maximum=2147483647
	MaxDatastoreMB int32 `json:"maxDatastoreMB,omitempty"`

	// maxTTL limits a Cluster's spec.ttl, and makes it required on new Clusters.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('10s') && duration(self) <= duration('87600h')",message="must be a duration from 10s to 87600h, such as 30m or 24h"
	MaxTTL *metav1.Duration `json:"maxTTL,omitempty"`

	// maxCredentialLifetime limits the lifetime of Credentials, JoinTokens and admin kubeconfigs.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('10s') && duration(self) <= duration('87600h')",message="must be a duration from 10s to 87600h, such as 30m or 24h"
	MaxCredentialLifetime *metav1.Duration `json:"maxCredentialLifetime,omitempty"`

	// channels lists the allowed channels. A pinned Cluster must use the current version of one of them.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	Channels []string `json:"channels,omitempty"`

	// nodeClasses lists the allowed node classes. To allow none, set maxNodes to 0.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	NodeClasses []string `json:"nodeClasses,omitempty"`
}

// PolicyStatus is the current usage of the workspaces that a Policy covers.
type PolicyStatus struct {
	// used is the total usage across all hosts. It lags by about a second.
	// +optional
	Used *Usage `json:"used,omitempty"`

	// hosts is the usage of each host, by name. A host raises its count before it uses more.
	// +optional
	// +kubebuilder:validation:MaxProperties=10000
	// +kubebuilder:validation:XValidation:rule="self.all(k, k.size() <= 253)",message="a host's name has at most 253 characters"
	Hosts map[string]Usage `json:"hosts,omitempty"`
}

// Usage counts the resources that a Policy can limit.
type Usage struct {
	// clusters counts toward maxClusters.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Clusters int64 `json:"clusters"`
	// awakeClusters counts toward maxAwakeClusters.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	AwakeClusters int64 `json:"awakeClusters"`
	// nodes counts toward maxNodes.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Nodes int64 `json:"nodes"`
	// snapshots counts toward maxSnapshots.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Snapshots int64 `json:"snapshots"`
}

// PolicyList is a list of Policies.
//
// +kubebuilder:object:root=true
type PolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Policy `json:"items"`
}
