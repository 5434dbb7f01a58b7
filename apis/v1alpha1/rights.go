package v1alpha1

// Verbs on vaults in kcp's RBAC, in addition to VerbRead and VerbWrite.
const (
	// VerbDestroy allows permanently removing secrets or their versions.
	VerbDestroy = "destroy"
	// VerbAudit allows reading a Vault's audit log, at AuditLogPath under its URL.
	VerbAudit = "audit"
)

const (
	// ExternalSecretsWriter is the ClusterRole inside a cluster that can write ExternalSecrets. Its holders can read
	// every secret in the Vault that the cluster can read.
	ExternalSecretsWriter = "slipway:external-secrets:write"
	// VaultEditors is the group inside a cluster for kcp users who have both RoleEdit and VerbRead on the Vault. The
	// group is bound to ExternalSecretsWriter in every namespace that RoleEdit can edit.
	VaultEditors = "slipway:edit-with-vault"
)
