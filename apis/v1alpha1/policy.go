package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionWithinPolicy is set on a Cluster that a Policy covers. It is True, with ReasonAllowed, while no Policy
// blocks the cluster. Otherwise its reason is ReasonPolicyLimit.
const ConditionWithinPolicy = "WithinPolicy"

const (
	// ReasonAllowed (True) means that the cluster is within all limits.
	ReasonAllowed = "Allowed"
	// ReasonPolicyLimit means that a Policy, or the default limit on awake clusters, blocks the object. The
	// ConditionReady of any kind can have this reason too. The message names the limit and who set it. The object
	// proceeds once it is within the limit.
	ReasonPolicyLimit = "PolicyLimit"
)

// PolicyScope says which workspaces share a Policy's limits.
//
// +kubebuilder:validation:Enum=Total;EachChild
type PolicyScope string

const (
	// ScopeTotal limits the combined usage of a workspace and its descendants.
	ScopeTotal PolicyScope = "Total"
	// ScopeEachChild limits each child of a workspace separately, together with that child's descendants.
	ScopeEachChild PolicyScope = "EachChild"
)

// Policy raises, lowers or adds limits for a tree of workspaces. It lives in the provider workspace. Every Policy that
// covers a workspace applies.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Workspace",type=string,JSONPath=`.spec.workspace`
// +kubebuilder:printcolumn:name="Scope",type=string,JSONPath=`.spec.scope`
// +kubebuilder:printcolumn:name="Clusters",type=integer,JSONPath=`.status.used.clusters`
// +kubebuilder:printcolumn:name="Max clusters",type=integer,JSONPath=`.spec.maxClusters`
// +kubebuilder:printcolumn:name="Awake",type=integer,JSONPath=`.status.used.awakeClusters`
// +kubebuilder:printcolumn:name="Max awake",type=integer,JSONPath=`.spec.maxAwakeClusters`
// +kubebuilder:printcolumn:name="Nodes",type=integer,JSONPath=`.status.used.nodes`
// +kubebuilder:printcolumn:name="Max nodes",type=integer,JSONPath=`.spec.maxNodes`
// +kubebuilder:printcolumn:name="Snapshots",type=integer,JSONPath=`.status.used.snapshots`
// +kubebuilder:printcolumn:name="Max snapshots",type=integer,JSONPath=`.spec.maxSnapshots`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Credentials",type=integer,JSONPath=`.status.used.credentials`,priority=1
// +kubebuilder:printcolumn:name="Max credentials",type=integer,JSONPath=`.spec.maxCredentials`,priority=1
// +kubebuilder:printcolumn:name="Disk MB",type=integer,JSONPath=`.status.used.diskMB`,priority=1
// +kubebuilder:printcolumn:name="Max disk MB",type=integer,JSONPath=`.spec.maxDiskMB`,priority=1
// +kubebuilder:printcolumn:name="Max vault MB",type=integer,JSONPath=`.spec.maxVaultMB`,priority=1
// +kubebuilder:printcolumn:name="Max vault secrets",type=integer,JSONPath=`.spec.maxVaultSecrets`,priority=1
// +kubebuilder:printcolumn:name="Max datastore MB",type=integer,JSONPath=`.spec.maxDatastoreMB`,priority=1
// +kubebuilder:printcolumn:name="Max memory MB",type=integer,JSONPath=`.spec.maxMemoryMB`,priority=1
type Policy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// spec holds the limits. An unset limit keeps its default, if it has one.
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

	// scope says who shares each count. With Total, the default, that is the workspace and its descendants. With
	// EachChild, each child's subtree gets the counts to itself.
	// +optional
	Scope PolicyScope `json:"scope,omitempty"`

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

	// maxCredentials limits the Credentials and JoinTokens that are valid at once.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxCredentials *int64 `json:"maxCredentials,omitempty"`

	// maxDiskMB limits the space that clusters, Snapshots and deleted clusters take, in millions of bytes. Each of
	// them counts as at least 5 MB.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxDiskMB *int64 `json:"maxDiskMB,omitempty"`

	// maxVaultMB limits the size of each workspace's Vault, with all versions of its secrets, in millions of bytes.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxVaultMB *int64 `json:"maxVaultMB,omitempty"`

	// maxVaultSecrets limits the number of secrets in each workspace's Vault, including deleted ones.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxVaultSecrets *int64 `json:"maxVaultSecrets,omitempty"`

	// maxMemoryMB limits the memory of each cluster's processes, in MiB. The default of maxDatastoreMB follows it.
	// +optional
	// +kubebuilder:validation:Minimum=512
	// +kubebuilder:validation:Maximum=2147483647
	MaxMemoryMB *int64 `json:"maxMemoryMB,omitempty"`

	// maxDatastoreMB limits the size of each cluster's objects, weighted by the memory that they take, in millions of
	// bytes. A new cluster uses almost 2 MB. Unless maxMemoryMB is set, the memory limit rises to what that size
	// needs.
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

	// templates lists ClusterTemplates of the provider workspace, and requires each new Cluster to name one of them.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	Templates []string `json:"templates,omitempty"`
}

// PolicyStatus is the current usage of the workspaces that a Policy covers.
type PolicyStatus struct {
	// used is the total usage across all hosts. With the scope EachChild, each figure is that of the child that uses
	// the most, among those that have no limit of their own. It lags by about a second.
	// +optional
	Used *Usage `json:"used,omitempty"`

	// hosts is the usage of each host, by name. A host raises its count before it uses more. It is empty with the
	// scope EachChild.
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
	// spares is how many of the clusters are prepared spares.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Spares int64 `json:"spares,omitempty"`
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
	// credentials counts toward maxCredentials.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Credentials int64 `json:"credentials,omitempty"`
	// diskMB counts toward maxDiskMB.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	DiskMB int64 `json:"diskMB,omitempty"`
}

// PolicyList is a list of Policies.
//
// +kubebuilder:object:root=true
type PolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Policy `json:"items"`
}
