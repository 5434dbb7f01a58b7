package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// ConditionTemplateReady is set on a Cluster that has a template. It is True, with ReasonApplied, once the API server
// has accepted all of the template's content. It does not wait for pods, and a failed install does not affect
// ConditionReady.
const ConditionTemplateReady = "TemplateReady"

// Reasons of ConditionTemplateReady. It also uses ReasonWaitingForCluster, ReasonAtNextWake, ReasonWriteFailed and
// ReasonHostError. While the template keeps a cluster from being created, ConditionReady repeats the reason.
const (
	// ReasonInstallingContent means that the content is being installed, or that the host is building Helm.
	ReasonInstallingContent = "InstallingContent"
	// ReasonInstallFailed means that a chart or a manifest could not be fetched, rendered or applied. The keeper
	// retries.
	ReasonInstallFailed = "InstallFailed"
	// ReasonTemplateNotFound means that neither the operator nor the workspace has the template.
	ReasonTemplateNotFound = "TemplateNotFound"
	// ReasonTemplateRequired means that a Policy requires one of the operator's templates, and the Cluster names none
	// of those.
	ReasonTemplateRequired = "TemplateRequired"
	// ReasonInvalidParameter means that a parameter is missing or unknown, or has a value that is not allowed.
	ReasonInvalidParameter = "InvalidParameter"
	// ReasonInvalidTemplate means that the template has a mistake, or sets a field that the Cluster cannot take.
	ReasonInvalidTemplate = "InvalidTemplate"
)

// TemplateUser is the user who installs a template's content, as a cluster's audit log shows it.
const TemplateUser = "slipway:template"

// ClusterTemplate describes a kind of cluster: its settings, and what is installed in it. One in the provider
// workspace is offered to all workspaces, and takes precedence over a workspace's own of the same name.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=slipway
// +kubebuilder:printcolumn:name="Description",type=string,JSONPath=`.spec.description`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')",message="metadata.name must be a DNS label: at most 63 lower-case letters, digits and hyphens, with no dots"
type ClusterTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// spec is what each cluster of the template gets.
	// +required
	Spec ClusterTemplateSpec `json:"spec"`
}

// Summary returns what a user has to know to use the template.
func (t *ClusterTemplate) Summary() CatalogTemplate {
	return CatalogTemplate{Name: t.Name, Description: t.Spec.Description, Parameters: t.Spec.Parameters}
}

// ClusterTemplateSpec is what each cluster of a template gets.
type ClusterTemplateSpec struct {
	// description tells users what the template is for.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Description string `json:"description,omitempty"`

	// parameters are the values that a Cluster can give. The template refers to one as $(params.NAME).
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=32
	Parameters []TemplateParameter `json:"parameters,omitempty"`

	// cluster holds fields of a Cluster's spec. It can refer to parameters.
	// +optional
	Cluster *runtime.RawExtension `json:"cluster,omitempty"`

	// content lists the charts and manifests to install, in order.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.name == b.name))",message="each entry needs a name of its own"
	Content []TemplateContent `json:"content,omitempty"`
}

// ParameterType is the type of a parameter's value.
//
// +kubebuilder:validation:Enum=String;Integer;Boolean
type ParameterType string

// These are the types of parameters.
const (
	ParameterString  ParameterType = "String"
	ParameterInteger ParameterType = "Integer"
	ParameterBoolean ParameterType = "Boolean"
)

// TemplateParameter declares a value that a Cluster can give to its template.
type TemplateParameter struct {
	// name is the name of the parameter: a letter, and then letters, digits, - and _.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z][-A-Za-z0-9_]*$`
	Name string `json:"name"`

	// description tells users what the parameter is for.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Description string `json:"description,omitempty"`

	// type is the type that a field gets if it holds nothing but a reference to the parameter. Defaults to String.
	// +optional
	Type ParameterType `json:"type,omitempty"`

	// default is the value if the Cluster gives none. Quote a number or a boolean. Without it, the parameter is
	// required.
	// +optional
	// +kubebuilder:validation:MaxLength=4096
	Default *string `json:"default,omitempty"`

	// enum lists the only values that are allowed.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=256
	Enum []string `json:"enum,omitempty"`

	// pattern is a regular expression, in RE2 syntax, that the whole value must match.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Pattern string `json:"pattern,omitempty"`
}

// TemplateContent is a chart or a set of manifests. It becomes a Helm release.
//
// +kubebuilder:validation:XValidation:rule="[has(self.chart), has(self.manifests), has(self.manifestsURL)].exists_one(given, given)",message="must have exactly one of chart, manifests and manifestsURL"
type TemplateContent struct {
	// name is the name of the Helm release.
	// +required
	// +kubebuilder:validation:MaxLength=48
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// namespace holds the release, and its objects that name no namespace. It is created if it is missing. It can refer
	// to parameters. Defaults to default.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Namespace string `json:"namespace,omitempty"`

	// chart is a Helm chart.
	// +optional
	Chart *TemplateChart `json:"chart,omitempty"`

	// manifests are Kubernetes objects. They can refer to parameters.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	Manifests []runtime.RawExtension `json:"manifests,omitempty"`

	// manifestsURL is the http:// or https:// URL of a YAML file of Kubernetes objects.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:XValidation:rule="self.matches('^https?://[^/@]+/') && !self.matches('[[:space:]]|[$][(]')",message="must be an http:// or https:// URL with a path, and with no login, space or parameter"
	ManifestsURL string `json:"manifestsURL,omitempty"`
}

// TemplateChart is a Helm chart, and the values to install it with.
type TemplateChart struct {
	// repository is the URL of a chart repository (http:// or https://), or of the chart's folder in an OCI registry
	// (oci://). It must need no login.
	// +required
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:XValidation:rule="self.matches('^(https?|oci)://[^/@]+(/.*)?$') && !self.matches('[[:space:]]|[$][(]')",message="must be an http://, https:// or oci:// URL with no login, space or parameter"
	Repository string `json:"repository"`

	// name is the name of the chart in the repository.
	// +required
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9][-A-Za-z0-9_.]*$`
	Name string `json:"name"`

	// version is the version of the chart. It can refer to parameters.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	Version string `json:"version"`

	// values overrides the chart's values. It can refer to parameters.
	// +optional
	Values *runtime.RawExtension `json:"values,omitempty"`

	// skipHooks installs the chart without its hooks. Otherwise, a hook that is a Job or a Pod fails the install while
	// the cluster has no NodePool or JoinToken.
	// +optional
	SkipHooks bool `json:"skipHooks,omitempty"`
}

// ParameterValue is the value of a template's parameter.
//
// +kubebuilder:validation:MaxLength=4096
type ParameterValue string

// TemplateReference is a Cluster's request for a template.
type TemplateReference struct {
	// name is the name of a ClusterTemplate of the operator's, or else of this workspace's.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// parameters are the values of the template's parameters. Quote a number or a boolean.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	// +kubebuilder:validation:XValidation:rule="self.all(key, key.size() <= 63)",message="must hold only names of at most 63 characters"
	Parameters map[string]ParameterValue `json:"parameters,omitempty"`

	// updatedAt updates the cluster to the template as it is now, whenever its value changes. Typically a timestamp.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	UpdatedAt string `json:"updatedAt,omitempty"`
}

// ClusterTemplateList is a list of ClusterTemplates.
//
// +kubebuilder:object:root=true
type ClusterTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []ClusterTemplate `json:"items"`
}
