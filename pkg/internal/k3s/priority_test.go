package k3s

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

func TestThePriorityOfAWrite(t *testing.T) {
	namespace := func(deleted *metav1.Time) string {
		stored, err := runtime.Encode(storageCodec, &corev1.Namespace{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
			ObjectMeta: metav1.ObjectMeta{Name: "a", CreationTimestamp: metav1.Now(), DeletionTimestamp: deleted},
		})
		require.NoError(t, err)
		return string(stored)
	}
	for _, tc := range []struct {
		key, value string
		want       datastore.Priority
	}{
		{"leases/kube-system/kube-scheduler", "", datastore.Exempt},
		{"masterleases/192.0.2.1", "", datastore.Exempt},
		{"leases/kube-system/kube-scheduler", string(make([]byte, maxLeaseBytes+1)), datastore.System},
		{"leases/kube-system/another", "", datastore.System},
		{"leases/a/kube-scheduler", "", datastore.Ordinary},
		{"secrets/kube-system/k3s-serving", "", datastore.System},
		{"services/endpoints/default/kubernetes", "", datastore.System},
		{"clusterroles/system:new", "", datastore.System},
		{"namespaces/kube-public", "", datastore.System},
		{"pods/kube-system/p", "", datastore.Ordinary},
		{"events/kube-system/e", "", datastore.Ordinary},
		{"configmaps/default/c", "", datastore.Ordinary},
		{"configmaps/a/kube-root-ca.crt", "", datastore.Ordinary},
		{"namespaces/a", namespace(nil), datastore.Ordinary},
		{"namespaces/a", namespace(new(metav1.Now())), datastore.System},
		{"example.test/widgets/w", `{"metadata":{},"spec":{"deletionTimestamp":"now"}}`, datastore.Ordinary},
		{"example.test/widgets/w", `{"metadata":{"deletionTimestamp":"now"}}`, datastore.System},
	} {
		require.Equal(t, tc.want, WritePriority("/registry/"+tc.key, []byte(tc.value)), tc.key)
	}
}
