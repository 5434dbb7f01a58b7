package objects

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/fake"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

func TestPatchingAnObjectThatHasGoneIsNoFailure(t *testing.T) {
	clusters := kube.Clusters.On(fake.NewSimpleDynamicClient(runtime.NewScheme()))
	gone := &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "dev", Finalizers: []string{"ours"}}}

	_, err := Patch(t.Context(), clusters, gone, Metadata{})
	require.Error(t, err, "the later phases must not run")
	require.False(t, reconcile.IsFailure(err), err)

	require.NoError(t, RemoveFinalizer(t.Context(), clusters, gone, "ours"))
}
