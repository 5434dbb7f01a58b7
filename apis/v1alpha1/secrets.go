package v1alpha1

// WorkspaceStore is the name of the ClusterSecretStore that reads the workspace's Vault.
const WorkspaceStore = "workspace"

// SecretsAccess is a cluster's level of access to its workspace's Vault.
//
// +kubebuilder:validation:Enum=ReadOnly;ReadWrite
type SecretsAccess string

const (
	// SecretsReadOnly lets ExternalSecrets read.
	SecretsReadOnly SecretsAccess = "ReadOnly"
	// SecretsReadWrite also lets PushSecrets write and delete.
	SecretsReadWrite SecretsAccess = "ReadWrite"
)

// The fields of Secrets must not have schema defaults. A defaulted field would look as if a clone's spec had set it,
// and would override the inherited value.

// Secrets connects a cluster to its workspace's Vault through External Secrets.
type Secrets struct {
	// enabled installs External Secrets and the ClusterSecretStore "workspace". Setting it to false removes the store
	// and the webhook, and leaves the CRDs. Defaults to true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// access is the level of access to the Vault. PushSecrets need ReadWrite. Defaults to ReadOnly.
	// +optional
	Access SecretsAccess `json:"access,omitempty"`

	// paths restricts the cluster to parts of the Vault. "app" matches the secret app and everything under app/.
	// "app/" or "app/*" matches only what is under it. If unset, all paths are allowed.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=256
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^[-A-Za-z0-9_.@=:]+(/[-A-Za-z0-9_.@=:]+)*(/[*]?)?$') && !self.matches('(^|/)[.][.]?(/|$)')",message="must be a path such as app or team/app/*, of letters, digits and -_.@=: with no . or .. part"
	Paths []string `json:"paths,omitempty"`
}

// IsEnabled returns the enabled field, or its default.
func (s Secrets) IsEnabled() bool { return s.Enabled == nil || *s.Enabled }
