package clusters

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/desired"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func TestWhichClustersClaimASpare(t *testing.T) {
	for name, test := range map[string]struct {
		spec   v1alpha1.ClusterSpec
		claims bool
	}{
		"an empty spec":        {claims: true},
		"a ttl":                {spec: v1alpha1.ClusterSpec{TTL: duration(time.Hour)}, claims: true},
		"another pod range":    {spec: v1alpha1.ClusterSpec{Networking: v1alpha1.Networking{PodCIDR: "10.50.0.0/16"}}},
		"another version":      {spec: v1alpha1.ClusterSpec{Version: oldPatch}},
		"another datastore":    {spec: v1alpha1.ClusterSpec{Datastore: v1alpha1.DatastorePostgres}},
		"secrets switched off": {spec: v1alpha1.ClusterSpec{Secrets: v1alpha1.Secrets{Enabled: new(false)}}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{spares: 1})
				spares := h.ids()
				require.Len(e, spares, 1)
				e.create("dev", test.spec)
				e.expectReady("dev", v1alpha1.ReasonServing)
				require.Equal(e, test.claims, spares[0] == e.id("dev"))
				kcptest.Advance(5 * time.Second)
				require.Len(e, h.ids(), 2, "the pool has one spare again")
			})
		})
	}
}

func TestThePoolOfSparesFollowsItsSettings(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{spares: 1, sleepingSpares: 1})
		kcptest.Advance(5 * time.Second)
		first := h.ids()
		require.Len(e, first, 2)
		require.NotEqual(e, h.keepers.isRunning(first[0]), h.keepers.isRunning(first[1]), "one sleeps")

		h.restart()
		require.Equal(e, first, h.ids())

		h.SetCatalog(e.catalog(newPatch))
		kcptest.Advance(5 * time.Second)
		require.Len(e, h.ids(), 2)
		require.NotContains(e, h.ids(), first[0])
		require.NotContains(e, h.ids(), first[1])

		h.options = options{}
		h.restart()
		require.Empty(e, h.ids())
	})
}

func TestEachSpareIsClaimedOnce(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{spares: 2})
		spares, names := h.ids(), []string{"a", "b", "c", "d", "e", "f"}
		for _, name := range names {
			kcptest.Create(e, e.clusters, &v1alpha1.Cluster{ObjectMeta: named(name)})
		}
		e.settle()
		ids, authorities := sets.New[state.ID](), sets.New[string]()
		for _, name := range names {
			keys, err := h.folder(name).Keys()
			require.NoError(e, err)
			ids.Insert(e.id(name))
			authorities.Insert(keys.ServerCA.Cert)
		}
		require.Len(e, ids, len(names))
		require.Len(e, authorities, len(names))
		require.True(e, len(spares) == 2 && ids.HasAll(spares...))
	})
}

func TestAClaimedSpareThatCannotWakeIsNotReady(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{sleepingSpares: 1})
		spares := h.ids()
		h.keepers.set(func() { h.keepers.hostFull = true })
		e.create("dev", v1alpha1.ClusterSpec{})
		require.Contains(e, spares, e.id("dev"))
		e.expectReady("dev", v1alpha1.ReasonHostFull)
		require.Equal(e, v1alpha1.ClusterProvisioning, e.get("dev").Status.Phase)
	})
}

func TestASpareWhoseClaimIsNotSavedGoesBackToThePool(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{spares: 1})
		s := &scope.Scope{Host: h.host, Cluster: &v1alpha1.Cluster{}}
		wanted := desired.Spare(h.host)
		// JSON has no form for such a year, so the record cannot be saved.
		wanted.Lifecycle, wanted.Restore.FirstSeen = state.Active, time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)
		require.Error(e, h.reconciler.createEmpty(e.Context(), s, wanted))
		require.Equal(e, []state.ID{wanted.ID}, h.ids(), "it did not claim the spare")
		require.True(e, h.reconciler.spares.Has(wanted))
		require.Zero(e, h.host.Store.Count())
	})
}

func TestAWorkspaceThatKeepsCreatingLeavesASpareToItsNeighbour(t *testing.T) {
	for name, hasNeighbour := range map[string]bool{"alone": false, "beside a neighbour": true} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{spares: 1})
				neighbour := kube.Clusters.On(e.kcp.Bind("neighbour"))
				if hasNeighbour {
					create(e, neighbour, &v1alpha1.Cluster{ObjectMeta: named("old")})
					kcptest.Advance(time.Minute)
				}
				// The workspace is always booting a cluster.
				release, err := permits.Boots(h.dir, h.host.Capacity).TryAcquire(state.NewID())
				require.NoError(e, err)
				defer release()

				for n := range 3 {
					kcptest.Advance(15 * time.Second)
					before, name := h.ids(), fmt.Sprint("ci-", n)
					e.create(name, v1alpha1.ClusterSpec{})
					require.Equal(e, n == 0 || !hasNeighbour, sets.New(before...).Has(e.id(name)), name)
				}
				before := h.ids()
				create(e, neighbour, &v1alpha1.Cluster{ObjectMeta: named("new")})
				got := state.ID(kcptest.Get(e, neighbour, "new").Status.ID)
				require.Equal(e, hasNeighbour, sets.New(before...).Has(got))
			})
		})
	}
}
