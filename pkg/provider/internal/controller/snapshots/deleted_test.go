package snapshots

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

// deleteCluster creates dev, and then does what the Cluster's finalizer does. It returns the DeletedCluster's name.
func (e *env) deleteCluster() string {
	cluster := e.createCluster()
	object := e.dev()
	cluster.Lifecycle = state.Deleting
	cluster.LastSpec = &v1alpha1.ClusterSpec{Version: version, TTL: &metav1.Duration{Duration: time.Hour}}
	cluster.LastLabels = map[string]string{"app": "shop"}
	require.NoError(e.t, e.controller.Retention.KeepCluster(e.t.Context(), cluster))
	require.NoError(e.t, e.controller.Deleted.Publish(e.t.Context(), e.workspace(), object))
	remove(e.t, e.clusters, "dev")
	return fmt.Sprintf("dev-%.8s", state.SnapshotID("team", string(object.UID)))
}

// undelete asks for an undelete, and returns status.undeleteError.
func (e *env) undelete(name, as string) string {
	kcptest.Edit(e.t, e.deleted, name, func(d *v1alpha1.DeletedCluster) {
		d.Annotations[v1alpha1.UndeleteAsAnnotation] = as
	})
	settle()
	object := kcptest.Get(e.t, e.deleted, name)
	require.NotContains(e.t, object.Annotations, v1alpha1.UndeleteAsAnnotation)
	return object.Status.UndeleteError
}

func TestADeletedClusterIsListedUntilItsRetentionEnds(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		name := e.deleteCluster()
		object := kcptest.Get(t, e.deleted, name)
		require.Equal(t, "dev", object.Status.ClusterName)
		require.WithinDuration(t, time.Now().Add(retention), object.Status.ExpiresAt.Time, 2*time.Second)
		require.Empty(t, object.Labels, "a tool that prunes by label would purge it")
		require.FileExists(t, e.storedFile(e.onlyRecord()))

		e.restart()
		kcptest.Advance(retention - 5*time.Second)
		require.Equal(t, []string{name}, names(t, e.deleted))
		kcptest.Advance(10 * time.Second)
		require.Empty(t, names(t, e.deleted))
		e.requireNothingKept()
	})
}

func TestWithoutRetentionADeletionKeepsNothing(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.deleteCluster()
		require.False(t, e.controller.Retention.Retains(&v1alpha1.Cluster{}))
		require.Empty(t, names(t, e.deleted))
		e.requireNothingKept()
	}, withoutRetention)
}

func TestOnlyAUsersDeletionOfADeletedClusterPurgesIt(t *testing.T) {
	for name, test := range map[string]struct {
		act          func(e *env, name string)
		kept, listed bool
	}{
		"a user deletes it": {act: func(e *env, name string) { remove(e.t, e.deleted, name) }},
		"it goes with the binding": {kept: true, act: func(e *env, name string) {
			e.beginUnbinding()
			remove(e.t, e.deleted, name)
		}},
		"kcp loses it": {kept: true, listed: true, act: func(e *env, name string) {
			e.restart(func() {
				kcptest.Edit(e.t, e.deleted, name, func(d *v1alpha1.DeletedCluster) { d.Finalizers = nil })
				remove(e.t, e.deleted, name)
			})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, e *env) {
				test.act(e, e.deleteCluster())
				require.Equal(t, test.listed, len(names(t, e.deleted)) == 1)
				if test.kept {
					require.True(t, e.onlyRecord().IsDeletedCluster())
				} else {
					e.requireNothingKept()
				}
			})
		})
	}
}

func TestAPurgeThatComesAfterTheLastSnapshotDiscardsIt(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		cluster := e.createCluster()
		cluster.LastSpec = &v1alpha1.ClusterSpec{}
		require.NoError(t, e.controller.Retention.KeepCluster(t.Context(), cluster))
		require.Len(t, e.records(), 1)

		object := e.dev()
		object.Annotations[v1alpha1.PurgeAnnotation] = "true"
		require.NoError(t, e.controller.Deleted.Publish(t.Context(), e.workspace(), object))
		settle()
		require.Empty(t, names(t, e.deleted))
		e.requireNothingKept()
	})
}

func TestADeletedClusterObjectOnlyMirrorsItsRecord(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		name := e.deleteCluster()
		before := kcptest.Get(t, e.deleted, name)
		kcptest.Create(t, e.deleted, &v1alpha1.DeletedCluster{ObjectMeta: metav1.ObjectMeta{Name: "forged"}})
		kcptest.Edit(t, e.deleted, name, func(d *v1alpha1.DeletedCluster) {
			d.Finalizers = nil
			d.Status.ClusterName = "other"
		})
		settle()
		require.Equal(t, []string{name}, names(t, e.deleted))
		require.Equal(t, before.Status, kcptest.Get(t, e.deleted, name).Status)
		require.Equal(t, before.Finalizers, kcptest.Get(t, e.deleted, name).Finalizers)
	})
}

func TestAnUndeleteCreatesTheOnlyClusterThatMayTakeTheData(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		name := e.deleteCluster()
		require.Empty(t, e.undelete(name, ""))
		cluster := e.dev()
		require.Equal(t, version, cluster.Spec.Version)
		require.Equal(t, map[string]string{"app": "shop"}, cluster.Labels)
		require.Nil(t, cluster.Spec.TTL)
		require.NotNil(t, e.controller.Deleted.Find(cluster))

		require.Empty(t, e.undelete(name, "dev"), "the same request again is no error")
		require.Contains(t, e.undelete(name, "second"), "is being undeleted as the Cluster dev")
		impostor := cluster.DeepCopy()
		impostor.Name = "second"
		require.Nil(t, e.controller.Deleted.Find(impostor))

		kcptest.Advance(retention + time.Second)
		record := e.controller.Deleted.Find(cluster)
		require.NotNil(t, record, "it does not expire while the Cluster waits for it")
		require.NoError(t, e.controller.Deleted.Discard(t.Context(), record))
		settle()
		require.Empty(t, names(t, e.deleted))
		e.requireNothingKept()
	})
}

func TestARefusedUndeleteSaysWhyAndCanBeAskedAgain(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		name := e.deleteCluster()
		e.createClusterObject("taken", v1alpha1.ClusterSpec{})
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Resource == "clusters" && r.Verb == "create" {
				return apierrors.NewForbidden(schema.GroupResource{}, "dev", errors.New("a webhook says no"))
			}
			return nil
		})
		require.Contains(t, e.undelete(name, "dev"), "kcp refuses the Cluster")
		e.kcp.Intercept(nil)
		require.Contains(t, e.undelete(name, "Not A Name"), "cannot be a Cluster's name")
		require.Contains(t, e.undelete(name, "taken"), "there is a Cluster taken")
		require.Nil(t, e.controller.Deleted.Find(kcptest.Get(t, e.clusters, "taken")))

		require.Empty(t, e.undelete(name, "free"))
		require.Equal(t, []string{"free", "taken"}, names(t, e.clusters))
	})
}
