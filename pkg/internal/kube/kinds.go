package kube

import (
	"reflect"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/apis/v1alpha1"
)

var (
	slipway    = v1alpha1.SchemeGroupVersion
	kcpAPIs    = apisv1alpha1.SchemeGroupVersion
	kcpCore    = corev1alpha1.SchemeGroupVersion
	kcpTenancy = tenancyv1alpha1.SchemeGroupVersion
	admission  = admissionv1.SchemeGroupVersion
	authz      = authorizationv1.SchemeGroupVersion
	core       = corev1.SchemeGroupVersion
	rbac       = rbacv1.SchemeGroupVersion
)

// The kinds that Slipway reads or writes.
var (
	Clusters        = kind[v1alpha1.Cluster](slipway, "clusters")
	Credentials     = kind[v1alpha1.Credential](slipway, "credentials")
	Vaults          = kind[v1alpha1.Vault](slipway, "vaults")
	Catalogs        = kind[v1alpha1.Catalog](slipway, "catalogs")
	WorkspaceQuotas = kind[v1alpha1.WorkspaceQuota](slipway, "workspacequotas")
	NodePools       = kind[v1alpha1.NodePool](slipway, "nodepools")
	NodeClaims      = kind[v1alpha1.NodeClaim](slipway, "nodeclaims")
	JoinTokens      = kind[v1alpha1.JoinToken](slipway, "jointokens")
	Snapshots       = kind[v1alpha1.Snapshot](slipway, "snapshots")

	DeletedClusters = kind[v1alpha1.DeletedCluster](slipway, "deletedclusters")
	// ClusterTemplates are in tenants' workspaces, and in the provider's.
	ClusterTemplates = kind[v1alpha1.ClusterTemplate](slipway, "clustertemplates")

	Hosts      = kind[v1alpha1.Host](slipway, "hosts")
	Placements = kind[v1alpha1.Placement](slipway, "placements")
	Policies   = kind[v1alpha1.Policy](slipway, "policies")

	APIBindings          = kind[apisv1alpha1.APIBinding](kcpAPIs, "apibindings")
	APIExports           = kind[apisv1alpha1.APIExport](kcpAPIs, "apiexports")
	APIResourceSchemas   = kind[apisv1alpha1.APIResourceSchema](kcpAPIs, "apiresourceschemas")
	ExportEndpointSlices = kind[apisv1alpha1.APIExportEndpointSlice](kcpAPIs, "apiexportendpointslices")
	LogicalClusters      = kind[corev1alpha1.LogicalCluster](kcpCore, "logicalclusters")
	Shards               = kind[corev1alpha1.Shard](kcpCore, "shards")
	Workspaces           = kind[tenancyv1alpha1.Workspace](kcpTenancy, "workspaces")
	WorkspaceTypes       = kind[tenancyv1alpha1.WorkspaceType](kcpTenancy, "workspacetypes")

	AccessReviews       = kind[authorizationv1.SelfSubjectAccessReview](authz, "selfsubjectaccessreviews")
	ConfigMaps          = kind[corev1.ConfigMap](core, "configmaps")
	Leases              = kind[coordinationv1.Lease](coordinationv1.SchemeGroupVersion, "leases")
	Roles               = kind[rbacv1.Role](rbac, "roles")
	Events              = kind[corev1.Event](core, "events")
	Namespaces          = kind[corev1.Namespace](core, "namespaces")
	Secrets             = kind[corev1.Secret](core, "secrets")
	ServiceAccounts     = kind[corev1.ServiceAccount](core, "serviceaccounts")
	RoleBindings        = kind[rbacv1.RoleBinding](rbac, "rolebindings")
	ClusterRoles        = kind[rbacv1.ClusterRole](rbac, "clusterroles")
	ClusterRoleBindings = kind[rbacv1.ClusterRoleBinding](rbac, "clusterrolebindings")

	MutatingWebhooks   = kind[admissionv1.MutatingWebhookConfiguration](admission, "mutatingwebhookconfigurations")
	ValidatingWebhooks = kind[admissionv1.ValidatingWebhookConfiguration](admission, "validatingwebhookconfigurations")

	SubjectAccessReviews = kind[authorizationv1.SubjectAccessReview](authz, "subjectaccessreviews")
)

// kind returns the Kind of T, which is named after its Go type.
func kind[T any](version schema.GroupVersion, resource string) Kind[T] {
	return Kind[T]{Resource: version.WithResource(resource), Name: reflect.TypeFor[T]().Name()}
}
