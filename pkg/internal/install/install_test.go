package install

import (
	"testing"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/config"
	"slipway.dev/slipway/pkg/internal/kube"
)

// manifest panics for a file that does not decode, and Remove deletes by these names.
func TestTheManifestsDecodeAndHaveTheExpectedNames(t *testing.T) {
	for file, name := range map[string]string{
		"bind-role": bindRole, "provider-role": providerRole, "access-role": publicRole, "mount-role": mountName,
	} {
		require.Equal(t, name, config.Manifest[rbacv1.ClusterRole]("kcp/"+file+".yaml").Name)
	}
	for file, name := range map[string]string{"workspacetype": WorkspaceType, "mount-type": mountName} {
		require.Equal(t, name, config.Manifest[tenancyv1alpha1.WorkspaceType]("kcp/"+file+".yaml").Name)
	}
	for _, file := range []string{"public-role", "publish-role", "records-role"} {
		require.NotEmpty(t, config.Manifest[rbacv1.Role]("kcp/"+file+".yaml").Rules)
	}
	require.Equal(t, v1alpha1.ExportName, config.Manifest[apisv1alpha1.APIExport]("kcp/apiexport.yaml").Name)
}

func TestTheOperatorsKindsAreNotExported(t *testing.T) {
	schemas, err := resourceSchemas()
	require.NoError(t, err)
	var exported []string
	for _, schema := range schemas {
		exported = append(exported, schema.Spec.Names.Plural)
	}
	require.Contains(t, exported, "clusters")
	for _, resource := range []string{"hosts", "placements", "policies"} {
		require.NotContains(t, exported, resource)
	}
}

func TestEachRoleIsBoundAndASecondRunChangesNothing(t *testing.T) {
	client := fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(),
		map[schema.GroupVersionResource]string{kube.ClusterRoleBindings.Resource: "ClusterRoleBindingList"})
	i := installer{Config{Workspace: logicalcluster.NewPath("root:home"), AllowBind: []string{"team a"}}, client}
	for range 2 {
		err := runSteps(t.Context(), i.applyCRDs, i.publishWorkspaceTypes, i.allowBind, i.openPublicNamespace)
		require.NoError(t, err)

		bindings, err := kube.ClusterRoleBindings.On(client).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		subjects := map[string][]rbacv1.Subject{}
		for _, binding := range bindings {
			subjects[binding.RoleRef.Name] = append(subjects[binding.RoleRef.Name], binding.Subjects...)
			_, err := kube.ClusterRoles.On(client).Get(t.Context(), binding.RoleRef.Name)
			require.NoError(t, err)
		}
		require.Equal(t, map[string][]rbacv1.Subject{
			bindRole:   {group("team a")},
			mountName:  {group("system:authenticated")},
			publicRole: {group("system:authenticated"), group("system:unauthenticated")},
		}, subjects)
	}
	boundType, err := kube.WorkspaceTypes.On(client).Get(t.Context(), WorkspaceType)
	require.NoError(t, err)
	require.Equal(t, "root:home", boundType.Spec.DefaultAPIBindings[0].Path)
}
