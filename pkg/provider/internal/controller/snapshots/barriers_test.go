package snapshots

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func (e *env) pending(operation string) []string {
	names, err := e.controller.Barriers.Ensure(e.t.Context(), e.workspace(), e.dev(), operation)
	require.NoError(e.t, err)
	return names
}

func TestAnOperationWaitsOnlyForTheEarlierSnapshotsOfItsCluster(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.stop() // so that the Snapshots stay as they are created
		create := func(name, cluster string, annotations map[string]string) *v1alpha1.Snapshot {
			return kcptest.Create(t, e.snapshots, &v1alpha1.Snapshot{
				ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations},
				Spec:       v1alpha1.SnapshotSpec{ClusterName: cluster},
			})
		}
		markWithOwnUID := func(name, annotation string) {
			kcptest.Edit(t, e.snapshots, name, func(s *v1alpha1.Snapshot) { s.Annotations[annotation] = string(s.UID) })
		}
		create("older-than-the-cluster", "dev", nil)
		settle()
		cluster := e.createClusterObject("dev", v1alpha1.ClusterSpec{})
		create("unseen", "dev", nil)
		bound := create("bound", "dev", map[string]string{v1alpha1.ClusterUIDAnnotation: string(cluster.UID)})
		create("of-another-name", "prod", nil)
		create("bound-to-an-earlier-one", "dev", map[string]string{v1alpha1.ClusterUIDAnnotation: "earlier"})
		markWithOwnUID(create("failed", "dev", nil).Name, v1alpha1.NotTakenAnnotation)
		markWithOwnUID(create("taken", "dev", nil).Name, v1alpha1.ProvisionedAnnotation)

		storing, done := e.controller.Barriers.interruptible(t.Context(), devKey)
		defer done()
		require.ElementsMatch(t, []string{"unseen", "bound"}, e.pending("restore"))
		require.Error(t, storing.Err(), "a slow store would hold the restore up")

		create("later", "dev", nil)
		require.NoError(t, e.controller.Data.Records.Add(&state.Snapshot{
			ID: state.NewID(), Owner: state.Owner{LogicalCluster: "team", UID: string(bound.UID)},
		}))
		require.Equal(t, []string{"unseen"}, e.pending("restore"))
		require.ElementsMatch(t, []string{"unseen", "later"}, e.pending("deletion"))
		require.True(t, e.controller.Barriers.IsWaiting(devKey))
		e.controller.Barriers.Remove(devKey)
		require.False(t, e.controller.Barriers.IsWaiting(devKey))
	})
}

func TestASnapshotOfMissingDataIsNotTakenOfWhatARestoreBrings(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		cluster := e.createCluster()
		putBack := hide(t, e.Dir.Cluster(cluster.ID).DatastoreFile())
		e.createSnapshot("one")
		e.requireReady("one", v1alpha1.ReasonDataMissing, "missing or damaged")

		require.Equal(t, []string{"one"}, e.pending("restore"))
		settle()
		require.Empty(t, e.pending("restore"))
		e.controller.Barriers.Remove(devKey)
		e.restart(putBack)
		e.requireReady("one", v1alpha1.ReasonNotTaken, "before its Cluster was deleted or restored")
		e.requireNothingKept()
	})
}

func TestAnOperationDoesNotWaitForTheStore(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		hide(t, e.settings.Store)
		e.createSnapshot("one")
		require.Empty(t, e.pending("deletion"))
	})
}
