package clusters

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

var onPostgres = v1alpha1.ClusterSpec{Datastore: v1alpha1.DatastorePostgres}

// twoHosts starts the hosts a and b, with the cluster dev on a.
func twoHosts(e *env, spec v1alpha1.ClusterSpec) (a, b *testHost) {
	a = e.startHost(options{name: "a"})
	e.create("dev", spec)
	return a, e.startHost(options{name: "b"})
}

func (e *env) placement(name string) v1alpha1.PlacementSpec {
	return kcptest.Get(e, kube.Placements.On(e.kcp.Export()), string(e.get(name).UID)).Spec
}

func (e *env) drain(host string) {
	kcptest.Edit(e, kube.Hosts.On(e.kcp.Export()), host, func(h *v1alpha1.Host) { h.Spec.Drain = true })
	e.settle()
}

// lose stops a host, and returns when its Lease has expired.
func (h *testHost) lose() {
	h.stop()
	for _, id := range h.ids() {
		h.keepers.exit(id)
	}
	kcptest.Advance(30 * time.Second)
}

func TestEachClusterIsCreatedOnExactlyOneHost(t *testing.T) {
	run(t, func(e *env) {
		a, b := e.startHost(options{name: "a"}), e.startHost(options{name: "b"})
		for _, name := range []string{"1", "2", "3", "4"} {
			kcptest.Create(e, e.clusters, &v1alpha1.Cluster{ObjectMeta: named(name)})
		}
		e.settle()
		require.Len(e, append(a.ids(), b.ids()...), 4)

		e.create("pinned", v1alpha1.ClusterSpec{HostSelector: map[string]v1alpha1.LabelValue{"name": "b"}})
		require.Equal(e, "b", e.get("pinned").Status.Host)
		require.Equal(e, string(e.id("pinned")), e.placement("pinned").ID)
	})
}

func TestALostHostsClusterOnPostgresFailsOver(t *testing.T) {
	run(t, func(e *env) {
		a, b := twoHosts(e, onPostgres)
		before, oldLogin := a.record("dev"), e.postgres.logins()[e.id("dev")]
		a.lose()

		e.expectReady("dev", v1alpha1.ReasonServing)
		require.Equal(e, "b", e.get("dev").Status.Host)
		require.Equal(e, before.AdminCertificates, b.record("dev").AdminCertificates)
		login, err := b.folder("dev").DatabaseLogin()
		require.NoError(e, err)
		require.Greater(e, login.Epoch, oldLogin.Epoch)
		require.NotZero(e, login.NotBefore, "the old keeper may still be answering")
		require.ErrorIs(e, e.postgres.Push(e.Context(), a.folder("dev"), nil), postgres.ErrFenced)

		a.start()
		require.Empty(e, a.ids())
		require.Equal(e, "b", e.placement("dev").Host)
	})
}

func TestWhyALostHostsClusterDoesNotFailOver(t *testing.T) {
	for name, test := range map[string]struct {
		spec    v1alpha1.ClusterSpec
		prepare func(*env)
		message string
	}{
		"it is on SQLite": {prepare: func(*env) {}, message: "SQLite"},
		"the other host is drained": {
			spec: onPostgres, prepare: func(e *env) { e.drain("b") }, message: "no host available",
		},
		"the server is down": {
			spec: onPostgres, prepare: func(e *env) { e.postgres.setDown(true) }, message: "PostgreSQL",
		},
		"its database is missing": {
			spec: onPostgres, message: "has no database",
			prepare: func(e *env) { require.NoError(e, e.postgres.Drop(e.Context(), e.id("dev"), 99)) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				a, b := twoHosts(e, test.spec)
				test.prepare(e)
				a.lose()
				e.expectReady("dev", v1alpha1.ReasonHostLost, "host a", test.message)
				require.Empty(e, b.ids())

				e.postgres.setDown(false)
				if test.spec.Datastore == "" {
					a.start()
					e.expectReady("dev", v1alpha1.ReasonServing)
				}
			})
		})
	}
}

func TestAHostWhoseLeaseHasExpiredLeavesItsClustersAlone(t *testing.T) {
	run(t, func(e *env) {
		a, _ := twoHosts(e, v1alpha1.ClusterSpec{})
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Resource == "leases" && r.Name == "a" {
				return errors.New("etcd is slow")
			}
			return nil
		})
		kcptest.Advance(30 * time.Second)
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Power = v1alpha1.PowerOn })
		e.expectReady("dev", v1alpha1.ReasonHostLost)
		require.Equal(e, v1alpha1.PowerAuto, a.record("dev").Power)

		e.kcp.Intercept(nil)
		kcptest.Advance(10 * time.Second)
		e.expectReady("dev", v1alpha1.ReasonServing)
		require.Equal(e, v1alpha1.PowerOn, a.record("dev").Power)
	})
}

func TestAClusterMovesWithItsData(t *testing.T) {
	for name, cause := range map[string]func(*env){
		"its host is drained": func(e *env) { e.drain("a") },
		"its selector changes": func(e *env) {
			e.edit("dev", func(c *v1alpha1.Cluster) {
				c.Spec.HostSelector = map[string]v1alpha1.LabelValue{"name": "b"}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				a, b := twoHosts(e, v1alpha1.ClusterSpec{})
				a.write("dev", "precious")
				id := e.id("dev")
				cause(e)
				e.expect("dev", v1alpha1.ConditionPlaced, v1alpha1.ReasonPlaced, "host b")
				e.expectReady("dev", v1alpha1.ReasonServing)
				require.Equal(e, "precious", b.read("dev"))
				require.Empty(e, a.ids())
				require.True(e, b.keepers.isRunning(id) && !a.keepers.isRunning(id))
			})
		})
	}
}

func TestAClusterThatCannotMoveGoesOnServing(t *testing.T) {
	for name, test := range map[string]struct {
		obstruct, clear func(*env, *testHost)
		boots           int
	}{
		"the target cannot reach the source": {
			obstruct: func(e *env, _ *testHost) { e.peers.dirs.Delete("a") },
			clear:    func(e *env, a *testHost) { e.peers.dirs.Store("a", a.dir) },
			boots:    1,
		},
		"the copy is cut short": {
			obstruct: func(e *env, _ *testHost) { e.peers.cutAfter.Store(2000) },
			clear:    func(e *env, _ *testHost) { e.peers.cutAfter.Store(0) },
			boots:    2,
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				a, b := twoHosts(e, v1alpha1.ClusterSpec{})
				a.write("dev", "precious")
				test.obstruct(e, a)
				e.drain("a")
				kcptest.Advance(time.Minute)
				e.expect("dev", v1alpha1.ConditionPlaced, v1alpha1.ReasonMoving, "serves there")
				require.True(e, a.keepers.isRunning(e.id("dev")))
				require.Equal(e, test.boots, a.keepers.bootCount())
				require.Empty(e, b.ids())

				test.clear(e, a)
				kcptest.Advance(2 * time.Minute)
				require.Equal(e, "precious", b.read("dev"))
			})
		})
	}
}

func TestAClusterStaysOnADrainedHostThatIsTheOnlyOne(t *testing.T) {
	for name, hostOptions := range map[string]options{"one host": {}, "several hosts": {name: "a"}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				e.startHost(hostOptions)
				e.create("dev", v1alpha1.ClusterSpec{})
				e.drain("a")
				e.expect("dev", v1alpha1.ConditionPlaced, v1alpha1.ReasonNoHost, "being drained", "stays there")
				e.expectReady("dev", v1alpha1.ReasonServing)
			})
		})
	}
}

func TestTheHostWithTheDataWinsOverARestoredPlacement(t *testing.T) {
	run(t, func(e *env) {
		a, b := twoHosts(e, v1alpha1.ClusterSpec{})
		old := e.placement("dev")
		e.drain("a")
		b.write("dev", "since the move")
		a.stop()
		placements := kube.Placements.On(e.kcp.Export())
		kcptest.Edit(e, placements, string(e.get("dev").UID), func(p *v1alpha1.Placement) { p.Spec = old })
		e.settle()
		require.Equal(e, "b", e.placement("dev").Host)
		require.Equal(e, "since the move", b.read("dev"))
	})
}

func TestASingleHostDoesNotTakeADatabaseBackFromItsCopy(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", onPostgres)
		login, _ := h.folder("dev").DatabaseLogin()
		theirs, err := e.postgres.Fence(e.Context(), e.id("dev"), login.Epoch+1)
		require.NoError(e, errors.Join(err, h.folder("dev").MarkFenced(login)))
		h.restart()
		e.expectReady("dev", v1alpha1.ReasonHostError)
		require.Equal(e, theirs.Password, e.postgres.logins()[e.id("dev")].Password)

		require.NoError(e, os.Remove(h.folder("dev").File("database.json")))
		kcptest.Advance(maxBackoff)
		e.expectReady("dev", v1alpha1.ReasonServing)
	})
}

// The next two tests are the two sides of a race between a host that creates a cluster and one that finalizes its
// Cluster.
func TestNoClusterIsCreatedForAClusterThatWasDeletedWhileItWasPlaced(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{name: "a"})
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Verb == "create" && r.Resource == "placements" {
				return e.clusters.Delete(context.Background(), "dev", "")
			}
			return nil
		})
		e.create("dev", v1alpha1.ClusterSpec{})
		require.Nil(e, e.get("dev"))
		h.vaults.retired.Range(func(id, _ any) bool { return assert.Fail(e, "a cluster was created", id) })
	})
}

func TestAClusterThatWasPlacedUnseenKeepsItsFinalizer(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{name: "a"})
		s := &scope.Scope{Host: h.host, Cluster: &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{UID: "uid"}}}
		require.NoError(e, h.reconciler.placer.DeletePlacement(e.Context(), s))
		kcptest.Create(e, kube.Placements.On(e.kcp.Export()), &v1alpha1.Placement{ObjectMeta: named("uid")})
		require.ErrorIs(e, h.reconciler.placer.DeletePlacement(e.Context(), s), reconcile.ErrRetry)
	})
}
