package clusters

import (
	"bytes"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

// forceDelete removes the Cluster dev without its finalizer having run.
func (e *env) forceDelete() {
	kcptest.Edit(e, e.clusters, "dev", func(c *v1alpha1.Cluster) { c.Finalizers = nil })
	require.NoError(e, e.clusters.Delete(e.Context(), "dev", ""))
}

// isMarkProvisioned reports whether a request is the patch that markProvisioned sends.
func isMarkProvisioned(r kcptest.Request) bool {
	return r.Verb == "patch" && bytes.Contains(r.Body, []byte(v1alpha1.ProvisionedAnnotation))
}

// deleteBeforeMarkProvisioned force-deletes dev just before markProvisioned, and then runs the callbacks.
func (e *env) deleteBeforeMarkProvisioned(callbacks ...func()) {
	e.kcp.Intercept(func(r kcptest.Request) error {
		if isMarkProvisioned(r) {
			e.kcp.Intercept(nil)
			e.forceDelete()
			for _, f := range callbacks {
				f()
			}
		}
		return nil
	})
}

func TestAClusterDeletedDuringItsCreationLeavesNothing(t *testing.T) {
	onPostgres := v1alpha1.ClusterSpec{Datastore: v1alpha1.DatastorePostgres}
	for name, test := range map[string]struct {
		host options
		spec v1alpha1.ClusterSpec
	}{
		"a new cluster":    {},
		"a claimed spare":  {host: options{spares: 1}},
		"on PostgreSQL":    {spec: onPostgres},
		"on several hosts": {host: options{name: "a"}, spec: onPostgres},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(test.host)
				var created []state.ID
				e.deleteBeforeMarkProvisioned(func() { created = h.ids() })
				cluster := kcptest.Create(e, e.clusters, &v1alpha1.Cluster{ObjectMeta: named("dev"), Spec: test.spec})
				e.settle()

				require.Len(e, created, 1)
				require.NotContains(e, h.ids(), created[0])
				require.False(e, h.keepers.isRunning(created[0]))
				require.Empty(e, e.postgres.logins())
				require.Empty(e, e.deletedClusters())
				require.Nil(e, kcptest.Get(e, kube.Placements.On(e.kcp.Export()), string(cluster.UID)))
			})
		})
	}
}

func TestACloneDeletedDuringItsCreationIsKept(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("source", v1alpha1.ClusterSpec{})
		e.snapshot("source", "golden")
		var created []state.ID
		e.deleteBeforeMarkProvisioned(func() { created = h.ids() })
		e.create("dev", v1alpha1.ClusterSpec{From: v1alpha1.Source{Snapshot: "golden"}})
		require.Nil(e, e.get("dev"))
		require.Len(e, created, 2)
		require.ElementsMatch(e, created, h.ids(), "the clone may be the only copy of its data")
	})
}

func TestWhenACreationIsNotUndone(t *testing.T) {
	failMarkProvisioned := func(e *env) {
		e.kcp.Intercept(func(r kcptest.Request) error {
			if isMarkProvisioned(r) {
				return errors.New("etcd is full")
			}
			return nil
		})
	}
	for name, test := range map[string]struct {
		beforeCreating, afterCreating func(*env)
		want                          state.Lifecycle
	}{
		"the Cluster still exists": {beforeCreating: failMarkProvisioned, want: state.Active},
		"kcp does not say whether it exists": {
			beforeCreating: func(e *env) {
				e.deleteBeforeMarkProvisioned(func() { e.failRequests("get", "clusters") })
			},
			want: state.Active,
		},
		"it goes during a later reconciliation": {
			beforeCreating: failMarkProvisioned,
			afterCreating:  func(e *env) { e.deleteBeforeMarkProvisioned() },
			want:           state.Orphaned,
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{})
				test.beforeCreating(e)
				e.create("dev", v1alpha1.ClusterSpec{})
				if test.afterCreating != nil {
					test.afterCreating(e)
				}
				kcptest.Advance(maxBackoff)

				// A wrongly removed cluster may have been replaced, so look for each one whose tokens were revoked.
				h.vaults.retired.Range(func(id, _ any) bool {
					require.Contains(e, h.ids(), id, "a cluster has been removed")
					return true
				})
				require.Len(e, h.ids(), 1)
				record, err := h.dir.Cluster(h.ids()[0]).Load()
				require.NoError(e, err)
				require.Equal(e, test.want, record.Lifecycle)
			})
		})
	}
}
