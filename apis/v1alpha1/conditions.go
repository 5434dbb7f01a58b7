package v1alpha1

// ConditionReady is True on a Cluster when its API answers and its controllers and scheduler run, or when it is asleep
// and the host has everything needed to wake it. It is True on a Credential or a JoinToken, with ReasonIssued, while
// the certificate or token works. It is True on a Vault, with ReasonServing, while the Vault's URL serves requests.
// The reasons of the other kinds are declared beside their types.
const ConditionReady = "Ready"

// These two summarize an object's other conditions for tools that follow kstatus. Each is present only while it is
// True, and repeats the reason and the message of its cause.
const (
	// ConditionStalled means that the object will not reach its spec until someone changes something.
	ConditionStalled = "Stalled"
	// ConditionReconciling means that Slipway is still working toward the spec, or is retrying.
	ConditionReconciling = "Reconciling"
)

// Reasons of a Cluster's ConditionReady. It also uses ReasonDatastoreUnavailable. If ConditionUpToDate,
// ConditionPlaced, ConditionRestored or ConditionWithinPolicy keeps the cluster from serving, ConditionReady repeats
// that condition's reason.
const (
	// ReasonServing (True) means that the cluster is awake and serves requests.
	ReasonServing = "Serving"
	// ReasonAsleep (True) means that the cluster is asleep, and that a request would wake it.
	ReasonAsleep = "Asleep"
	// ReasonWaking (True) means that the cluster is waking. Requests wait until it serves.
	ReasonWaking = "Waking"
	// ReasonPoweredOff means that spec.power is Off.
	ReasonPoweredOff = "PoweredOff"
	// ReasonHostFull means that the host is at its limit of awake clusters, and none of them is idle.
	ReasonHostFull = "HostFull"
	// ReasonStarting means that the control plane is starting.
	ReasonStarting = "Starting"
	// ReasonControlPlaneFailed means that k3s exited or failed to start. The keeper restarts it.
	ReasonControlPlaneFailed = "ControlPlaneFailed"
	// ReasonDataMissing means that the cluster's datastore, keys or state files are missing or damaged.
	ReasonDataMissing = "DataMissing"
	// ReasonHostError means that the host has a problem that only the operator can fix.
	ReasonHostError = "HostError"
	// ReasonDeleting means that the object is being deleted.
	ReasonDeleting = "Deleting"
)

// ConditionKubeconfigReady is True on a Cluster, with ReasonIssued, when the kubeconfig Secret holds a credential that
// the cluster accepts.
const ConditionKubeconfigReady = "KubeconfigReady"

// Reasons of ConditionKubeconfigReady.
const (
	// ReasonIssued (True) means that the credential has been delivered and works.
	ReasonIssued = "Issued"
	// ReasonDisabled means that the spec turns the feature off.
	ReasonDisabled = "Disabled"
	// ReasonWaitingForCluster means that the cluster does not exist, or is not ready for this step yet.
	ReasonWaitingForCluster = "WaitingForCluster"
	// ReasonClaimNotAccepted means that the workspace's APIBinding does not accept a required permission claim.
	ReasonClaimNotAccepted = "ClaimNotAccepted"
	// ReasonSecretConflict means that the Secret exists and has a different owner.
	ReasonSecretConflict = "SecretConflict"
	// ReasonNamespaceMissing means that the Secret's namespace does not exist.
	ReasonNamespaceMissing = "NamespaceMissing"
	// ReasonWriteFailed means that kcp rejected a write for any other reason. The provider retries.
	ReasonWriteFailed = "WriteFailed"
)

// Reasons of a Credential's ConditionReady. It also uses the reasons of ConditionKubeconfigReady.
const (
	// ReasonExpired means that spec.ttl has expired.
	ReasonExpired = "Expired"
	// ReasonClusterDeleted means that the object's Cluster has been deleted.
	ReasonClusterDeleted = "ClusterDeleted"
	// ReasonInvalidRequest means that spec.certificateRequest cannot be signed.
	ReasonInvalidRequest = "InvalidRequest"
)

// ConditionMounted is True on a Cluster, with ReasonMounted, when kcp forwards requests for the child workspace to
// status.URL.
const ConditionMounted = "Mounted"

// Reasons of ConditionMounted. It also uses ReasonDisabled, ReasonWaitingForCluster, ReasonClaimNotAccepted and
// ReasonWriteFailed.
const (
	// ReasonMounted (True) means that the child workspace serves the cluster's API.
	ReasonMounted = "Mounted"
	// ReasonMounting means that kcp is still creating the workspace.
	ReasonMounting = "Mounting"
	// ReasonWorkspaceConflict means that the workspace exists and has a different owner.
	ReasonWorkspaceConflict = "WorkspaceConflict"
	// ReasonMountsOff means that kcp runs without the WorkspaceMounts feature gate.
	ReasonMountsOff = "MountsOff"
)

// ConditionUpToDate is True on a Cluster, with ReasonCurrent, when the cluster has served with the version, settings
// and TLS names in its spec, and no roll is in progress.
const ConditionUpToDate = "UpToDate"

// Reasons of ConditionUpToDate. It also uses ReasonSnapshotFailed.
const (
	// ReasonCurrent (True) means that the spec is in effect.
	ReasonCurrent = "Current"
	// ReasonUpdating means that the requested version or settings have not served yet.
	ReasonUpdating = "Updating"
	// ReasonRollFailed means that the new control plane failed to start, and the old one still serves. The keeper
	// retries.
	ReasonRollFailed = "RollFailed"
	// ReasonAtNextWake means that the cluster is not running, and applies the change when it next starts.
	ReasonAtNextWake = "AtNextWake"
	// ReasonUnknownVersion means that spec.version is not in the catalog.
	ReasonUnknownVersion = "UnknownVersion"
	// ReasonUnknownChannel means that spec.channel is not in the catalog.
	ReasonUnknownChannel = "UnknownChannel"
	// ReasonVersionRefused means that the change is a downgrade, or skips a minor version.
	ReasonVersionRefused = "VersionRefused"
	// ReasonNameTaken means that a name in spec.tlsSANs belongs to the operator or to another cluster.
	ReasonNameTaken = "NameTaken"
)

// ConditionSecretsReady is True on a Cluster, with ReasonStoreValid or ReasonIdle, when an ExternalSecret that uses
// the store "workspace" can be synced. It never affects ConditionReady.
const ConditionSecretsReady = "SecretsReady"

// Reasons of ConditionSecretsReady. It also uses ReasonDisabled, ReasonWaitingForCluster, ReasonStarting and
// ReasonHostError. A Vault's ConditionReady shares the reasons that concern the vault server.
const (
	// ReasonStoreValid (True) means that External Secrets is running and has logged in to the vault server.
	ReasonStoreValid = "StoreValid"
	// ReasonIdle (True) means that the vault server answers, and nothing needs External Secrets to run.
	ReasonIdle = "Idle"
	// ReasonStoreInvalid means that External Secrets cannot use the store.
	ReasonStoreInvalid = "StoreInvalid"
	// ReasonInstalling means that the host is building or installing External Secrets or the vault server.
	ReasonInstalling = "Installing"
	// ReasonNotInstalled means that the host lacks one of those programs. The message says what to install.
	ReasonNotInstalled = "NotInstalled"
	// ReasonVaultUnavailable means that the vault server is unreachable or sealed, or rejects Slipway's login.
	ReasonVaultUnavailable = "VaultUnavailable"
	// ReasonBridgeFailed means that External Secrets keeps exiting, or that the cluster rejects one of its objects.
	// The keeper retries.
	ReasonBridgeFailed = "BridgeFailed"
	// ReasonInstallConflict means that the cluster has the CRDs of another External Secrets installation.
	ReasonInstallConflict = "InstallConflict"
	// ReasonRestartNeeded means that the cluster's keeper does not support secrets.
	//
	// Deprecated: Every keeper supports secrets, so this reason is never set.
	ReasonRestartNeeded = "RestartNeeded"
)
