package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// WorkspaceQuotaName is the name of a workspace's only WorkspaceQuota.
const WorkspaceQuotaName = "default"

// ConditionNearLimit is True on a WorkspaceQuota while the workspace uses NearLimitPercent or more of a limit, and on a
// Cluster while its objects take that much of its datastore's limit. Unlike the other conditions, it is False when all
// is well.
const ConditionNearLimit = "NearLimit"

// NearLimitPercent is the usage of a limit from which ConditionNearLimit is True.
const NearLimitPercent = 80

// Reasons of ConditionNearLimit.
const (
	// ReasonBelowLimits means that no limit is near.
	ReasonBelowLimits = "BelowLimits"
	// ReasonAlmostFull (True) means that a limit is near, and that none has been reached.
	ReasonAlmostFull = "AlmostFull"
	// ReasonLimitReached (True) means that a limit has been reached. It is also the reason of ConditionReady or
	// ConditionRestored on an object that a default limit or the limit on disk space blocks. The message names the
	// limit, the usage and who can raise it.
	ReasonLimitReached = "LimitReached"
)

// NearLimitReason returns the reason of ConditionNearLimit for one limit. A limit of zero forbids something altogether,
// which is nothing to warn of while none is in use.
func NearLimitReason(used, limit int64) string {
	switch {
	case used == 0 || used*100 < limit*NearLimitPercent:
		return ReasonBelowLimits
	case used < limit:
		return ReasonAlmostFull
	}
	return ReasonLimitReached
}

// LimitName is the field of a Policy's spec that sets a limit.
//
// +kubebuilder:validation:MaxLength=63
type LimitName string

// These are the limits that are numbers.
const (
	LimitClusters      LimitName = "maxClusters"
	LimitAwakeClusters LimitName = "maxAwakeClusters"
	LimitNodes         LimitName = "maxNodes"
	LimitSnapshots     LimitName = "maxSnapshots"
	LimitCredentials   LimitName = "maxCredentials"
	LimitDiskMB        LimitName = "maxDiskMB"
	LimitVaultMB       LimitName = "maxVaultMB"
	LimitVaultSecrets  LimitName = "maxVaultSecrets"
	LimitDatastoreMB   LimitName = "maxDatastoreMB"
	LimitMemoryMB      LimitName = "maxMemoryMB"
)

// These are the limits that are durations or lists.
const (
	LimitTTL                LimitName = "maxTTL"
	LimitCredentialLifetime LimitName = "maxCredentialLifetime" //nolint:gosec // a field's name
	LimitChannels           LimitName = "channels"
	LimitNodeClasses        LimitName = "nodeClasses"
	LimitTemplates          LimitName = "templates"
)

// WorkspaceQuota shows a workspace's limits, and its usage of them. Slipway creates it. Changing it changes no limit.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=workspacequotas
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Near limit",type=string,JSONPath=`.status.conditions[?(@.type=="NearLimit")].status`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="NearLimit")].message`
// +kubebuilder:validation:XValidation:rule="self.metadata.name == 'default'",message="metadata.name must be default: a workspace has one WorkspaceQuota, which Slipway makes"
type WorkspaceQuota struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// status holds the limits and the usage. Read-only.
	// +optional
	Status WorkspaceQuotaStatus `json:"status,omitzero"`
}

// WorkspaceQuotaStatus holds a workspace's limits, and its usage of them.
type WorkspaceQuotaStatus struct {
	// limits lists the limits that are numbers. A name appears once for each Policy that sets it, and all of them
	// apply.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	Limits []QuotaLimit `json:"limits,omitempty"`

	// restrictions lists the limits that are durations or lists.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	Restrictions []QuotaRestriction `json:"restrictions,omitempty"`

	// conditions holds NearLimit.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// LimitSource says which limit something is, and who has set it.
type LimitSource struct {
	// name is the field of a Policy that sets the limit, such as maxClusters.
	Name LimitName `json:"name"`

	// policy is the name of the Policy that sets the limit. It is empty for a default.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Policy string `json:"policy,omitempty"`

	// setBy is whom to ask for a higher limit.
	// +kubebuilder:validation:MaxLength=200
	SetBy string `json:"setBy"`
}

// QuotaLimit is one limit, and the workspace's usage of it.
type QuotaLimit struct {
	LimitSource `json:",inline"`

	// max is the limit.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	Max int64 `json:"max"`

	// used is this workspace's usage, rounded up. For maxDatastoreMB, it is that of the largest cluster. It lags by a
	// few seconds. It is absent for maxMemoryMB, for a limit on each of several hosts, and while the Vault has not been
	// measured.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	Used *int64 `json:"used,omitempty"`

	// usedBySpares is the part of used that prepared spares take. They give way to new clusters. It is only for
	// maxClusters.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	UsedBySpares int64 `json:"usedBySpares,omitempty"`

	// state is BelowLimits, AlmostFull or LimitReached. It ignores prepared spares, and is absent when used is absent.
	// +optional
	// +kubebuilder:validation:Enum=BelowLimits;AlmostFull;LimitReached
	State string `json:"state,omitempty"`

	// sharedBy is the workspace that shares the limit with its descendants. It is empty if this workspace has the limit
	// to itself.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	SharedBy string `json:"sharedBy,omitempty"`

	// usedByOthers is the usage of the other workspaces that share the limit. Until the limit is reached, it is rounded
	// down to a multiple of 5% of the limit.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	UsedByOthers int64 `json:"usedByOthers,omitempty"`
}

// QuotaRestriction is a limit that is a duration or a list.
type QuotaRestriction struct {
	LimitSource `json:",inline"`

	// allowed is the longest duration, or the allowed names, separated by commas.
	// +kubebuilder:validation:MaxLength=4200
	Allowed string `json:"allowed"`
}

// ClusterUsage is the size of a cluster's objects, and the limits in effect.
type ClusterUsage struct {
	// datastoreMB is the weighted size of the cluster's objects, in millions of bytes. It is updated when it has
	// changed by about a fiftieth of the limit.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	DatastoreMB int64 `json:"datastoreMB,omitempty"`

	// maxDatastoreMB is the limit on datastoreMB.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	MaxDatastoreMB int64 `json:"maxDatastoreMB,omitempty"`

	// maxMemoryMB is the limit on the memory of the cluster's processes, in MiB.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	MaxMemoryMB int64 `json:"maxMemoryMB,omitempty"`
}

// WorkspaceQuotaList is a list of WorkspaceQuotas.
//
// +kubebuilder:object:root=true
type WorkspaceQuotaList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []WorkspaceQuota `json:"items"`
}
