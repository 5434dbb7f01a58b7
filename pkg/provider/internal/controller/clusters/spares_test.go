package clusters

import (
	"fmt"
	"slices"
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
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/spares"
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
		require.True(e, h.reconciler.spares.Has(spares.Request{Record: wanted}))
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

func (h *testHost) preparedSpares() []state.ID {
	return slices.DeleteFunc(h.ids(), func(id state.ID) bool {
		record, err := h.dir.Cluster(id).Load()
		require.NoError(h.env, err)
		return record.Lifecycle != state.Prepared
	})
}

// createAndPurge creates clusters, which it deletes again, and gives the pool time to follow.
func (e *env) createAndPurge(count int, spec v1alpha1.ClusterSpec) {
	for range count {
		e.create("job", spec)
		e.expectReady("job", v1alpha1.ReasonServing)
		remove(e, e.clusters, "job")
	}
	kcptest.Advance(10 * time.Second)
}

func TestThePoolOfSparesFollowsTheDemand(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{spares: 1, maxSpares: 4, noRetention: true})
		e.createAndPurge(3, v1alpha1.ClusterSpec{})
		require.Len(e, h.ids(), 3)
		h.restart()
		kcptest.Advance(time.Minute)
		require.Len(e, h.ids(), 3, "a new provider keeps what the demand has led to")

		e.createAndPurge(6, v1alpha1.ClusterSpec{})
		require.Len(e, h.ids(), 4)
		kcptest.Advance(5 * time.Hour)
		require.Len(e, h.ids(), 1)
	})
}

func TestSparesLeaveTheHostsMemoryToClusters(t *testing.T) {
	run(t, func(e *env) {
		roomForOne := func(s *scope.Settings) { s.Capacity.Awake = 1 }
		h := e.startHost(options{maxSpares: 4, noRetention: true, settings: roomForOne})
		release, err := permits.Awake(h.dir, h.host.Capacity).TryAcquire(state.NewID())
		require.NoError(e, err)
		e.createAndPurge(2, v1alpha1.ClusterSpec{})
		require.Empty(e, h.ids())
		release()
		e.settle()
		require.NotEmpty(e, h.ids())
	})
}

func TestWhichTemplatesGetSpares(t *testing.T) {
	for name, test := range map[string]struct {
		template string
		uses     int
		prepared bool
	}{
		"used twice":           {withChart("1.0.0"), 2, true},
		"used once":            {withChart("1.0.0"), 1, false},
		"a version with a v":   {withChart("v1.0.0-rc.1"), 2, true},
		"a range of versions":  {withChart("^1.0.0"), 2, false},
		"a minor version":      {withChart("1.0"), 2, false},
		"manifests from a URL": {`{content: [{name: app, manifestsURL: "https://charts.invalid/a.yaml"}]}`, 2, false},
		"only settings":        {`{cluster: {apiServer: {featureGates: {Some: true}}}}`, 2, true},
		"nothing to prepare":   {`{cluster: {ttl: 1h}}`, 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{maxSpares: 1, noRetention: true})
				e.template(e.workspace, "app", test.template)
				e.createAndPurge(test.uses, fromTemplate("app"))
				prepared := h.preparedSpares()
				require.Equal(e, test.prepared, len(prepared) == 1)

				e.create("dev", fromTemplate("app"))
				e.expectTemplate(v1alpha1.ReasonApplied)
				require.Equal(e, test.prepared, slices.Contains(prepared, e.id("dev")))
			})
		})
	}
}

func TestWhoCannotClaimAPreparedSpare(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{maxSpares: 1, noRetention: true})
		e.template(e.kcp.Export(), "app", withChart("1.0.0"))
		e.createAndPurge(2, fromTemplate("app"))
		prepared := h.preparedSpares()
		require.Len(e, prepared, 1)
		record, err := h.dir.Cluster(prepared[0]).Load()
		require.NoError(e, err)
		require.Empty(e, record.AdminCertificates)
		require.Equal(e, state.Secrets{Enabled: true, ESO: record.Secrets.ESO}, record.Secrets)

		neighbour := kube.Clusters.On(e.kcp.Bind("neighbour"))
		create(e, neighbour, &v1alpha1.Cluster{ObjectMeta: named("theirs"), Spec: fromTemplate("app")})
		require.NotContains(e, []string{"", string(prepared[0])}, kcptest.Get(e, neighbour, "theirs").Status.ID)
		e.template(e.kcp.Export(), "app", withChart("2.0.0"))
		e.create("newer", fromTemplate("app"))
		e.create("empty", v1alpha1.ClusterSpec{})
		require.NotContains(e, []state.ID{e.id("newer"), e.id("empty")}, prepared[0])
	})
}

func TestSparesOfASnapshot(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{maxSpares: 4, noRetention: true})
		e.create("source", v1alpha1.ClusterSpec{})
		h.write("source", "first")
		e.snapshot("source", "seed")
		clone := v1alpha1.ClusterSpec{From: v1alpha1.Source{Snapshot: "seed"}}
		e.createAndPurge(2, clone)
		prepared := h.preparedSpares()
		require.Len(e, prepared, 2)

		authorities := sets.New[string]()
		for _, name := range []string{"a", "b"} {
			e.create(name, clone)
			e.expect(name, v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
			require.Contains(e, prepared, e.id(name))
			require.Equal(e, "first", h.read(name))
			keys, err := h.folder(name).Keys()
			require.NoError(e, err)
			authorities.Insert(keys.ServerCA.Cert)
		}
		require.Len(e, authorities, 2)

		e.Log("another Snapshot of the same name is another source, and a deleted one leaves no copy")
		kcptest.Advance(10 * time.Second)
		prepared = h.preparedSpares()
		require.NotEmpty(e, prepared)
		h.write("source", "second")
		remove(e, kube.Snapshots.On(e.workspace), "seed")
		e.snapshot("source", "seed")
		e.create("c", clone)
		require.Equal(e, "second", h.read("c"))
		require.Empty(e, h.preparedSpares())
	})
}

func TestPreparedSparesCountAgainstTheWorkspacesLimits(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{maxSpares: 4, noRetention: true})
		e.policy("three", v1alpha1.PolicySpec{MaxClusters: new(int64(3))})
		e.template(e.workspace, "app", withChart("1.0.0"))
		e.createAndPurge(4, fromTemplate("app"))
		require.Len(e, h.preparedSpares(), 2, "they leave room for one cluster")
		require.EqualValues(e, 2, *h.clusterQuota().Used)
		require.EqualValues(e, 2, h.clusterQuota().UsedBySpares)

		for _, name := range []string{"a", "b", "c"} {
			e.create(name, v1alpha1.ClusterSpec{})
			kcptest.Advance(5 * time.Second)
			e.expectReady(name, v1alpha1.ReasonServing)
		}
		require.Empty(e, h.preparedSpares())
	})
}

func TestPreparedSparesCauseNoQuotaWarning(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{maxSpares: 4, noRetention: true})
		e.policy("five", v1alpha1.PolicySpec{MaxClusters: new(int64(5))})
		e.template(e.workspace, "app", withChart("1.0.0"))
		e.createAndPurge(4, fromTemplate("app"))
		require.Len(e, h.preparedSpares(), 4)
		require.Equal(e, v1alpha1.ReasonBelowLimits, h.clusterQuota().State)
	})
}

func (h *testHost) clusterQuota() v1alpha1.QuotaLimit {
	report, _ := h.host.Policies.Report("team")
	return report.Limits[slices.IndexFunc(report.Limits, func(l v1alpha1.QuotaLimit) bool {
		return l.Name == v1alpha1.LimitClusters
	})]
}

func TestPreparedSparesThatAreDiscarded(t *testing.T) {
	for name, event := range map[string]func(*env, *testHost){
		"nobody uses the template any more": func(*env, *testHost) { kcptest.Advance(5 * time.Hour) },
		"the provider restarts":             func(_ *env, h *testHost) { h.restart() },
		"the template is edited": func(e *env, _ *testHost) {
			e.template(e.workspace, "app", withChart("2.0.0"))
		},
		"the template is deleted": func(e *env, _ *testHost) {
			require.NoError(e, kube.ClusterTemplates.On(e.workspace).Delete(e.Context(), "app", ""))
		},
		"it never gets ready": func(_ *env, h *testHost) {
			h.keepers.set(func() { h.keepers.installHangs = true })
			kcptest.Advance(5 * time.Minute)
		},
		"the content fails": func(_ *env, h *testHost) {
			h.keepers.set(func() { h.keepers.installError = "no such chart" })
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{maxSpares: 1, noRetention: true})
				e.template(e.workspace, "app", withChart("1.0.0"))
				e.createAndPurge(2, fromTemplate("app"))
				require.Len(e, h.ids(), 1)
				boots := h.keepers.bootCount()
				event(e, h)
				kcptest.Advance(time.Minute)
				require.Empty(e, h.ids())
				require.Equal(e, boots, h.keepers.bootCount(), "no other is tried")
			})
		})
	}
}

func TestAFullHostIsNotHeldAgainstAKindOfSpare(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{maxSpares: 1, noRetention: true})
		e.template(e.workspace, "app", withChart("1.0.0"))
		e.createAndPurge(2, fromTemplate("app"))
		e.create("dev", fromTemplate("app"))
		h.keepers.set(func() { h.keepers.hostFull = true })
		kcptest.Advance(time.Minute)
		h.keepers.set(func() { h.keepers.hostFull = false })
		kcptest.Advance(time.Minute)
		require.Len(e, h.preparedSpares(), 1)
	})
}
