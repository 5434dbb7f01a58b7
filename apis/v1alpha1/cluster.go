package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// ClusterFinalizer blocks a Cluster's deletion until its processes have stopped, its data is removed and its
	// machines are destroyed.
	ClusterFinalizer = "slipway.dev/cluster"
	// ProvisionedAnnotation is set to the Cluster's UID once a host has created its data. A provider that finds the
	// annotation but no data reports DataMissing instead of starting an empty cluster. A copy of the object has a
	// different UID, so it counts as a new cluster.
	ProvisionedAnnotation = "slipway.dev/provisioned"

	// ClusterUIDAnnotation ties an object that refers to a Cluster, such as a Snapshot or a Credential, to that
	// Cluster's UID. The object never applies to a later Cluster with the same name.
	ClusterUIDAnnotation = "slipway.dev/cluster-uid"

	// TTLStartAnnotation records a changed spec.ttl, and the time from which it counts. The provider sets it.
	TTLStartAnnotation = "slipway.dev/ttl-start"

	// DefaultChannel is the channel of a Cluster that sets neither a version nor a channel.
	DefaultChannel = "stable"

	// URLServerName is a TLS server name that status.urlCertificateAuthority always verifies.
	URLServerName = "slipway.internal"
	// AuditLogPath serves the audit log to admins, under a cluster's URL or endpoint. Its query parameters are tail (a
	// number of lines) and follow (true).
	AuditLogPath = "/slipway/logs/audit"
	// ControlPlaneLogPath serves the k3s log, with the same parameters as AuditLogPath.
	ControlPlaneLogPath = "/slipway/logs/control-plane"
	// ExternalSecretsLogPath serves the External Secrets log, with the same parameters as AuditLogPath.
	ExternalSecretsLogPath = "/slipway/logs/external-secrets" //nolint:gosec // a path

	// SleepPath puts an Auto cluster to sleep when an admin sends a POST. With the query deep=true, its processes end.
	SleepPath = "/slipway/sleep"
	// ImagesPath lets an admin upload an image archive for the cluster's nodes with a POST, and remove all uploaded
	// images with a DELETE.
	ImagesPath = "/slipway/images"

	// KubeconfigKey is the key of the kubeconfig in a Secret that Slipway writes.
	KubeconfigKey = "kubeconfig"
	// KubeconfigValueKey holds a copy of the kubeconfig, under the key that Cluster API and Flux read.
	KubeconfigValueKey = "value"
)

// The rules that make spec.networking and spec.datastore immutable are on the Cluster, where they can see the status.
// They let the provider write a template's values there before the cluster has an id.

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
// +kubebuilder:printcolumn:name="Stalled",type=string,JSONPath=`.status.conditions[?(@.type=="Stalled")].reason`,priority=1
// +kubebuilder:printcolumn:name="ID",type=string,JSONPath=`.status.id`,priority=1
// +kubebuilder:printcolumn:name="Template",type=string,JSONPath=`.spec.template.name`,priority=1
// +kubebuilder:printcolumn:name="Host",type=string,JSONPath=`.status.host`,priority=1
// +kubebuilder:printcolumn:name="Endpoint",type=string,JSONPath=`.status.endpoint`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')",message="metadata.name must be a DNS label: at most 63 lower-case letters, digits and hyphens, with no dots"
// +kubebuilder:validation:XValidation:rule="self.spec.networking.podCIDR == oldSelf.spec.networking.podCIDR || (has(self.spec.template) && !(has(oldSelf.status) && has(oldSelf.status.id)))",message="is immutable",fieldPath=".spec.networking.podCIDR"
// +kubebuilder:validation:XValidation:rule="self.spec.networking.serviceCIDR == oldSelf.spec.networking.serviceCIDR || (has(self.spec.template) && !(has(oldSelf.status) && has(oldSelf.status.id)))",message="is immutable",fieldPath=".spec.networking.serviceCIDR"
// +kubebuilder:validation:XValidation:rule="self.spec.networking.dnsDomain == oldSelf.spec.networking.dnsDomain || (has(self.spec.template) && !(has(oldSelf.status) && has(oldSelf.status.id)))",message="is immutable",fieldPath=".spec.networking.dnsDomain"
// +kubebuilder:validation:XValidation:rule="self.spec.networking.cni == oldSelf.spec.networking.cni || (has(self.spec.template) && !(has(oldSelf.status) && has(oldSelf.status.id)))",message="is immutable",fieldPath=".spec.networking.cni"
// +kubebuilder:validation:XValidation:rule="(has(self.spec.datastore) ? has(oldSelf.spec.datastore) && self.spec.datastore == oldSelf.spec.datastore : !has(oldSelf.spec.datastore)) || (has(self.spec.template) && !(has(oldSelf.status) && has(oldSelf.status.id)))",message="is immutable: clone the cluster instead",fieldPath=".spec.datastore"
type Cluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// spec is the desired state. An empty spec is valid.
	// +optional
	// +kubebuilder:default={}
	Spec ClusterSpec `json:"spec,omitzero"`

	// status is the observed state. Read-only.
	// +optional
	// +kubebuilder:default={}
	Status ClusterStatus `json:"status,omitzero"`
}

// ClusterSpec is the desired state of a Cluster.
//
// +kubebuilder:validation:XValidation:rule="!has(self.from) || (has(oldSelf.from) && self.from == oldSelf.from)",message="can be set only at creation: use spec.restore",fieldPath=".from"
type ClusterSpec struct {
	// template gives the cluster the settings and the content of a ClusterTemplate. Slipway writes those settings into
	// this spec. Any change here updates the cluster to the template as it is then.
	// +optional
	Template *TemplateReference `json:"template,omitempty"`

	// version pins the cluster to a k3s version from the Catalog, such as v1.35.1+k3s1. If unset, the channel selects
	// the version. Changing it rolls the control plane.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	Version string `json:"version,omitempty"`

	// channel is the Catalog channel that selects the version if spec.version is unset.
	// +optional
	// +kubebuilder:default=stable
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Channel string `json:"channel,omitempty"`

	// updatePolicy applies if spec.version is unset. Automatic follows the channel's patch releases. External stays on
	// the first version selected.
	// +optional
	// +kubebuilder:default=Automatic
	UpdatePolicy UpdatePolicy `json:"updatePolicy,omitempty"`

	// power controls when the cluster runs. Auto sleeps when idle and wakes on a request. "On" never sleeps, and "Off"
	// runs nothing. Quote both in YAML.
	// +optional
	// +kubebuilder:default=Auto
	Power Power `json:"power,omitempty"`

	// idleTimeout is how long an Auto cluster stays awake with no request and no open watch, from 1s to 87600h.
	// +optional
	// +kubebuilder:default="5m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('1s') && duration(self) <= duration('87600h')",message="must be a duration from 1s to 87600h, such as 15m or 2h"
	IdleTimeout *metav1.Duration `json:"idleTimeout,omitempty"`

	// restartedAt rolls the control plane whenever its value changes. Typically a timestamp.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	RestartedAt string `json:"restartedAt,omitempty"`

	// certificatesRevokedAt revokes the client certificates that the cluster's own CertificateSigningRequests have
	// issued so far, whenever it gets a new value. Typically a timestamp. Nodes keep theirs.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	CertificatesRevokedAt string `json:"certificatesRevokedAt,omitempty"`

	// networking configures the cluster network. Immutable.
	// +optional
	// +kubebuilder:default={}
	Networking Networking `json:"networking,omitzero"`

	// kubeconfigSecretRef is the Secret in this workspace that receives the admin kubeconfig. Defaults to
	// default/<name>-kubeconfig.
	// +optional
	KubeconfigSecretRef SecretReference `json:"kubeconfigSecretRef,omitzero"`

	// issueKubeconfig makes Slipway write and renew the admin kubeconfig. Setting it to false deletes the Secret and
	// revokes the kubeconfig.
	// +optional
	// +kubebuilder:default=true
	IssueKubeconfig *bool `json:"issueKubeconfig,omitempty"`

	// mount creates a child workspace with the same name that serves the cluster's API.
	// +optional
	// +kubebuilder:default=true
	Mount *bool `json:"mount,omitempty"`

	// adminAccess lists the CIDR ranges that clients may connect from. It does not cover the node port. If unset, all
	// addresses are allowed.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=49
	// +kubebuilder:validation:items:XValidation:rule="isCIDR(self)",message="must be an address range, such as 203.0.113.0/24 or 203.0.113.7/32"
	AdminAccess []string `json:"adminAccess,omitempty"`

	// nodeAccess lists the CIDR ranges that may connect to the node port. If unset, all addresses are allowed.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=49
	// +kubebuilder:validation:items:XValidation:rule="isCIDR(self)",message="must be an address range, such as 203.0.113.0/24 or 203.0.113.7/32"
	NodeAccess []string `json:"nodeAccess,omitempty"`

	// tlsSANs lists extra DNS names and IP addresses for the serving certificate. The endpoint routes these names to
	// this cluster, so a name belongs to the first cluster that lists it.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:XValidation:rule="isIP(self) || self.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?([.][a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$')",message="must be an IP address, or a lower-case DNS name with no wildcard"
	TLSSANs []string `json:"tlsSANs,omitempty"`

	// apiServer configures kube-apiserver. Any change except to audit retention rolls the control plane.
	// +optional
	APIServer APIServer `json:"apiServer,omitzero"`

	// controllerManager configures kube-controller-manager. A change rolls the control plane.
	// +optional
	ControllerManager ControllerManager `json:"controllerManager,omitzero"`

	// scheduler configures kube-scheduler. A change rolls the control plane.
	// +optional
	Scheduler Scheduler `json:"scheduler,omitzero"`

	// kubeProxy configures kube-proxy. A change replaces the nodes.
	// +optional
	KubeProxy KubeProxy `json:"kubeProxy,omitzero"`

	// addons configures the add-ons installed with the first NodePool or JoinToken.
	// +optional
	Addons Addons `json:"addons,omitzero"`

	// secrets configures access to this workspace's Vault. A change needs no roll.
	// +optional
	// +kubebuilder:default={}
	Secrets Secrets `json:"secrets,omitzero"`

	// ttl deletes the Cluster this long after its creation, from 10s to 87600h. If you change it to a value that has
	// already passed, it counts from the change.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('10s') && duration(self) <= duration('87600h')",message="must be a duration from 10s to 87600h, such as 30m or 24h"
	TTL *metav1.Duration `json:"ttl,omitempty"`

	// datastore selects where objects are stored. Defaults to the operator's choice. Immutable.
	// +optional
	Datastore Datastore `json:"datastore,omitempty"`

	// hostSelector lists labels, such as a zone, that the cluster's host must have. Changing it can move the cluster.
	// +optional
	// +kubebuilder:validation:MaxProperties=16
	// +kubebuilder:validation:XValidation:rule="self.all(key, key.size() <= 317)",message="must hold only label keys, of at most 317 characters"
	HostSelector map[string]LabelValue `json:"hostSelector,omitempty"`

	// from creates the cluster as a clone of a Snapshot. It can be set only at creation.
	// +optional
	From Source `json:"from,omitzero"`

	// inheritAccess makes a clone copy the unset fields of secrets, adminAccess, nodeAccess and apiServer from its
	// source. If false, the usual defaults apply. Defaults to true.
	// +optional
	InheritAccess *bool `json:"inheritAccess,omitempty"`

	// restore replaces the cluster's objects with those of a Snapshot, at most once per distinct value.
	// +optional
	Restore Restore `json:"restore,omitzero"`

	// snapshots takes Snapshots on a schedule.
	// +optional
	Snapshots SnapshotSchedule `json:"snapshots,omitzero"`
}

// Networking configures a cluster's address ranges, DNS domain and pod network.
//
// +kubebuilder:validation:XValidation:rule="!has(self.podCIDR) || !has(self.serviceCIDR) || !isCIDR(self.podCIDR) || !isCIDR(self.serviceCIDR) || !(cidr(self.podCIDR).containsIP(cidr(self.serviceCIDR).ip()) || cidr(self.serviceCIDR).containsIP(cidr(self.podCIDR).ip()))",message="podCIDR and serviceCIDR must not overlap",fieldPath=".serviceCIDR"
type Networking struct {
	// podCIDR is the IPv4 range for pods, from /8 to /24. Each node gets a /24.
	// +optional
	// +kubebuilder:default="10.42.0.0/16"
	// +kubebuilder:validation:MaxLength=43
	// +kubebuilder:validation:XValidation:rule="isCIDR(self) && cidr(self).ip().family() == 4 && self == string(cidr(self).masked())",message="must be an IPv4 range with no host bits set, such as 10.42.0.0/16"
	// +kubebuilder:validation:XValidation:rule="!isCIDR(self) || (cidr(self).prefixLength() >= 8 && cidr(self).prefixLength() <= 24 && cidr(self).ip().isGlobalUnicast())",message="must be a unicast range from /8 to /24"
	PodCIDR string `json:"podCIDR,omitempty"`

	// serviceCIDR is the IPv4 range for Services, from /12 to /28. It must not overlap podCIDR.
	// +optional
	// +kubebuilder:default="10.43.0.0/16"
	// +kubebuilder:validation:MaxLength=43
	// +kubebuilder:validation:XValidation:rule="isCIDR(self) && cidr(self).ip().family() == 4 && self == string(cidr(self).masked())",message="must be an IPv4 range with no host bits set, such as 10.43.0.0/16"
	// +kubebuilder:validation:XValidation:rule="!isCIDR(self) || (cidr(self).prefixLength() >= 12 && cidr(self).prefixLength() <= 28 && cidr(self).ip().isGlobalUnicast())",message="must be a unicast range from /12 to /28"
	ServiceCIDR string `json:"serviceCIDR,omitempty"`

	// dnsDomain is the DNS suffix of Services.
	// +optional
	// +kubebuilder:default="cluster.local"
	// +kubebuilder:validation:MaxLength=120
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?([.][a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$')",message="must be a lower-case DNS name, such as cluster.local"
	DNSDomain string `json:"dnsDomain,omitempty"`

	// cni selects the pod network. Use None to install your own.
	// +optional
	// +kubebuilder:default=Flannel
	CNI CNI `json:"cni,omitempty"`
}

// SecretReference refers to a Secret in the same workspace.
type SecretReference struct {
	// namespace is an existing namespace. Defaults to "default".
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`

	// name is the name of the Secret. The default is derived from the owner's name.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name,omitempty"`
}

// String returns "namespace/name".
func (r SecretReference) String() string { return r.Namespace + "/" + r.Name }

// ClusterPhase summarizes a Cluster's conditions in one word.
type ClusterPhase string

const (
	// ClusterPending means that nothing has been created yet. The Ready condition explains why.
	ClusterPending ClusterPhase = "Pending"
	// ClusterProvisioning means that the control plane is starting for the first time.
	ClusterProvisioning ClusterPhase = "Provisioning"
	// ClusterReady means that the Ready condition is True.
	ClusterReady ClusterPhase = "Ready"
	// ClusterUnavailable means that the cluster was Ready before, and is not now.
	ClusterUnavailable ClusterPhase = "Unavailable"
	// ClusterOff means that spec.power is Off, and nothing runs.
	ClusterOff ClusterPhase = "Off"
	// ClusterDeleting means that the control plane is being stopped and its data removed.
	ClusterDeleting ClusterPhase = "Deleting"
)

// ClusterStatus is the observed state of a Cluster.
type ClusterStatus struct {
	// phase is Pending, Provisioning, Ready, Unavailable, Off or Deleting. A sleeping cluster is Ready.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	Phase ClusterPhase `json:"phase,omitempty"`

	// id is the cluster's random identifier. A recreated Cluster gets a new id.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	ID string `json:"id,omitempty"`

	// URL is the API address that accepts kcp bearer tokens. The mount points here.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"URL,omitempty"`

	// urlCertificateAuthority is the PEM CA that verifies URL, unless the operator serves their own certificate. It
	// always verifies the server name slipway.internal.
	// +optional
	// +kubebuilder:validation:MaxLength=1048576
	URLCertificateAuthority string `json:"urlCertificateAuthority,omitempty"`

	// endpoint is the API address that accepts the cluster's own credentials. Each cluster has its own.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	Endpoint string `json:"endpoint,omitempty"`

	// tlsServerName is the TLS server name with which the cluster's own CA verifies the endpoint.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	TLSServerName string `json:"tlsServerName,omitempty"`

	// serviceAccountIssuer is the issuer of new service account tokens.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	ServiceAccountIssuer string `json:"serviceAccountIssuer,omitempty"`

	// nodeEndpoint is the API address for nodes and pods. It is set by the first NodePool or JoinToken.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	NodeEndpoint string `json:"nodeEndpoint,omitempty"`

	// version is the k3s version that last served requests.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Version string `json:"version,omitempty"`

	// host is the name of the host that the cluster is placed on.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Host string `json:"host,omitempty"`

	// datastore is the datastore in use.
	// +optional
	Datastore Datastore `json:"datastore,omitempty"`

	// power is Awake, or Asleep while the control plane is frozen or stopped. An Off cluster is Asleep.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	Power PowerState `json:"power,omitempty"`

	// activeSlot is the slot that serves requests: a or b.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	ActiveSlot string `json:"activeSlot,omitempty"`

	// lastUsed is the last request or open watch that kept the cluster awake. It lags by up to a minute.
	// +optional
	LastUsed *Use `json:"lastUsed,omitempty"`

	// expiresAt is the time at which spec.ttl expires.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// audit is the audit log retention in effect, after the operator's caps.
	// +optional
	Audit AuditRetention `json:"audit,omitzero"`

	// usage is the size of the cluster's objects, and the limits in effect.
	// +optional
	Usage ClusterUsage `json:"usage,omitzero"`

	// inherited holds the settings that a clone copied from its source. They apply to fields that the spec leaves
	// unset.
	// +optional
	Inherited *Access `json:"inherited,omitempty"`

	// observedGeneration is the last generation that was applied. It does not advance while the host fails to apply a
	// newer spec.
	// +optional
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9007199254740991
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// conditions can hold Ready, KubeconfigReady, Mounted, SecretsReady, UpToDate, Placed, WithinPolicy, NearLimit,
	// AddonsReady, TemplateReady, Restored, SnapshotsScheduled, Stalled and Reconciling.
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

// KubeconfigSecret returns spec.kubeconfigSecretRef with its defaults applied.
func (c *Cluster) KubeconfigSecret() SecretReference {
	return c.Spec.KubeconfigSecretRef.withDefaults(c.Name + "-kubeconfig")
}

// IssuesKubeconfig returns spec.issueKubeconfig, or its default.
func (c *Cluster) IssuesKubeconfig() bool {
	return c.Spec.IssueKubeconfig == nil || *c.Spec.IssueKubeconfig
}

// Mounts returns spec.mount, or its default.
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
