package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionWithinPolicy is on a Cluster that a Policy covers. It is true while none holds the cluster back.
const ConditionWithinPolicy = "WithinPolicy"

const (
	// ReasonAllowed is the reason for true.
	ReasonAllowed = "Allowed"
	// ReasonPolicyLimit is a reason of that condition, or of any kind's Ready: a Policy stands in the way. The
	// message names the limit, and who sets it. The object goes on by itself once it is within that.
	ReasonPolicyLimit = "PolicyLimit"
)

// Policy bounds what a workspace, and all those under it, use together. It lives in the provider's
// workspace. Every Policy that covers a workspace applies.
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

	// spec holds the limits. One that is left out is none.
	// +required
	Spec PolicySpec `json:"spec"`

	// status is what the workspaces use. It is output only.
	// +optional
	Status PolicyStatus `json:"status,omitzero"`
}

// PolicySpec holds the limits of a workspace, and of those under it.
type PolicySpec struct {
	// workspace is a whole path, such as root:team.
	// +required
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?(:[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$') && (self == 'root' || self.startsWith('root:') || self.startsWith('user:'))",message="must be a whole workspace path, such as root or root:team"
	Workspace string `json:"workspace"`

	// setBy tells tenants whom to ask for more. It defaults to the operator.
	// +optional
	// +kubebuilder:validation:MaxLength=200
	SetBy string `json:"setBy,omitempty"`

	// maxClusters bounds the clusters, awake or not.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxClusters *int64 `json:"maxClusters,omitempty"`

	// maxAwakeClusters bounds those that run at once.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxAwakeClusters *int64 `json:"maxAwakeClusters,omitempty"`

	// maxNodes bounds the machines of NodePools.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxNodes *int64 `json:"maxNodes,omitempty"`

	// maxSnapshots bounds the Snapshots that have been taken.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxSnapshots *int64 `json:"maxSnapshots,omitempty"`

	// maxDatastoreMB bounds each cluster's objects, as they are stored. Over it, the cluster refuses writes.
	// +optional
	// +kubebuilder:validation:Minimum=2
	// +kubebuilder:validation:Maximum=2147483647
	MaxDatastoreMB int32 `json:"maxDatastoreMB,omitempty"`

	// maxTTL is the longest spec.ttl. With it, every new Cluster needs one.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('10s') && duration(self) <= duration('87600h')",message="must be a duration from 10s to 87600h, such as 30m or 24h"
	MaxTTL *metav1.Duration `json:"maxTTL,omitempty"`

	// maxCredentialLifetime is the longest life of a Credential, a JoinToken, and the certificate in a Cluster's kubeconfig.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('10s') && duration(self) <= duration('87600h')",message="must be a duration from 10s to 87600h, such as 30m or 24h"
	MaxCredentialLifetime *metav1.Duration `json:"maxCredentialLifetime,omitempty"`

	// channels are the only ones that a Cluster may follow, or be pinned to the version of.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	Channels []string `json:"channels,omitempty"`

	// nodeClasses are the only ones that a NodePool may name. To allow none, set maxNodes to 0.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	NodeClasses []string `json:"nodeClasses,omitempty"`
}

// PolicyStatus is what a Policy's workspaces use.
type PolicyStatus struct {
	// used is the sum of hosts.
	// +optional
	Used *Usage `json:"used,omitempty"`

	// hosts holds each host's part, by its name. A host adds to that before it takes more.
	// +optional
	// +kubebuilder:validation:MaxProperties=10000
	// +kubebuilder:validation:XValidation:rule="self.all(k, k.size() <= 253)",message="a host's name has at most 253 characters"
	Hosts map[string]Usage `json:"hosts,omitempty"`
}

// Usage counts what a Policy can bound.
type Usage struct {
	// clusters counts for maxClusters.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Clusters int64 `json:"clusters"`
	// awakeClusters counts for maxAwakeClusters.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	AwakeClusters int64 `json:"awakeClusters"`
	// nodes counts for maxNodes.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Nodes int64 `json:"nodes"`
	// snapshots counts for maxSnapshots.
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
