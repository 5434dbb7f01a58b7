package install

import (
	"strings"
	"testing"

	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/fake"
)

func TestADefaultWorkspaceOfAnotherUserIsReported(t *testing.T) {
	madeBy := func(owner string) dynamic.Interface {
		self := &unstructured.Unstructured{}
		self.SetGroupVersionKind(corev1alpha1.SchemeGroupVersion.WithKind("LogicalCluster"))
		self.SetName(corev1alpha1.LogicalClusterName)
		self.SetAnnotations(map[string]string{tenancyv1alpha1.ExperimentalWorkspaceOwnerAnnotationKey: owner})
		return fake.NewSimpleDynamicClient(runtime.NewScheme(), self)
	}
	var warnings strings.Builder
	i := installer{Config{Warnings: &warnings}, madeBy(`{"username": "operator"}`)}
	require.NoError(t, i.warnOfOtherOwner(t.Context(), madeBy(`{"username": "operator", "groups": ["a"]}`)))
	require.Empty(t, warnings.String())
	require.NoError(t, i.warnOfOtherOwner(t.Context(), madeBy(`{"username": "tenant"}`)))
	require.Contains(t, warnings.String(), `another user ("tenant")`)
}
