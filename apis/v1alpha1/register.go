package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// GroupName is the API group of every Slipway kind.
	GroupName = "slipway.dev"
	// ExportName is the name of the APIExport that a workspace binds.
	ExportName = GroupName
	// ProviderNamespace is the namespace in the provider workspace that holds the provider's service account and the
	// hosts' Leases.
	ProviderNamespace = "slipway-system"
	// DefaultExportPath is the workspace that holds the export, unless the operator chose another.
	DefaultExportPath = "root:slipway"
)

// SchemeGroupVersion is the group and version of this package's kinds.
var SchemeGroupVersion = schema.GroupVersion{Group: GroupName, Version: "v1alpha1"}

// AddToScheme registers this package's kinds.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(SchemeGroupVersion,
		&Cluster{}, &ClusterList{},
		&ClusterTemplate{}, &ClusterTemplateList{},
		&Credential{}, &CredentialList{},
		&Vault{}, &VaultList{},
		&Catalog{}, &CatalogList{},
		&WorkspaceQuota{}, &WorkspaceQuotaList{},
		&NodePool{}, &NodePoolList{},
		&NodeClaim{}, &NodeClaimList{},
		&JoinToken{}, &JoinTokenList{},
		&Snapshot{}, &SnapshotList{},
		&DeletedCluster{}, &DeletedClusterList{},
		&Host{}, &HostList{},
		&Placement{}, &PlacementList{},
		&Policy{}, &PolicyList{},
	)
	metav1.AddToGroupVersion(s, SchemeGroupVersion)
	return nil
}
