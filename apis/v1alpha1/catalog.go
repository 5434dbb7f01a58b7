package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// CatalogName is the name of a workspace's one Catalog.
const CatalogName = "default"

// UpdatePolicy says whether a cluster that is not pinned follows its channel.
//
// +kubebuilder:validation:Enum=Automatic;External
type UpdatePolicy string

const (
	// UpdateAutomatic follows the channel's patch releases.
	UpdateAutomatic UpdatePolicy = "Automatic"
	// UpdateExternal leaves every change of version to the Cluster's owner.
	UpdateExternal UpdatePolicy = "External"
)

// Catalog shows a workspace the k3s versions and channels that the operator offers. The provider makes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="Stable",type=string,JSONPath=`.status.channels[?(@.name=="stable")].version`
// +kubebuilder:validation:XValidation:rule="self.metadata.name == 'default'",message="metadata.name must be default: a workspace has one Catalog, which Slipway makes"
type Catalog struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// status is the operator's catalogue. It is output only.
	// +optional
	Status CatalogStatus `json:"status,omitzero"`
}

// CatalogStatus is the operator's catalogue.
type CatalogStatus struct {
	// versions are those that spec.version can name.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:items:MaxLength=253
	Versions []string `json:"versions,omitempty"`

	// channels are those that spec.channel can name.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	Channels []CatalogChannel `json:"channels,omitempty"`

	// nodeClasses are those that a NodePool can name.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	NodeClasses []CatalogNodeClass `json:"nodeClasses,omitempty"`
}

// CatalogNodeClass is a size of machine.
type CatalogNodeClass struct {
	// name is the class's.
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
	// cpu is each machine's, as a quantity.
	// +kubebuilder:validation:MaxLength=64
	CPU string `json:"cpu"`
	// memory is each machine's, as a quantity.
	// +kubebuilder:validation:MaxLength=64
	Memory string `json:"memory"`
	// maxMachines is how many there can be, in all workspaces together.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxMachines int64 `json:"maxMachines,omitempty"`
	// zones are those that a NodePool can name.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:items:MaxLength=253
	Zones []string `json:"zones,omitempty"`
}

// CatalogChannel is a name for one of the versions.
type CatalogChannel struct {
	// name is the channel's.
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
	// version is what a new cluster gets, and what an Automatic one of the same minor version moves to.
	// +kubebuilder:validation:MaxLength=253
	Version string `json:"version"`
	// paused says why no cluster is moved to that version now, if none is.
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
