package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// CredentialFinalizer blocks a Credential's deletion until its certificate is revoked.
const CredentialFinalizer = GroupName + "/credential"

// Role is a level of access to a cluster. Each role is also a verb on clusters in kcp's RBAC.
// +kubebuilder:validation:Enum=admin;edit;view
type Role string

const (
	// RoleAdmin grants cluster-admin.
	RoleAdmin Role = "admin"
	// RoleEdit grants RoleView, and the edit ClusterRole in every namespace except kube-* and slipway-system.
	RoleEdit Role = "edit"
	// RoleView grants the view ClusterRole in every namespace. It cannot read Secrets.
	RoleView Role = "view"
)

// Group returns the group that holders of the role belong to inside a cluster.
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

	// spec is the desired state. Only secretLabels can be changed.
	// +required
	// +kubebuilder:validation:XValidation:rule="self.clusterName == oldSelf.clusterName && self.role == oldSelf.role && duration(self.ttl) == duration(oldSelf.ttl) && (has(self.renew) && self.renew) == (has(oldSelf.renew) && oldSelf.renew) && has(self.secretRef) == has(oldSelf.secretRef) && (!has(self.secretRef) || self.secretRef == oldSelf.secretRef) && has(self.secretFormat) == has(oldSelf.secretFormat) && (!has(self.secretFormat) || self.secretFormat == oldSelf.secretFormat) && has(self.certificateRequest) == has(oldSelf.certificateRequest) && (!has(self.certificateRequest) || self.certificateRequest == oldSelf.certificateRequest)",message="is immutable, except for secretLabels: create another Credential"
	Spec CredentialSpec `json:"spec"`

	// status is the observed state. Read-only.
	// +optional
	// +kubebuilder:default={}
	Status CredentialStatus `json:"status,omitzero"`
}

// CredentialSpec defines a Credential's cluster, role, lifetime and delivery.
//
// +kubebuilder:validation:XValidation:rule="!has(self.secretRef) || !has(self.certificateRequest)",message="secretRef and certificateRequest exclude each other"
// +kubebuilder:validation:XValidation:rule="!has(self.renew) || !self.renew || !has(self.ttl) || !self.ttl.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') || duration(self.ttl) >= duration('1m')",message="must be at least 1m, with renew",fieldPath=".ttl"
// +kubebuilder:validation:XValidation:rule="!has(self.certificateRequest) || (!has(self.secretFormat) && !has(self.secretLabels))",message="a Credential with a certificateRequest has no Secret: leave secretFormat and secretLabels out"
type CredentialSpec struct {
	// clusterName is the name of a Cluster in this workspace.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	ClusterName string `json:"clusterName"`

	// role is the holder's role in the cluster.
	// +required
	Role Role `json:"role"`

	// ttl is the lifetime, from 10s to 8760h. It counts from the Credential's creation or, with renew, from each
	// certificate's.
	// +optional
	// +kubebuilder:default="24h"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('10s') && duration(self) <= duration('8760h')",message="must be a duration from 10s to 8760h, such as 90m or 24h"
	TTL metav1.Duration `json:"ttl,omitzero"`

	// renew issues a new certificate whenever two thirds of the last one's ttl have passed, until the Credential is
	// deleted. The earlier certificate works until it expires. The ttl has to be at least 1m.
	// +optional
	Renew bool `json:"renew,omitempty"`

	// secretRef is the Secret in this workspace that receives the kubeconfig. Defaults to default/<name>-credential,
	// unless certificateRequest is set.
	// +optional
	SecretRef SecretReference `json:"secretRef,omitzero"`

	// secretFormat is Kubeconfig, which Flux and Cluster API read, or ArgoCD for one of Argo CD's cluster Secrets.
	// Defaults to Kubeconfig.
	// +optional
	SecretFormat SecretFormat `json:"secretFormat,omitempty"`

	// secretLabels are labels to keep on the Secret.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	// +kubebuilder:validation:XValidation:rule="self.all(k, k.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && !k.matches('([.][-.]|-[.]).*/'))",message="each key must be a label's name, such as team or example.com/team"
	// +kubebuilder:validation:XValidation:rule="self.all(k, !k.matches('(^|[.])kcp[.]io/'))",message="the labels under kcp.io are kcp's own"
	SecretLabels map[string]LabelValue `json:"secretLabels,omitempty"`

	// certificateRequest is a PEM PKCS #10 request to sign into status.certificate, instead of writing a Secret. The
	// private key stays with you. The subject is ignored.
	// +optional
	// +kubebuilder:validation:MaxLength=16384
	// +kubebuilder:validation:XValidation:rule="self.contains('CERTIFICATE REQUEST-----') && !self.contains('PRIVATE KEY')",message="must be a certificate request in PEM, not base64 of one, and hold no private key"
	CertificateRequest string `json:"certificateRequest,omitempty"`
}

// SecretFormat is the form in which a Credential's Secret holds the login.
// +kubebuilder:validation:Enum=Kubeconfig;ArgoCD
type SecretFormat string

const (
	// SecretFormatKubeconfig is a kubeconfig, under KubeconfigKey and KubeconfigValueKey.
	SecretFormatKubeconfig SecretFormat = "Kubeconfig"
	// SecretFormatArgoCD is the keys name, server and config, with the label by which Argo CD finds its clusters.
	SecretFormatArgoCD SecretFormat = "ArgoCD"
)

// CredentialStatus is the observed state of a Credential.
type CredentialStatus struct {
	// user is the holder's name in the cluster: slipway:credential:<name>.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	User string `json:"user,omitempty"`

	// expiresAt is the time at which the newest certificate expires.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// certificate is the PEM client certificate.
	// +optional
	// +kubebuilder:validation:MaxLength=65536
	Certificate string `json:"certificate,omitempty"`

	// endpoint is the URL of the cluster's API.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	Endpoint string `json:"endpoint,omitempty"`

	// tlsServerName is the TLS server name that clients should send to the endpoint.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	TLSServerName string `json:"tlsServerName,omitempty"`

	// certificateAuthority holds the PEM CAs that verify the endpoint, with and without tlsServerName.
	// +optional
	// +kubebuilder:validation:MaxLength=1048576
	CertificateAuthority string `json:"certificateAuthority,omitempty"`

	// observedGeneration is the generation that the status describes.
	// +optional
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// conditions holds Ready, which is True while the delivered certificate works.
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

// Secret returns spec.secretRef with its defaults applied.
func (c *Credential) Secret() SecretReference {
	return c.Spec.SecretRef.withDefaults(c.Name + "-credential")
}
