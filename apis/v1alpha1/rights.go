package v1alpha1

// Verbs on vaults in kcp's RBAC, besides VerbRead and VerbWrite.
const (
	// VerbDestroy is the verb to remove secrets, or versions of them, for good.
	VerbDestroy = "destroy"
	// VerbAudit is the verb to read a Vault's audit log, at AuditLogPath under its URL.
	VerbAudit = "audit"
)

const (
	// ExternalSecretsWriter is the ClusterRole, inside a cluster, that may write ExternalSecrets. Whoever is bound to it
	// can read all that the cluster can read of the Vault.
	ExternalSecretsWriter = "slipway:external-secrets:write"
	// VaultEditors is the group, inside a cluster, of those whom kcp gives both RoleEdit and VerbRead on the Vault.
	// It is bound to ExternalSecretsWriter wherever RoleEdit edits.
	VaultEditors = "slipway:edit-with-vault"
)
