package snapshots

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic/fake"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

var created = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

var dev = &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "dev", UID: "present", CreationTimestamp: metav1.NewTime(created)}}

// snapshotOf returns a Snapshot that was created some time after dev.
func snapshotOf(name, cluster string, after time.Duration, annotations map[string]string) *v1alpha1.Snapshot {
	return &v1alpha1.Snapshot{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(created.Add(after)), Annotations: annotations},
		Spec:       v1alpha1.SnapshotSpec{ClusterName: cluster},
	}
}

func TestAnOperationWaitsOnlyForTheEarlierSnapshotsOfItsCluster(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	client := fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{kube.Snapshots.Resource: "SnapshotList"})
	create := func(objects ...*v1alpha1.Snapshot) {
		for _, object := range objects {
			_, err := kube.Snapshots.On(client).Create(t.Context(), object)
			require.NoError(t, err)
		}
	}
	barriers := &Barriers{ledger: loadLedger(dir), enqueue: func(kcpwatch.Key) {}}
	pending := func(operation string) []string {
		names, err := barriers.Pending(t.Context(), &kcpwatch.Workspace{Client: client}, dev, operation)
		require.NoError(t, err)
		return names
	}
	create(
		snapshotOf("unseen", "dev", time.Second, nil),
		snapshotOf("bound", "dev", time.Second, map[string]string{v1alpha1.ClusterUIDAnnotation: "present"}),
		snapshotOf("of-another-name", "prod", time.Second, nil),
		snapshotOf("older-than-the-cluster", "dev", -time.Second, nil),
		snapshotOf("bound-to-an-earlier-one", "dev", 0, map[string]string{v1alpha1.ClusterUIDAnnotation: "earlier"}),
		snapshotOf("failed", "dev", time.Second, map[string]string{v1alpha1.NotTakenAnnotation: "failed"}),
	)
	storing, done := barriers.interruptible(t.Context(), kcpwatch.KeyOf(dev))
	defer done()
	require.ElementsMatch(t, []string{"unseen", "bound"}, pending("restore"))
	require.Error(t, storing.Err(), "a slow store would hold the restore up")

	create(snapshotOf("later", "dev", time.Minute, nil))
	require.NoError(t, barriers.ledger.add(&state.Snapshot{ID: state.NewID(), Owner: state.Owner{UID: "bound"}}))
	require.Equal(t, []string{"unseen"}, pending("restore"))
	require.ElementsMatch(t, []string{"unseen", "later"}, pending("deletion"))
}
