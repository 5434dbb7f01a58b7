package clusters

import (
	"context"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func (e *env) deletedClusters() []*v1alpha1.DeletedCluster {
	all, err := kube.DeletedClusters.On(e.workspace).List(context.Background(), metav1.ListOptions{})
	require.NoError(e, err)
	return all
}

func (e *env) undelete(name string) {
	kept := e.deletedClusters()
	require.Len(e, kept, 1)
	kcptest.Edit(e, kube.DeletedClusters.On(e.workspace), kept[0].Name, func(d *v1alpha1.DeletedCluster) {
		d.Annotations[v1alpha1.UndeleteAsAnnotation] = name
	})
	e.settle()
}

func TestWhatADeletionKeeps(t *testing.T) {
	for name, test := range map[string]struct {
		host        options
		spec        v1alpha1.ClusterSpec
		annotations map[string]string
		kept        int
	}{
		"by default":        {kept: 1},
		"with no retention": {host: options{noRetention: true}},
		"when purged":       {annotations: map[string]string{v1alpha1.PurgeAnnotation: "true"}},
		"on PostgreSQL": {
			host: options{noRetention: true}, spec: v1alpha1.ClusterSpec{Datastore: v1alpha1.DatastorePostgres},
		},
		"on several hosts": {host: options{name: "a"}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(test.host)
				create(e, e.clusters, &v1alpha1.Cluster{
					ObjectMeta: metav1.ObjectMeta{Name: "dev", Annotations: test.annotations}, Spec: test.spec,
				})
				id, uid := e.id("dev"), e.get("dev").UID
				remove(e, e.clusters, "dev")

				require.Nil(e, e.get("dev"))
				require.Len(e, e.deletedClusters(), test.kept)
				require.Empty(e, h.ids())
				require.Empty(e, e.postgres.logins())
				require.False(e, h.keepers.isRunning(id))
				require.Nil(e, kcptest.Get(e, e.secrets(), "dev-kubeconfig"))
				require.Nil(e, kcptest.Get(e, kube.Placements.On(e.kcp.Export()), string(uid)))
				_, retired := h.vaults.retired.Load(id)
				require.True(e, retired)
			})
		})
	}
}

func TestADeletionWaitsForTheClustersMachines(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})
		h.nodePools.machine.Store(&state.Machine{Name: "m", Message: "it is locked"})
		remove(e, e.clusters, "dev")
		e.expectReady("dev", v1alpha1.ReasonDeleting, "machine m", "it is locked")
		h.nodePools.machine.Store(nil)
		kcptest.Advance(maxBackoff)
		require.Nil(e, e.get("dev"))
	})
}

func TestADeletionGoesAheadWhenItsStatusCannotBeWritten(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})
		e.failRequests("update", "clusters/status")
		remove(e, e.clusters, "dev")
		require.Nil(e, e.get("dev"))
		require.Empty(e, h.ids())
	})
}

func TestADeletionFirstTakesTheSnapshotsThatWereAskedFor(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{noRetention: true})
		e.create("dev", v1alpha1.ClusterSpec{})
		h.write("dev", "last words")
		h.stop()
		e.snapshot("dev", "last")
		remove(e, e.clusters, "dev")
		h.start()
		require.Nil(e, e.get("dev"))
		e.create("copy", v1alpha1.ClusterSpec{From: v1alpha1.Source{Snapshot: "last"}})
		require.Equal(e, "last words", h.read("copy"))
	})
}

func TestDataStaysUnlessTheFinalizerRemovesIt(t *testing.T) {
	for name, test := range map[string]struct {
		kcpAnswers bool
		want       state.Lifecycle
	}{
		"kcp says that the Cluster has gone": {kcpAnswers: true, want: state.Orphaned},
		"kcp does not answer":                {want: state.Active},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{})
				e.create("dev", v1alpha1.ClusterSpec{})
				id := e.id("dev")
				h.stop()
				e.edit("dev", func(c *v1alpha1.Cluster) { c.Finalizers = nil })
				remove(e, e.clusters, "dev")
				if !test.kcpAnswers {
					e.failRequests("get", "clusters")
				}
				h.start()
				e.create("dev", v1alpha1.ClusterSpec{})

				old, err := h.dir.Cluster(id).Load()
				require.NoError(e, err)
				require.Equal(e, test.want, old.Lifecycle)
				require.Equal(e, test.want == state.Active, h.keepers.isRunning(id))
				e.kcp.Intercept(nil)
				e.expectReady("dev", v1alpha1.ReasonServing)
				require.NotEqual(e, id, e.id("dev"), "a new Cluster of that name is a new cluster")
			})
		})
	}
}

func TestAClusterMissingFromTheCacheKeepsServing(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})
		h.stop()
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Workspace == "*" && r.Resource == "clusters" {
				r.Name = "another" // narrows the list and the watch, so that the informer misses dev
			}
			return nil
		})
		h.start()
		kcptest.Advance(maxBackoff)

		require.Empty(e, h.host.KCP.Cache.Clusters("team"))
		require.Equal(e, state.Active, h.record("dev").Lifecycle)
		require.True(e, h.keepers.isRunning(e.id("dev")))
	})
}

func TestADamagedClusterIsKeptUntilItHasBeenRepaired(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})
		keys := h.folder("dev").File("keys.json")
		require.NoError(e, os.Rename(keys, keys+".aside"))
		remove(e, e.clusters, "dev")
		require.Nil(e, e.get("dev"))
		require.Len(e, h.ids(), 1)
		require.Contains(e, e.event(v1alpha1.ReasonDataMissing).Message, "the host keeps them")

		require.NoError(e, os.Rename(keys+".aside", keys))
		h.restart()
		require.Empty(e, h.ids())
		require.Len(e, e.deletedClusters(), 1)
	})
}

func TestAnUndeleteBringsBackTheDataAndWhatWasNotRevoked(t *testing.T) {
	deleteSecret := func(e *env) { remove(e, e.secrets(), "dev-kubeconfig") }
	for name, test := range map[string]struct {
		delete     func(*env, *testHost)
		stillValid bool
	}{
		"a plain deletion": {stillValid: true, delete: func(e *env, _ *testHost) { remove(e, e.clusters, "dev") }},
		"a foreground deletion, in which the garbage collector deletes the Secret": {
			stillValid: true,
			delete: func(e *env, _ *testHost) {
				e.edit("dev", func(c *v1alpha1.Cluster) {
					c.Finalizers = append(c.Finalizers, metav1.FinalizerDeleteDependents)
				})
				e.failRequests("list", "snapshots") // which holds the finalizer back
				remove(e, e.clusters, "dev")
				deleteSecret(e)
				e.kcp.Intercept(nil)
				kcptest.Advance(maxBackoff)
				e.edit("dev", func(c *v1alpha1.Cluster) { c.Finalizers = nil })
			},
		},
		"the Secret was deleted first, unseen": {delete: func(e *env, h *testHost) {
			h.stop()
			deleteSecret(e)
			remove(e, e.clusters, "dev")
			h.start()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{})
				e.create("dev", v1alpha1.ClusterSpec{})
				h.write("dev", "precious")
				before := h.record("dev")
				test.delete(e, h)
				e.undelete("dev")

				e.expectReady("dev", v1alpha1.ReasonServing)
				require.Equal(e, before.ID, e.id("dev"))
				require.Equal(e, "precious", h.read("dev"))
				require.Empty(e, e.deletedClusters())
				old := before.AdminCertificates[0].Fingerprint
				require.Equal(e, test.stillValid, slices.Contains(adminFingerprints(h), old))

				deleteSecret(e)
				require.Len(e, adminFingerprints(h), 1)
				require.NotContains(e, adminFingerprints(h), old)
			})
		})
	}
}
