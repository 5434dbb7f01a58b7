package kube

import (
	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/apis/v1alpha1"
)

// The kinds that Slipway reads or writes.
var (
	Clusters    = kind[v1alpha1.Cluster](v1alpha1.SchemeGroupVersion, "clusters", "Cluster")
	Credentials = kind[v1alpha1.Credential](v1alpha1.SchemeGroupVersion, "credentials", "Credential")
	Vaults      = kind[v1alpha1.Vault](v1alpha1.SchemeGroupVersion, "vaults", "Vault")
	Catalogs    = kind[v1alpha1.Catalog](v1alpha1.SchemeGroupVersion, "catalogs", "Catalog")
	NodePools   = kind[v1alpha1.NodePool](v1alpha1.SchemeGroupVersion, "nodepools", "NodePool")
	NodeClaims  = kind[v1alpha1.NodeClaim](v1alpha1.SchemeGroupVersion, "nodeclaims", "NodeClaim")
	JoinTokens  = kind[v1alpha1.JoinToken](v1alpha1.SchemeGroupVersion, "jointokens", "JoinToken")
	Snapshots   = kind[v1alpha1.Snapshot](v1alpha1.SchemeGroupVersion, "snapshots", "Snapshot")

	DeletedClusters = kind[v1alpha1.DeletedCluster](v1alpha1.SchemeGroupVersion, "deletedclusters", "DeletedCluster")

	Hosts      = kind[v1alpha1.Host](v1alpha1.SchemeGroupVersion, "hosts", "Host")
	Placements = kind[v1alpha1.Placement](v1alpha1.SchemeGroupVersion, "placements", "Placement")
	Policies   = kind[v1alpha1.Policy](v1alpha1.SchemeGroupVersion, "policies", "Policy")

	APIBindings        = kind[apisv1alpha1.APIBinding](apisv1alpha1.SchemeGroupVersion, "apibindings", "APIBinding")
	APIExports         = kind[apisv1alpha1.APIExport](apisv1alpha1.SchemeGroupVersion, "apiexports", "APIExport")
	APIResourceSchemas = kind[apisv1alpha1.APIResourceSchema](apisv1alpha1.SchemeGroupVersion, "apiresourceschemas", "APIResourceSchema")
	EndpointSlices     = kind[apisv1alpha1.APIExportEndpointSlice](apisv1alpha1.SchemeGroupVersion, "apiexportendpointslices", "APIExportEndpointSlice")
	LogicalClusters    = kind[corev1alpha1.LogicalCluster](corev1alpha1.SchemeGroupVersion, "logicalclusters", "LogicalCluster")
	Workspaces         = kind[tenancyv1alpha1.Workspace](tenancyv1alpha1.SchemeGroupVersion, "workspaces", "Workspace")
	WorkspaceTypes     = kind[tenancyv1alpha1.WorkspaceType](tenancyv1alpha1.SchemeGroupVersion, "workspacetypes", "WorkspaceType")

	AccessReviews       = kind[authorizationv1.SelfSubjectAccessReview](authorizationv1.SchemeGroupVersion, "selfsubjectaccessreviews", "SelfSubjectAccessReview")
	ConfigMaps          = kind[corev1.ConfigMap](corev1.SchemeGroupVersion, "configmaps", "ConfigMap")
	Leases              = kind[coordinationv1.Lease](coordinationv1.SchemeGroupVersion, "leases", "Lease")
	Roles               = kind[rbacv1.Role](rbacv1.SchemeGroupVersion, "roles", "Role")
	Events              = kind[corev1.Event](corev1.SchemeGroupVersion, "events", "Event")
	Namespaces          = kind[corev1.Namespace](corev1.SchemeGroupVersion, "namespaces", "Namespace")
	Secrets             = kind[corev1.Secret](corev1.SchemeGroupVersion, "secrets", "Secret")
	ServiceAccounts     = kind[corev1.ServiceAccount](corev1.SchemeGroupVersion, "serviceaccounts", "ServiceAccount")
	RoleBindings        = kind[rbacv1.RoleBinding](rbacv1.SchemeGroupVersion, "rolebindings", "RoleBinding")
	ClusterRoles        = kind[rbacv1.ClusterRole](rbacv1.SchemeGroupVersion, "clusterroles", "ClusterRole")
	ClusterRoleBindings = kind[rbacv1.ClusterRoleBinding](rbacv1.SchemeGroupVersion, "clusterrolebindings", "ClusterRoleBinding")
)

func kind[T any](version schema.GroupVersion, resource, name string) Kind[T] {
	return Kind[T]{Resource: version.WithResource(resource), Name: name}
}
