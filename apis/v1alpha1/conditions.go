package v1alpha1

// ConditionReady is true on a Cluster when its API answers and its controllers and scheduler run,
// or when it sleeps, the host has all that a wake needs, and a request would be held until they do.
// It is true on a Credential while its certificate has been delivered, and works. It is true on a
// Vault, with ReasonServing, while its URL serves. The other kinds list their reasons for it in their own files.
const ConditionReady = "Ready"

// Reasons of ConditionReady. A cluster that cannot be given a first version has a reason of
// ConditionUpToDate instead.
const (
	// ReasonServing is the reason for true while the cluster is awake.
	ReasonServing = "Serving"
	// ReasonAsleep is the reason for true while it sleeps.
	ReasonAsleep = "Asleep"
	// ReasonWaking is the reason for true in between.
	ReasonWaking = "Waking"
	// ReasonPoweredOff means that spec.power is Off.
	ReasonPoweredOff = "PoweredOff"
	// ReasonHostFull means that the host has all the clusters awake that it can, and none is idle.
	ReasonHostFull = "HostFull"
	// ReasonStarting means that the control plane is on its way up.
	ReasonStarting = "Starting"
	// ReasonControlPlaneFailed means that k3s could not start, or ended. It is tried again.
	ReasonControlPlaneFailed = "ControlPlaneFailed"
	// ReasonDataMissing means that the host has lost the cluster's datastore, keys or state files, or that they
	// are damaged.
	ReasonDataMissing = "DataMissing"
	// ReasonHostError means that the host failed at something that only its operator can mend.
	ReasonHostError = "HostError"
	// ReasonDeleting means that the object has been deleted.
	ReasonDeleting = "Deleting"
)

// ConditionKubeconfigReady is true on a Cluster when its kubeconfig Secret holds a credential that
// the cluster accepts.
const ConditionKubeconfigReady = "KubeconfigReady"

// Reasons of ConditionKubeconfigReady.
const (
	// ReasonIssued is the reason for true.
	ReasonIssued = "Issued"
	// ReasonDisabled means that the spec turns the feature off.
	ReasonDisabled = "Disabled"
	// ReasonWaitingForCluster means that there is no cluster yet to issue a credential for.
	ReasonWaitingForCluster = "WaitingForCluster"
	// ReasonClaimNotAccepted means that the workspace's APIBinding does not accept a needed claim.
	ReasonClaimNotAccepted = "ClaimNotAccepted"
	// ReasonSecretConflict means that the Secret exists and belongs to someone else.
	ReasonSecretConflict = "SecretConflict"
	// ReasonNamespaceMissing means that the Secret's namespace does not exist.
	ReasonNamespaceMissing = "NamespaceMissing"
	// ReasonWriteFailed means that kcp refused a write for another reason. It is tried again.
	ReasonWriteFailed = "WriteFailed"
)

// Reasons of a Credential's ConditionReady, besides those of ConditionKubeconfigReady.
const (
	// ReasonExpired means that the ttl has run out.
	ReasonExpired = "Expired"
	// ReasonClusterDeleted means that the Cluster that it was for has been deleted.
	ReasonClusterDeleted = "ClusterDeleted"
	// ReasonInvalidRequest means that spec.certificateRequest cannot be signed.
	ReasonInvalidRequest = "InvalidRequest"
)

// ConditionMounted is true on a Cluster when kcp leads its child workspace to status.URL.
const ConditionMounted = "Mounted"

// Reasons of ConditionMounted, besides ReasonDisabled, ReasonWaitingForCluster,
// ReasonClaimNotAccepted and ReasonWriteFailed.
const (
	// ReasonMounted is the reason for true.
	ReasonMounted = "Mounted"
	// ReasonMounting means that kcp has not finished making the workspace.
	ReasonMounting = "Mounting"
	// ReasonWorkspaceConflict means that the workspace exists and belongs to someone else.
	ReasonWorkspaceConflict = "WorkspaceConflict"
	// ReasonMountsOff means that kcp does not act on the mount: its feature gate is off.
	ReasonMountsOff = "MountsOff"
)

// ConditionUpToDate is true on a Cluster when it has served with the version, the apiServer settings
// and the names that its spec asks for.
const ConditionUpToDate = "UpToDate"

// Reasons of ConditionUpToDate.
const (
	// ReasonCurrent is the reason for true.
	ReasonCurrent = "Current"
	// ReasonUpdating means that the version or the settings asked for have not served yet.
	ReasonUpdating = "Updating"
	// ReasonRollFailed means that they did not come up, and that the earlier ones serve. It is tried again.
	ReasonRollFailed = "RollFailed"
	// ReasonAtNextWake means that the cluster does not run, and takes them when it next does.
	ReasonAtNextWake = "AtNextWake"
	// ReasonUnknownVersion means that the catalogue does not hold spec.version.
	ReasonUnknownVersion = "UnknownVersion"
	// ReasonUnknownChannel means that the catalogue does not hold spec.channel.
	ReasonUnknownChannel = "UnknownChannel"
	// ReasonVersionRefused means that the change is a downgrade, or skips a minor version.
	ReasonVersionRefused = "VersionRefused"
	// ReasonNameTaken means that a name in spec.tlsSANs is the operator's or another cluster's.
	ReasonNameTaken = "NameTaken"
)

// ConditionSecretsReady is true on a Cluster when an ExternalSecret that names the store "workspace"
// can become a Secret. It never holds up ConditionReady.
const ConditionSecretsReady = "SecretsReady"

// Reasons of ConditionSecretsReady, besides ReasonDisabled, ReasonWaitingForCluster, ReasonStarting
// and ReasonHostError. Those about the vault are a Vault's too.
const (
	// ReasonStoreValid is a reason for true: External Secrets runs, and has logged in to the vault.
	ReasonStoreValid = "StoreValid"
	// ReasonIdle is the other: the vault answers, and nothing needs External Secrets to run.
	ReasonIdle = "Idle"
	// ReasonStoreInvalid means that External Secrets cannot use the store.
	ReasonStoreInvalid = "StoreInvalid"
	// ReasonInstalling means that the host is building or installing a program that this needs.
	ReasonInstalling = "Installing"
	// ReasonNotInstalled means that the host lacks such a program. The message says what to install.
	ReasonNotInstalled = "NotInstalled"
	// ReasonVaultUnavailable means that the vault server does not answer, is sealed, or refuses Slipway.
	ReasonVaultUnavailable = "VaultUnavailable"
	// ReasonBridgeFailed means that External Secrets keeps ending, or that the cluster refuses one of
	// its objects. It is tried again.
	ReasonBridgeFailed = "BridgeFailed"
	// ReasonInstallConflict means that the cluster has External Secrets' kinds from someone else.
	ReasonInstallConflict = "InstallConflict"
	// ReasonRestartNeeded means that the cluster still runs under a release of Slipway with no bridge.
	ReasonRestartNeeded = "RestartNeeded"
)
