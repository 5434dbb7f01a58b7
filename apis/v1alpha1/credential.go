package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// CredentialFinalizer holds a Credential until it has been revoked.
const CredentialFinalizer = GroupName + "/credential"

// Role is what someone may do in a cluster. Each is also a verb on a Cluster, in kcp's RBAC.
// +kubebuilder:validation:Enum=admin;edit;view
type Role string

const (
	// RoleAdmin is the cluster's cluster-admin.
	RoleAdmin Role = "admin"
	// RoleEdit is RoleView, and the cluster's edit role in every namespace but kube-* and slipway-system.
	RoleEdit Role = "edit"
	// RoleView is the cluster's view role, in every namespace. It reads no Secret.
	RoleView Role = "view"
)

// Group returns the group, inside a cluster, of those who hold the role.
func (r Role) Group() string { return "slipway:" + string(r) }

// Credential is an expiring client certificate for a Cluster. Deleting it revokes the certificate.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=slipway
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name="Role",type=string,JSONPath=`.spec.role`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Expires",type=string,JSONPath=`.status.expiresAt`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 200",message="metadata.name must be at most 200 characters"
type Credential struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// spec is immutable: create another Credential instead.
	// +required
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable: create another Credential"
	Spec CredentialSpec `json:"spec"`

	// status is what the provider last saw. It is output only.
	// +optional
	Status CredentialStatus `json:"status,omitzero"`
}

// CredentialSpec says what a Credential opens, for how long, and how it is delivered.
//
// +kubebuilder:validation:XValidation:rule="!has(self.secretRef) || !has(self.certificateRequest)",message="secretRef and certificateRequest exclude each other"
type CredentialSpec struct {
	// clusterName names a Cluster of this workspace.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	ClusterName string `json:"clusterName"`

	// role is admin, edit or view.
	// +required
	Role Role `json:"role"`

	// ttl is how long after its creation the Credential expires, from 10s to 8760h.
	// +optional
	// +kubebuilder:default="24h"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('10s') && duration(self) <= duration('8760h')",message="must be a duration from 10s to 8760h, such as 90m or 24h"
	TTL metav1.Duration `json:"ttl,omitzero"`

	// secretRef names the Secret, in this workspace, that gets the kubeconfig. With no
	// certificateRequest, it defaults to <name>-credential in the namespace "default".
	// +optional
	SecretRef SecretReference `json:"secretRef,omitzero"`

	// certificateRequest is a PKCS #10 request in PEM, whose key is signed into status.certificate.
	// The key never leaves its owner, and no Secret is written. The request's subject is ignored.
	// +optional
	// +kubebuilder:validation:MaxLength=16384
	// +kubebuilder:validation:XValidation:rule="self.contains('CERTIFICATE REQUEST-----') && !self.contains('PRIVATE KEY')",message="must be a certificate request in PEM, not base64 of one, and hold no private key"
	CertificateRequest string `json:"certificateRequest,omitempty"`
}

// CredentialStatus is what the provider last saw of a Credential.
type CredentialStatus struct {
	// user is the holder's name inside the cluster.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	User string `json:"user,omitempty"`

	// expiresAt is when the certificate stops working.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// certificate is the client certificate, in PEM.
	// +optional
	// +kubebuilder:validation:MaxLength=65536
	Certificate string `json:"certificate,omitempty"`

	// endpoint is the URL of the cluster's API.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	Endpoint string `json:"endpoint,omitempty"`

	// tlsServerName is the name that a client must ask for in its TLS handshake with the endpoint.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	TLSServerName string `json:"tlsServerName,omitempty"`

	// certificateAuthority verifies the endpoint, in PEM.
	// +optional
	// +kubebuilder:validation:MaxLength=1048576
	CertificateAuthority string `json:"certificateAuthority,omitempty"`

	// conditions holds Ready.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// CredentialList is a list of Credentials.
//
// +kubebuilder:object:root=true
type CredentialList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Credential `json:"items"`
}

// Secret returns spec.secretRef with its defaults filled in.
func (c *Credential) Secret() SecretReference {
	return c.Spec.SecretRef.withDefaults(c.Name + "-credential")
}
