package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// CatalogName is the name of a workspace's only Catalog.
const CatalogName = "default"

// UpdatePolicy controls whether a cluster without spec.version follows its channel.
//
// +kubebuilder:validation:Enum=Automatic;External
type UpdatePolicy string

const (
	// UpdateAutomatic follows the channel's patch releases.
	UpdateAutomatic UpdatePolicy = "Automatic"
	// UpdateExternal leaves all version changes to the Cluster's owner.
	UpdateExternal UpdatePolicy = "External"
)

// Catalog lists the k3s versions, channels, node classes and templates that the operator offers. Slipway creates it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="Stable",type=string,JSONPath=`.status.channels[?(@.name=="stable")].version`
// +kubebuilder:validation:XValidation:rule="self.metadata.name == 'default'",message="metadata.name must be default: a workspace has one Catalog, which Slipway makes"
type Catalog struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// status lists what the operator offers. Read-only.
	// +optional
	Status CatalogStatus `json:"status,omitzero"`
}

// CatalogStatus lists what the operator offers.
type CatalogStatus struct {
	// versions lists the valid values of a Cluster's spec.version.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:items:MaxLength=253
	Versions []string `json:"versions,omitempty"`

	// channels lists the valid values of a Cluster's spec.channel.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	Channels []CatalogChannel `json:"channels,omitempty"`

	// nodeClasses lists the valid values of a NodePool's spec.class.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	NodeClasses []CatalogNodeClass `json:"nodeClasses,omitempty"`

	// templates lists the operator's ClusterTemplates that this workspace may use.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	Templates []CatalogTemplate `json:"templates,omitempty"`

	// templateRequired is true if a Policy requires each new Cluster to name one of templates.
	// +optional
	TemplateRequired bool `json:"templateRequired,omitempty"`
}

// CatalogTemplate describes a ClusterTemplate, without its settings and its content.
type CatalogTemplate struct {
	// name is the value for a Cluster's spec.template.name.
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
	// description says what the template is for.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Description string `json:"description,omitempty"`
	// parameters are the template's parameters.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Parameters []TemplateParameter `json:"parameters,omitempty"`
}

// CatalogNodeClass describes a type of machine.
type CatalogNodeClass struct {
	// name is the name of the class.
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
	// cpu is the CPU of each machine, as a quantity.
	// +kubebuilder:validation:MaxLength=64
	CPU string `json:"cpu"`
	// memory is the memory of each machine, as a quantity.
	// +kubebuilder:validation:MaxLength=64
	Memory string `json:"memory"`
	// maxMachines is the maximum number of machines, across all workspaces.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxMachines int64 `json:"maxMachines,omitempty"`
	// zones lists the valid values of a NodePool's spec.zone.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:items:MaxLength=253
	Zones []string `json:"zones,omitempty"`
}

// CatalogChannel is a name that points to a version.
type CatalogChannel struct {
	// name is the name of the channel.
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
	// version is the version for new clusters. Automatic clusters of the same minor version update to it.
	// +kubebuilder:validation:MaxLength=253
	Version string `json:"version"`
	// paused explains why updates are paused. Empty if they are not.
	// +optional
	// +kubebuilder:validation:MaxLength=4096
	Paused string `json:"paused,omitempty"`
}

// CatalogList is a list of Catalogs.
//
// +kubebuilder:object:root=true
type CatalogList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Catalog `json:"items"`
}
