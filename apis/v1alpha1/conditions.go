package v1alpha1

// ConditionReady is true on a Cluster when its API answers and its controllers and scheduler run.
// It is true on a Credential while its certificate has been delivered, and works.
const ConditionReady = "Ready"

// Reasons of ConditionReady. A cluster that cannot be given a first version has a reason of
// ConditionUpToDate instead.
const (
	// ReasonServing is the reason for true.
	ReasonServing = "Serving"
	// ReasonStarting means that the control plane is on its way up.
	ReasonStarting = "Starting"
	// ReasonControlPlaneFailed means that k3s could not start, or ended. It is tried again.
	ReasonControlPlaneFailed = "ControlPlaneFailed"
	// ReasonDataMissing means that the host does not have the cluster's datastore or keys.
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
	// ReasonUnknownVersion means that the catalogue does not hold spec.version.
	ReasonUnknownVersion = "UnknownVersion"
	// ReasonUnknownChannel means that the catalogue does not hold spec.channel.
	ReasonUnknownChannel = "UnknownChannel"
	// ReasonVersionRefused means that the change is a downgrade, or skips a minor version.
	ReasonVersionRefused = "VersionRefused"
	// ReasonNameTaken means that a name in spec.tlsSANs is the operator's or another cluster's.
	ReasonNameTaken = "NameTaken"
)
