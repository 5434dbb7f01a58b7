package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// JoinToken lets the holder of a token join machines to a Cluster. It stores only the token's hash. Deleting it
// revokes the token, but nodes that have joined stay.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=slipway
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Expires",type=string,JSONPath=`.status.expiresAt`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 200",message="metadata.name must be at most 200 characters"
type JoinToken struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// spec is the desired state. Immutable.
	// +required
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable: create another JoinToken"
	Spec JoinTokenSpec `json:"spec"`

	// status is the observed state. Read-only.
	// +optional
	// +kubebuilder:default={}
	Status JoinTokenStatus `json:"status,omitzero"`
}

// JoinTokenSpec defines a token, its cluster and its lifetime.
type JoinTokenSpec struct {
	// clusterName is the name of a Cluster in this workspace.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	ClusterName string `json:"clusterName"`

	// sha256 is the token's hash, in hex. A token is 6 random lower-case letters or digits, a dot, and 16 more.
	// +required
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
	SHA256 string `json:"sha256"`

	// ttl is the lifetime, counted from creation, from 10s to 720h. The JoinToken is then deleted.
	// +optional
	// +kubebuilder:default="1h"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('10s') && duration(self) <= duration('720h')",message="must be a duration from 10s to 720h, such as 30m or 24h"
	TTL metav1.Duration `json:"ttl,omitzero"`
}

// JoinTokenStatus holds what a machine needs, besides the token, to join.
type JoinTokenStatus struct {
	// server is the URL for k3s agent --server.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	Server string `json:"server,omitempty"`

	// tokenPrefix is the text to put before the token in k3s agent --token. It pins the cluster's CA.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	TokenPrefix string `json:"tokenPrefix,omitempty"`

	// expiresAt is the time at which the token expires.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// observedGeneration is the generation that the status describes.
	// +optional
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// conditions holds Ready, which is True while the token can join nodes.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// JoinTokenList is a list of JoinTokens.
//
// +kubebuilder:object:root=true
type JoinTokenList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []JoinToken `json:"items"`
}
