package clusters

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

func TestANewClusterBecomesReadyAndThenNothingIsWritten(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})

		cluster, record := e.get("dev"), h.record("dev")
		e.expectReady("dev", v1alpha1.ReasonServing)
		e.expect("dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent)
		e.expect("dev", v1alpha1.ConditionKubeconfigReady, v1alpha1.ReasonIssued)
		require.Equal(e, cluster.Generation, cluster.Status.ObservedGeneration)
		require.Contains(e, cluster.Finalizers, v1alpha1.ClusterFinalizer)
		require.Equal(e, string(cluster.UID), record.Owner.UID)
		require.Equal(e, stable, cluster.Status.Version)
		require.Equal(e, "grant", record.Secrets.Grant)

		kcptest.Advance(time.Minute) // the mount times out, as this kcp opens none
		e.expect("dev", v1alpha1.ConditionMounted, v1alpha1.ReasonMountsOff)
		before := e.get("dev").ResourceVersion
		h.restart()
		require.Equal(e, before, e.get("dev").ResourceVersion)
		require.Equal(e, record, h.record("dev"))
		require.Equal(e, 1, h.keepers.bootCount())
	})
}

func TestWhyAClusterIsNotCreated(t *testing.T) {
	type spec = v1alpha1.ClusterSpec
	for name, test := range map[string]struct {
		spec    spec
		policy  *v1alpha1.PolicySpec
		reason  string
		message []string
	}{
		"an unknown version": {
			spec: spec{Version: "v9.9.9"}, reason: v1alpha1.ReasonUnknownVersion, message: []string{stable},
		},
		"an unknown channel": {
			spec: spec{Channel: "x"}, reason: v1alpha1.ReasonUnknownChannel, message: []string{"stable, next"},
		},
		"no host with its labels": {
			spec:   spec{HostSelector: map[string]v1alpha1.LabelValue{"zone": "b"}},
			reason: v1alpha1.ReasonNoHost, message: []string{"zone=b"},
		},
		"a channel that a Policy leaves out": {
			policy: &v1alpha1.PolicySpec{Channels: []string{"next"}},
			reason: v1alpha1.ReasonPolicyLimit, message: []string{"only the channels next", "spec.channel"},
		},
		"a version that a Policy leaves out": {
			spec: spec{Version: stable}, policy: &v1alpha1.PolicySpec{Channels: []string{"next"}},
			reason: v1alpha1.ReasonPolicyLimit, message: []string{"spec.version"},
		},
		"no ttl under maxTTL": {
			policy: &v1alpha1.PolicySpec{MaxTTL: duration(time.Hour)},
			reason: v1alpha1.ReasonPolicyLimit, message: []string{"maxTTL", "1h"},
		},
		"maxClusters": {
			policy: &v1alpha1.PolicySpec{MaxClusters: new(int64(0))},
			reason: v1alpha1.ReasonPolicyLimit, message: []string{"maxClusters", "the operator"},
		},
		"a Snapshot that does not exist yet": {
			spec: spec{From: v1alpha1.Source{Snapshot: "later"}}, reason: v1alpha1.ReasonSnapshotNotFound,
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{})
				if test.policy != nil {
					e.policy("team", *test.policy)
				}
				e.create("dev", test.spec)
				e.expectReady("dev", test.reason, test.message...)
				require.Equal(e, v1alpha1.ClusterPending, e.get("dev").Status.Phase)
				require.Empty(e, h.ids())

				remove(e, e.clusters, "dev")
				require.Nil(e, e.get("dev"))
			})
		})
	}
}

func TestAWaitingClusterStartsByItself(t *testing.T) {
	for name, test := range map[string]struct {
		host         options
		policy       *v1alpha1.PolicySpec
		spec         v1alpha1.ClusterSpec
		reason       string
		removeReason func(*env, *testHost)
	}{
		"when the host has room": {host: options{maxClusters: 1}, reason: v1alpha1.ReasonNoHost},
		"when the Policy has room": {
			policy: &v1alpha1.PolicySpec{MaxClusters: new(int64(1))}, reason: v1alpha1.ReasonPolicyLimit,
		},
		"when the catalog gains its channel": {
			spec: v1alpha1.ClusterSpec{Channel: "new"}, reason: v1alpha1.ReasonUnknownChannel,
			removeReason: func(e *env, h *testHost) {
				versions := e.catalog(stable)
				versions.Channels = append(versions.Channels, catalog.Channel{Name: "new", Version: stable})
				h.SetCatalog(versions)
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(test.host)
				if test.policy != nil {
					e.policy("team", *test.policy)
				}
				e.create("first", v1alpha1.ClusterSpec{})
				e.create("second", test.spec)
				e.expectReady("second", test.reason)
				if test.removeReason != nil {
					test.removeReason(e, h)
				} else {
					remove(e, e.clusters, "first")
				}
				kcptest.Advance(maxBackoff)
				e.expectReady("second", v1alpha1.ReasonServing)
			})
		})
	}
}

func TestASlowCreateHoldsUpNoOtherAndStillCounts(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{maxClusters: 2})
		assign := func(uid types.UID, create func() error) error {
			s := &scope.Scope{Host: h.host, Cluster: &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{UID: uid}}}
			return h.reconciler.placer.Assign(e.Context(), s, create)
		}
		// Each of these runs while the one before is still being created.
		err := assign("first", func() error {
			return assign("second", func() error {
				return assign("third", func() error { return errors.New("it was created past --max-clusters") })
			})
		})
		require.ErrorIs(e, err, reconcile.ErrRetry)
		require.Zero(e, h.host.Store.Count())
	})
}

func TestAClusterWhoseDataIsMissingIsNeverStartedEmpty(t *testing.T) {
	for name, spec := range map[string]v1alpha1.ClusterSpec{
		"its folder": {}, "its database": {Datastore: v1alpha1.DatastorePostgres},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{})
				e.create("dev", spec)
				id, folder := e.id("dev"), h.folder("dev")
				h.stop()
				h.keepers.exit(id)
				putBack := func() error { return os.Rename(h.dir.Path("aside"), string(folder)) }
				if e.postgres.lose(id) {
					login, _ := folder.DatabaseLogin()
					require.NoError(e, folder.MarkFenced(login)) // as the keeper does when it is refused
					putBack = func() error { return nil }
				} else {
					require.NoError(e, os.Rename(string(folder), h.dir.Path("aside")))
				}
				h.start()
				e.expectReady("dev", v1alpha1.ReasonDataMissing, "never started empty")
				require.False(e, h.keepers.isRunning(id))
				require.Empty(e, e.postgres.logins())

				require.NoError(e, putBack())
				kcptest.Advance(2 * maxBackoff)
				require.Equal(e, []state.ID{id}, h.ids())
				require.Equal(e, spec.Datastore == "", h.keepers.isRunning(id))
			})
		})
	}
}

func TestAHostsFailureIsReportedWithoutClaimingTheSpec(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{Datastore: v1alpha1.DatastorePostgres})
		e.postgres.setDown(true)
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.RestartedAt = "now" })
		e.expectReady("dev", v1alpha1.ReasonDatastoreUnavailable)
		require.EqualValues(e, 1, e.get("dev").Status.ObservedGeneration)

		e.create("new", v1alpha1.ClusterSpec{Datastore: v1alpha1.DatastorePostgres})
		e.expectReady("new", v1alpha1.ReasonDatastoreUnavailable)
		require.Len(e, h.ids(), 1)

		e.postgres.setDown(false)
		kcptest.Advance(maxBackoff)
		e.expectReady("dev", v1alpha1.ReasonServing)
		e.expectReady("new", v1alpha1.ReasonServing)
		require.EqualValues(e, 2, e.get("dev").Status.ObservedGeneration)
	})
}

func TestAForgedStatusIsPutRight(t *testing.T) {
	run(t, func(e *env) {
		e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})
		e.create("other", v1alpha1.ClusterSpec{})
		own := e.get("dev").Status
		kcptest.Edit(e, e.clusters, "dev", func(c *v1alpha1.Cluster) { c.Status = e.get("other").Status }, "status")
		e.settle()
		require.Equal(e, own.ID, e.get("dev").Status.ID)
		require.Equal(e, own.URL, e.get("dev").Status.URL)
	})
}

func TestANameGoesToTheFirstClusterThatAsks(t *testing.T) {
	for name, hostOptions := range map[string]options{"one host": {}, "several hosts": {name: "a"}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(hostOptions)
				spec := v1alpha1.ClusterSpec{TLSSANs: []string{"api.example.com", "192.0.2.7"}}
				e.create("first", spec)
				e.create("second", spec)
				e.expect("second", v1alpha1.ConditionUpToDate, v1alpha1.ReasonNameTaken, "api.example.com")
				require.Contains(e, h.record("second").ServerNames, "192.0.2.7")

				e.edit("first", func(c *v1alpha1.Cluster) { c.Spec.TLSSANs = nil })
				kcptest.Advance(maxBackoff)
				holder, err := h.dir.Names().Resolve("api.example.com")
				require.NoError(e, err)
				require.Equal(e, e.id("second"), holder)
			})
		})
	}
}
