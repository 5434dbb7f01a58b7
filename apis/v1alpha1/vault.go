package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// VaultName is the name of a workspace's only Vault.
	VaultName = "default"
	// VaultMount is the name of the KV version 2 engine at a Vault's URL.
	VaultMount = "secret"
	// VaultFinalizer blocks a Vault's deletion until the provider has handled it.
	VaultFinalizer = "slipway.dev/vault"

	// VerbRead is the verb on vaults, in kcp's RBAC, that allows reading and listing secrets.
	VerbRead = "read"
	// VerbWrite allows writing and deleting secrets. It does not include VerbRead.
	VerbWrite = "write"
)

// Vault is a workspace's secret store. Slipway creates it, and recreates it with the same data if it is deleted.
// Deleting the workspace's APIBinding destroys the data.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=slipway
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="URL",type=string,JSONPath=`.status.URL`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:validation:XValidation:rule="self.metadata.name == 'default'",message="metadata.name must be default: a workspace has one Vault, which Slipway makes"
type Vault struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// status is the observed state. Read-only.
	// +optional
	// +kubebuilder:default={}
	Status VaultStatus `json:"status,omitzero"`
}

// VaultStatus is the observed state of a Vault.
type VaultStatus struct {
	// URL serves the OpenBao and Vault API, with a KV version 2 engine named "secret". Use a kcp bearer token as the
	// vault token.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"URL,omitempty"`

	// urlCertificateAuthority is the PEM CA that verifies URL, unless the operator serves their own certificate. It
	// always verifies the server name slipway.internal.
	// +optional
	// +kubebuilder:validation:MaxLength=1048576
	URLCertificateAuthority string `json:"urlCertificateAuthority,omitempty"`

	// observedGeneration is the generation that the status describes.
	// +optional
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// conditions holds Ready, which is True while URL serves requests.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// VaultList is a list of Vaults.
//
// +kubebuilder:object:root=true
type VaultList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Vault `json:"items"`
}
