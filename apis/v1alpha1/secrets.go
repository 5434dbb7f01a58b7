package v1alpha1

// WorkspaceStore is the name of the ClusterSecretStore that leads a cluster to its workspace's Vault.
const WorkspaceStore = "workspace"

// SecretsAccess is what a cluster may do in its workspace's Vault.
//
// +kubebuilder:validation:Enum=ReadOnly;ReadWrite
type SecretsAccess string

const (
	// SecretsReadOnly is enough for ExternalSecrets.
	SecretsReadOnly SecretsAccess = "ReadOnly"
	// SecretsReadWrite lets PushSecrets write and delete too.
	SecretsReadWrite SecretsAccess = "ReadWrite"
)

// The fields of Secrets have no defaults in the schema, or a clone's spec would seem to ask for them.

// Secrets bridges a cluster to its workspace's Vault, through External Secrets.
type Secrets struct {
	// enabled gives the cluster the kinds of External Secrets, and the ClusterSecretStore "workspace".
	// Turning it off removes that store and Slipway's webhook, and leaves everything else.
	// It defaults to true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// access is ReadOnly, which is the default, or ReadWrite for PushSecrets.
	// +optional
	Access SecretsAccess `json:"access,omitempty"`

	// paths are the only parts of the Vault that the cluster reaches. "app" is the secret app and all
	// under app/, and "app/" or "app/*" is only what is under it. Without paths, it reaches all.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=256
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^[-A-Za-z0-9_.@=:]+(/[-A-Za-z0-9_.@=:]+)*(/[*]?)?$') && !self.matches('(^|/)[.][.]?(/|$)')",message="must be a path such as app or team/app/*, of letters, digits and -_.@=: with no . or .. part"
	Paths []string `json:"paths,omitempty"`
}

// IsEnabled returns enabled with its default filled in.
func (s Secrets) IsEnabled() bool { return s.Enabled == nil || *s.Enabled }
