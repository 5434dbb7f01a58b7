package v1alpha1

// APIServer configures a cluster's kube-apiserver.
//
// +kubebuilder:validation:XValidation:rule="!has(self.enableAdmissionPlugins) || !has(self.disableAdmissionPlugins) || !self.enableAdmissionPlugins.exists(p, p in self.disableAdmissionPlugins)",message="a plugin cannot be both enabled and disabled",fieldPath=".disableAdmissionPlugins"
type APIServer struct {
	// oidc makes the cluster accept ID tokens from an OpenID Connect issuer at status.endpoint.
	// +optional
	OIDC *OIDC `json:"oidc,omitempty"`

	// serviceAccountIssuer is the issuer of new service account tokens. Defaults to https://<id>.slipway.internal,
	// whose tokens are always accepted.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^https://[^\s,?#"]+$`
	ServiceAccountIssuer string `json:"serviceAccountIssuer,omitempty"`

	// publishIssuer lets anyone fetch the issuer's discovery document and public keys, with no login and from any
	// address. Unless serviceAccountIssuer is set, the issuer becomes the URL that serves them.
	// +optional
	PublishIssuer *bool `json:"publishIssuer,omitempty"`

	// apiAudiences lists the accepted audiences of service account tokens. Defaults to the issuers and
	// https://kubernetes.default.svc.<dnsDomain>.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=1024
	// +kubebuilder:validation:items:Pattern=`^[^\s,"\x00]+$`
	APIAudiences []string `json:"apiAudiences,omitempty"`

	// featureGates turns Kubernetes features on or off for the whole control plane.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	// +kubebuilder:validation:XValidation:rule="self.all(k, k.matches('^[A-Za-z0-9]{1,100}$'))",message="a feature gate's name holds only letters and digits"
	FeatureGates map[string]bool `json:"featureGates,omitempty"`

	// runtimeConfig turns APIs on or off, by group/version or group/version/resource. APIs that the control plane
	// needs cannot be turned off.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	// +kubebuilder:validation:XValidation:rule="self.all(k, k.matches('^[a-z0-9./-]{1,200}$'))",message="a key is group/version or group/version/resource, such as storage.k8s.io/v1beta1"
	// +kubebuilder:validation:XValidation:rule="['api/all', 'api/ga', 'api/v1', 'v1', 'admissionregistration.k8s.io/v1', 'apiextensions.k8s.io/v1', 'apiregistration.k8s.io/v1', 'authentication.k8s.io/v1', 'authorization.k8s.io/v1', 'coordination.k8s.io/v1', 'discovery.k8s.io/v1', 'networking.k8s.io/v1', 'rbac.authorization.k8s.io/v1', 'scheduling.k8s.io/v1'].all(api, !(api in self) || self[api])",message="turns off an API that the control plane cannot run without"
	RuntimeConfig map[string]bool `json:"runtimeConfig,omitempty"`

	// enableAdmissionPlugins lists plugins to enable in addition to the Kubernetes defaults and NodeRestriction.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=64
	// +kubebuilder:validation:items:Pattern=`^[A-Za-z0-9]+$`
	EnableAdmissionPlugins []string `json:"enableAdmissionPlugins,omitempty"`

	// disableAdmissionPlugins lists plugins to disable.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=64
	// +kubebuilder:validation:items:Pattern=`^[A-Za-z0-9]+$`
	DisableAdmissionPlugins []string `json:"disableAdmissionPlugins,omitempty"`

	// audit configures the audit log, which is on by default.
	// +optional
	Audit Audit `json:"audit,omitzero"`
}

// OIDC identifies an OpenID Connect issuer, and maps its claims to a user.
type OIDC struct {
	// issuerURL is the URL of the issuer. The operator's egress policy must allow its address.
	// +required
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^https://[^\s?#]+$`
	IssuerURL string `json:"issuerURL"`

	// clientID is the audience that a token must have.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	ClientID string `json:"clientID"`

	// certificateAuthority is the PEM CA bundle that verifies the issuer. Defaults to the host's CAs.
	// +optional
	// +kubebuilder:validation:MaxLength=65536
	// +kubebuilder:validation:XValidation:rule="self.contains('-----BEGIN CERTIFICATE-----')",message="must be a certificate in PEM, not base64 of one"
	CertificateAuthority string `json:"certificateAuthority,omitempty"`

	// usernameClaim is the claim that holds the user name.
	// +optional
	// +kubebuilder:default=sub
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	UsernameClaim string `json:"usernameClaim,omitempty"`

	// usernamePrefix is prepended to the user name.
	// +optional
	// +kubebuilder:default="oidc:"
	// +kubebuilder:validation:MaxLength=256
	UsernamePrefix *string `json:"usernamePrefix,omitempty"`

	// groupsClaim is the claim that holds the groups. If unset, users have no groups.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	GroupsClaim string `json:"groupsClaim,omitempty"`

	// groupsPrefix is prepended to each group.
	// +optional
	// +kubebuilder:default="oidc:"
	// +kubebuilder:validation:MaxLength=256
	GroupsPrefix *string `json:"groupsPrefix,omitempty"`

	// requiredClaims lists claims that a token must have, with their values. Names can have 256 characters, and values
	// 1024.
	// +optional
	// +kubebuilder:validation:MaxProperties=16
	// +kubebuilder:validation:XValidation:rule="self.all(k, k.size() <= 256 && self[k].size() <= 1024) || (oldSelf.hasValue() && self == oldSelf.value())",optionalOldSelf=true,message="a claim's name has at most 256 characters, and its value at most 1024"
	RequiredClaims map[string]string `json:"requiredClaims,omitempty"`
}

// AuditLevel selects how much of each request the audit log records.
// +kubebuilder:validation:Enum=None;Metadata;Request;RequestResponse
type AuditLevel string

// The audit levels, as in a Kubernetes audit policy.
const (
	AuditNone            AuditLevel = "None"
	AuditMetadata        AuditLevel = "Metadata"
	AuditRequest         AuditLevel = "Request"
	AuditRequestResponse AuditLevel = "RequestResponse"
)

// Audit configures a cluster's audit log.
type Audit struct {
	// level is the audit level. Secrets and tokens are never logged above Metadata. Defaults to Metadata.
	// +optional
	Level AuditLevel `json:"level,omitempty"`

	AuditRetention `json:",inline"`
}

// AuditRetention limits the size and age of an audit log. The operator caps each value.
type AuditRetention struct {
	// maxSizeMB is the size at which the log is rotated. Defaults to 10.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	MaxSizeMB int32 `json:"maxSizeMB,omitempty"`

	// maxAgeDays is how long rotated files are kept. Defaults to 7.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=36500
	MaxAgeDays int32 `json:"maxAgeDays,omitempty"`

	// maxBackups is the number of rotated files to keep. Defaults to 7.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	MaxBackups int32 `json:"maxBackups,omitempty"`
}
