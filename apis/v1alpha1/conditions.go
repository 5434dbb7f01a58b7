package v1alpha1

// ConditionReady is true on a Cluster when its API answers and its controllers and scheduler run.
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

// ConditionUpToDate is true on a Cluster when it has served the version that its spec asks for.
const ConditionUpToDate = "UpToDate"

// Reasons of ConditionUpToDate.
const (
	// ReasonCurrent is the reason for true.
	ReasonCurrent = "Current"
	// ReasonUpdating means that the version asked for has not served yet.
	ReasonUpdating = "Updating"
	// ReasonUnknownVersion means that the catalogue does not hold spec.version.
	ReasonUnknownVersion = "UnknownVersion"
	// ReasonUnknownChannel means that the catalogue does not hold spec.channel.
	ReasonUnknownChannel = "UnknownChannel"
	// ReasonVersionRefused means that the change is a downgrade, or skips a minor version.
	ReasonVersionRefused = "VersionRefused"
)
