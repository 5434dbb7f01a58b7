package objects

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

func TestACredentialOfADeletedClusterNeverServesTheNextOfItsName(t *testing.T) {
	deletion := metav1.NewTime(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	old := &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "dev", UID: "old", DeletionTimestamp: &deletion}}
	next := &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "dev", UID: "next"}}
	credentials := kube.Credentials.On(
		fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{
			kube.Credentials.Resource: "CredentialList",
		}),
	)
	for name, created := range map[string]time.Duration{"before": -time.Second, "after": time.Second} {
		_, err := credentials.Create(t.Context(), &v1alpha1.Credential{
			ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(deletion.Add(created))},
			Spec:       v1alpha1.CredentialSpec{ClusterName: "dev"},
		})
		require.NoError(t, err)
	}
	require.NoError(t, AdoptUnbound(t.Context(), credentials, old))

	for name, want := range map[string]string{"before": v1alpha1.ReasonClusterDeleted, "after": ""} {
		credential, err := credentials.Get(t.Context(), name)
		require.NoError(t, err)
		require.Equal(t, want, reconcile.StateOf(CheckOwner(credential, "dev", next)).Reason, name)
		credential.OwnerReferences = nil // as --cascade=orphan leaves it
		require.Equal(t, want, reconcile.StateOf(CheckOwner(credential, "dev", next)).Reason, name)
	}
}
