package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// VaultName is the name of a workspace's one Vault.
	VaultName = "default"
	// VaultMount is the name of the KV version 2 engine at a Vault's URL.
	VaultMount = "secret"
	// VaultFinalizer holds a Vault until the provider has seen it go.
	VaultFinalizer = "slipway.dev/vault"

	// VerbRead is the verb, in kcp's RBAC on vaults, to read and list secrets.
	VerbRead = "read"
	// VerbWrite is the verb to write and delete them. It does not include VerbRead.
	VerbWrite = "write"
)

// Vault is a workspace's store of secrets. The provider makes it, and makes it again over the same
// data if it is deleted. The data goes with the workspace's binding.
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

	// status is what the provider last saw. It is output only.
	// +optional
	Status VaultStatus `json:"status,omitzero"`
}

// VaultStatus is what the provider last saw of a Vault.
type VaultStatus struct {
	// URL serves the API of OpenBao and Vault, with a KV version 2 engine named "secret". It takes a
	// kcp bearer token as its token.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"URL,omitempty"`

	// urlCertificateAuthority, in PEM, verifies URL, unless the operator serves a certificate of
	// their own there. It always verifies the TLS server name slipway.internal.
	// +optional
	// +kubebuilder:validation:MaxLength=1048576
	URLCertificateAuthority string `json:"urlCertificateAuthority,omitempty"`

	// conditions holds Ready.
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
