package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// ClusterFinalizer holds a Cluster until its processes are stopped and its data is removed.
	ClusterFinalizer = "slipway.dev/cluster"
	// ProvisionedAnnotation holds the Cluster's own UID once a host has made its data. A provider
	// that finds it, and no data, reports DataMissing instead of starting an empty cluster. A copy
	// of the object has another UID, so it is a new cluster.
	ProvisionedAnnotation = "slipway.dev/provisioned"

	// ClusterUIDAnnotation binds an object that names a Cluster, such as a Snapshot or a Credential, to that
	// Cluster's UID. The object never serves a later Cluster of the same name.
	ClusterUIDAnnotation = "slipway.dev/cluster-uid"

	// TTLStartAnnotation is where the provider notes a spec.ttl that has been changed, and the time from which
	// it counts.
	TTLStartAnnotation = "slipway.dev/ttl-start"

	// DefaultChannel picks the version of a Cluster that names neither a version nor a channel.
	DefaultChannel = "stable"

	// URLServerName is the TLS server name that status.urlCertificateAuthority always verifies.
	URLServerName = "slipway.internal"
	// AuditLogPath serves the audit log to admins, under a cluster's URL or endpoint. It takes
	// the parameters tail (a number of lines) and follow (true).
	AuditLogPath = "/slipway/logs/audit"
	// ControlPlaneLogPath serves k3s's log in the same way.
	ControlPlaneLogPath = "/slipway/logs/control-plane"
	// ExternalSecretsLogPath serves the log of External Secrets in the same way.
	ExternalSecretsLogPath = "/slipway/logs/external-secrets" //nolint:gosec // a path

	// SleepPath puts an Auto cluster to sleep, at an admin's POST.
	SleepPath = "/slipway/sleep"
	// ImagesPath takes an archive of images for the cluster's nodes at an admin's POST, and forgets them
	// all at a DELETE.
	ImagesPath = "/slipway/images"

	// KubeconfigKey is the key of the kubeconfig in a Secret that Slipway writes.
	KubeconfigKey = "kubeconfig"
	// KubeconfigValueKey holds the same bytes, where Cluster API and Flux look for them.
	KubeconfigValueKey = "value"
)

// Cluster is a k3s control plane with its own certificate authorities and datastore.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=slipway
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name="Power",type=string,JSONPath=`.status.power`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="ID",type=string,JSONPath=`.status.id`,priority=1
// +kubebuilder:printcolumn:name="Host",type=string,JSONPath=`.status.host`,priority=1
// +kubebuilder:printcolumn:name="Endpoint",type=string,JSONPath=`.status.endpoint`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')",message="metadata.name must be a DNS label: at most 63 lower-case letters, digits and hyphens, with no dots"
type Cluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// spec is what the cluster should be. An empty spec is valid.
	// +optional
	// +kubebuilder:default={}
	Spec ClusterSpec `json:"spec,omitzero"`

	// status is what the provider last saw. It is output only.
	// +optional
	Status ClusterStatus `json:"status,omitzero"`
}

// ClusterSpec is what a Cluster should be.
//
// +kubebuilder:validation:XValidation:rule="!has(self.from) || (has(oldSelf.from) && self.from == oldSelf.from)",message="can be set only at creation: use spec.restore",fieldPath=".from"
// +kubebuilder:validation:XValidation:rule="has(self.datastore) == has(oldSelf.datastore) && (!has(self.datastore) || self.datastore == oldSelf.datastore)",message="is immutable: clone the cluster instead",fieldPath=".datastore"
type ClusterSpec struct {
	// version pins the cluster to a k3s version from the operator's catalogue, such as
	// v1.35.1+k3s1. Without it, the channel picks. A change rolls the control plane.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	Version string `json:"version,omitempty"`

	// channel names the channel of the operator's catalogue that picks the version of a cluster
	// that is not pinned.
	// +optional
	// +kubebuilder:default=stable
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Channel string `json:"channel,omitempty"`

	// updatePolicy is for a cluster that is not pinned. Automatic follows its channel's patch releases,
	// and External stays on the version that the channel first picked.
	// +optional
	// +kubebuilder:default=Automatic
	UpdatePolicy UpdatePolicy `json:"updatePolicy,omitempty"`

	// power is Auto, to sleep when idle and wake on a request, or On, or Off.
	// +optional
	// +kubebuilder:default=Auto
	Power Power `json:"power,omitempty"`

	// idleTimeout is how long an Auto cluster stays awake with no request and no open watch.
	// +optional
	// +kubebuilder:default="15m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('1s') && duration(self) <= duration('87600h')",message="must be a duration from 1s to 87600h, such as 15m or 2h"
	IdleTimeout *metav1.Duration `json:"idleTimeout,omitempty"`

	// restartedAt rolls the control plane to its other slot whenever it changes. It is meant for a time.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	RestartedAt string `json:"restartedAt,omitempty"`

	// networking holds the cluster's address ranges and DNS domain. It is immutable.
	// +optional
	// +kubebuilder:default={}
	Networking Networking `json:"networking,omitzero"`

	// kubeconfigSecretRef names the Secret, in this workspace, that gets the admin kubeconfig.
	// It defaults to <cluster name>-kubeconfig in the namespace "default".
	// +optional
	KubeconfigSecretRef SecretReference `json:"kubeconfigSecretRef,omitzero"`

	// issueKubeconfig makes Slipway keep a self-renewing admin kubeconfig in that Secret.
	// Turning it off deletes the Secret and revokes the kubeconfig.
	// +optional
	// +kubebuilder:default=true
	IssueKubeconfig *bool `json:"issueKubeconfig,omitempty"`

	// mount makes a child workspace of the same name that leads into the cluster.
	// +optional
	// +kubebuilder:default=true
	Mount *bool `json:"mount,omitempty"`

	// adminAccess lists the address ranges from which clients may use the cluster, on every route but the nodes'.
	// Without it, they may from everywhere.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=49
	// +kubebuilder:validation:items:XValidation:rule="isCIDR(self)",message="must be an address range, such as 203.0.113.0/24 or 203.0.113.7/32"
	AdminAccess []string `json:"adminAccess,omitempty"`

	// nodeAccess lists the address ranges from which nodes and pods may use the cluster's node port.
	// Without it, they may from everywhere.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=49
	// +kubebuilder:validation:items:XValidation:rule="isCIDR(self)",message="must be an address range, such as 203.0.113.0/24 or 203.0.113.7/32"
	NodeAccess []string `json:"nodeAccess,omitempty"`

	// tlsSANs are more DNS names and IP addresses for the serving certificate. A client that asks the
	// endpoint for one of these names reaches this cluster, so a name can be only one cluster's.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:XValidation:rule="isIP(self) || self.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?([.][a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$')",message="must be an IP address, or a lower-case DNS name with no wildcard"
	TLSSANs []string `json:"tlsSANs,omitempty"`

	// apiServer configures the cluster's kube-apiserver.
	// +optional
	APIServer APIServer `json:"apiServer,omitzero"`

	// controllerManager configures its kube-controller-manager.
	// +optional
	ControllerManager ControllerManager `json:"controllerManager,omitzero"`

	// scheduler configures its kube-scheduler.
	// +optional
	Scheduler Scheduler `json:"scheduler,omitzero"`

	// kubeProxy configures kube-proxy on its nodes.
	// +optional
	KubeProxy KubeProxy `json:"kubeProxy,omitzero"`

	// addons are what it gets with its first NodePool or JoinToken.
	// +optional
	Addons Addons `json:"addons,omitzero"`

	// secrets bridges the cluster to this workspace's Vault.
	// +optional
	// +kubebuilder:default={}
	Secrets Secrets `json:"secrets,omitzero"`

	// ttl has the Cluster deleted this long after its creation. It can be changed: a value that has already
	// run out counts from the change.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('10s') && duration(self) <= duration('87600h')",message="must be a duration from 10s to 87600h, such as 30m or 24h"
	TTL *metav1.Duration `json:"ttl,omitempty"`

	// datastore is SQLite or Postgres. Without it, the operator's default applies. It is immutable.
	// +optional
	Datastore Datastore `json:"datastore,omitempty"`

	// hostSelector holds labels, such as a zone, that the cluster's host must carry. A change can move the cluster.
	// +optional
	// +kubebuilder:validation:MaxProperties=16
	// +kubebuilder:validation:XValidation:rule="self.all(key, key.size() <= 317)",message="must hold only label keys, of at most 317 characters"
	HostSelector map[string]LabelValue `json:"hostSelector,omitempty"`

	// from starts the cluster as a clone: with a snapshot's objects, and its own identity.
	// +optional
	From Source `json:"from,omitzero"`

	// inheritAccess has a clone take what its spec leaves out of secrets, adminAccess, nodeAccess and apiServer
	// from its source. With false, what is left out has its usual default. It defaults to true.
	// +optional
	InheritAccess *bool `json:"inheritAccess,omitempty"`

	// restore replaces the cluster's objects with a snapshot's, at most once for each value that it is given.
	// +optional
	Restore Restore `json:"restore,omitzero"`

	// snapshots takes Snapshots on a schedule.
	// +optional
	Snapshots SnapshotSchedule `json:"snapshots,omitzero"`
}

// Networking holds a cluster's address ranges and DNS domain.
//
// +kubebuilder:validation:XValidation:rule="!has(self.podCIDR) || !has(self.serviceCIDR) || !isCIDR(self.podCIDR) || !isCIDR(self.serviceCIDR) || !(cidr(self.podCIDR).containsIP(cidr(self.serviceCIDR).ip()) || cidr(self.serviceCIDR).containsIP(cidr(self.podCIDR).ip()))",message="podCIDR and serviceCIDR must not overlap",fieldPath=".serviceCIDR"
type Networking struct {
	// podCIDR is the IPv4 range of the pods, from /8 to /24. Each node takes a /24 of it.
	// +optional
	// +kubebuilder:default="10.42.0.0/16"
	// +kubebuilder:validation:MaxLength=43
	// +kubebuilder:validation:XValidation:rule="isCIDR(self) && cidr(self).ip().family() == 4 && self == string(cidr(self).masked())",message="must be an IPv4 range with no host bits set, such as 10.42.0.0/16"
	// +kubebuilder:validation:XValidation:rule="!isCIDR(self) || (cidr(self).prefixLength() >= 8 && cidr(self).prefixLength() <= 24 && cidr(self).ip().isGlobalUnicast())",message="must be a unicast range from /8 to /24"
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable"
	PodCIDR string `json:"podCIDR,omitempty"`

	// serviceCIDR is the IPv4 range of the Services, from /12 to /28.
	// +optional
	// +kubebuilder:default="10.43.0.0/16"
	// +kubebuilder:validation:MaxLength=43
	// +kubebuilder:validation:XValidation:rule="isCIDR(self) && cidr(self).ip().family() == 4 && self == string(cidr(self).masked())",message="must be an IPv4 range with no host bits set, such as 10.43.0.0/16"
	// +kubebuilder:validation:XValidation:rule="!isCIDR(self) || (cidr(self).prefixLength() >= 12 && cidr(self).prefixLength() <= 28 && cidr(self).ip().isGlobalUnicast())",message="must be a unicast range from /12 to /28"
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable"
	ServiceCIDR string `json:"serviceCIDR,omitempty"`

	// dnsDomain is the DNS suffix of the cluster's Services.
	// +optional
	// +kubebuilder:default="cluster.local"
	// +kubebuilder:validation:MaxLength=120
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?([.][a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$')",message="must be a lower-case DNS name, such as cluster.local"
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable"
	DNSDomain string `json:"dnsDomain,omitempty"`

	// cni is Flannel, or None to install your own.
	// +optional
	// +kubebuilder:default=Flannel
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable"
	CNI CNI `json:"cni,omitempty"`
}

// SecretReference names a Secret in the same workspace.
type SecretReference struct {
	// namespace must exist. It defaults to "default".
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`

	// name has a default that is made from the name of the Secret's owner.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name,omitempty"`
}

// String returns "namespace/name".
func (r SecretReference) String() string { return r.Namespace + "/" + r.Name }

// ClusterPhase sums up a Cluster's conditions in one word.
type ClusterPhase string

const (
	// ClusterPending means that nothing has been made yet, and the Ready condition says why.
	ClusterPending ClusterPhase = "Pending"
	// ClusterProvisioning means that the control plane is starting for the first time.
	ClusterProvisioning ClusterPhase = "Provisioning"
	// ClusterReady means that the Ready condition is true.
	ClusterReady ClusterPhase = "Ready"
	// ClusterUnavailable means that a cluster that has been Ready is not Ready now.
	ClusterUnavailable ClusterPhase = "Unavailable"
	// ClusterOff means that spec.power is Off, and nothing runs.
	ClusterOff ClusterPhase = "Off"
	// ClusterDeleting means that the control plane is being stopped and its data removed.
	ClusterDeleting ClusterPhase = "Deleting"
)

// ClusterStatus is what the provider last saw of a Cluster.
type ClusterStatus struct {
	// phase is Pending, Provisioning, Ready, Unavailable, Off or Deleting. A sleeping cluster is Ready.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	Phase ClusterPhase `json:"phase,omitempty"`

	// id is the cluster's random identifier. A cluster that is deleted and created again has a new one.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	ID string `json:"id,omitempty"`

	// URL is where the cluster's API takes a kcp bearer token. It is what kcp mounts.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"URL,omitempty"`

	// urlCertificateAuthority, in PEM, verifies URL, unless the operator serves a certificate of
	// their own there. It always verifies the TLS server name slipway.internal.
	// +optional
	// +kubebuilder:validation:MaxLength=1048576
	URLCertificateAuthority string `json:"urlCertificateAuthority,omitempty"`

	// endpoint is where the cluster's API takes the cluster's own credentials.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	Endpoint string `json:"endpoint,omitempty"`

	// tlsServerName is the name that a client must ask for in its TLS handshake with the endpoint.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	TLSServerName string `json:"tlsServerName,omitempty"`

	// nodeEndpoint is where nodes and pods reach the cluster, once it has had a NodePool or a JoinToken.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	NodeEndpoint string `json:"nodeEndpoint,omitempty"`

	// version is the k3s version that last served.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Version string `json:"version,omitempty"`

	// host is the name of the host that has the cluster.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Host string `json:"host,omitempty"`

	// datastore is the one that the cluster has been given.
	// +optional
	Datastore Datastore `json:"datastore,omitempty"`

	// power is Awake, or Asleep while the cluster runs no control plane.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	Power PowerState `json:"power,omitempty"`

	// activeSlot is the slot that serves: a or b.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	ActiveSlot string `json:"activeSlot,omitempty"`

	// lastUsed is the last request or open watch that counted as use. It lags by up to a minute.
	// +optional
	LastUsed *Use `json:"lastUsed,omitempty"`

	// expiresAt is when spec.ttl runs out.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// audit is how much of the audit log is kept, within the operator's caps.
	// +optional
	Audit AuditRetention `json:"audit,omitzero"`

	// inherited is what a clone has from its source. It applies wherever the spec leaves a field out.
	// +optional
	Inherited *Access `json:"inherited,omitempty"`

	// observedGeneration is the generation of the spec that this status describes.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// conditions are Ready, KubeconfigReady, Mounted, SecretsReady, UpToDate, Placed, WithinPolicy, AddonsReady, Restored and SnapshotsScheduled.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ClusterList is a list of Clusters.
//
// +kubebuilder:object:root=true
type ClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Cluster `json:"items"`
}

// KubeconfigSecret returns spec.kubeconfigSecretRef with its defaults filled in.
func (c *Cluster) KubeconfigSecret() SecretReference {
	return c.Spec.KubeconfigSecretRef.withDefaults(c.Name + "-kubeconfig")
}

// IssuesKubeconfig returns spec.issueKubeconfig with its default filled in.
func (c *Cluster) IssuesKubeconfig() bool {
	return c.Spec.IssueKubeconfig == nil || *c.Spec.IssueKubeconfig
}

// Mounts returns spec.mount with its default filled in.
func (c *Cluster) Mounts() bool { return c.Spec.Mount == nil || *c.Spec.Mount }

func (r SecretReference) withDefaults(name string) SecretReference {
	if r.Namespace == "" {
		r.Namespace = metav1.NamespaceDefault
	}
	if r.Name == "" {
		r.Name = name
	}
	return r
}
