package policies_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

var (
	inTeam  = kcpwatch.Key{LogicalCluster: "team", Name: "dev"}
	inOther = kcpwatch.Key{LogicalCluster: "other", Name: "dev"}

	singleHost = kcptest.HostOptions{}
	hostA      = kcptest.HostOptions{Name: "a", MultiHost: true}
	hostB      = kcptest.HostOptions{Name: "b", MultiHost: true}

	errConflict = apierrors.NewConflict(kube.Policies.Resource.GroupResource(), "team", nil)
)

// env has one Policy, which allows root:team 3 clusters and 3 awake clusters. Only reservations are counted.
type env struct {
	*testing.T
	kcp *kcptest.Server
}

func run(t *testing.T, test func(env)) {
	bubble.Test(t, func(t *testing.T) {
		e := env{t, kcptest.New(t)}
		kcptest.Create(t, kube.Policies.On(e.kcp.Export()), &v1alpha1.Policy{
			ObjectMeta: metav1.ObjectMeta{Name: "team"},
			Spec: v1alpha1.PolicySpec{
				Workspace: "root:team", MaxClusters: new(int64(3)), MaxAwakeClusters: new(int64(3)),
			},
		})
		test(e)
	})
}

func (e env) start(options kcptest.HostOptions, prepare ...func(*kcptest.Host)) *policies.Controller {
	host := e.kcp.NewHost(options)
	host.TrustPath("team")
	host.TrustPath("other")
	for _, call := range prepare {
		call(host)
	}
	host.Start()
	return host.Policies
}

func (e env) usedClusters() int64 {
	return kcptest.Get(e, kube.Policies.On(e.kcp.Export()), "team").Status.Used.Clusters
}

// onWrite calls intercept with the number of each write of the Policy's status, from 1. It returns their count.
func (e env) onWrite(intercept func(number int64) error) *atomic.Int64 {
	var writes atomic.Int64
	e.kcp.Intercept(func(r kcptest.Request) error {
		if r.Resource == "policies" && r.Verb == "update" {
			return intercept(writes.Add(1))
		}
		return nil
	})
	return &writes
}

// holdFirstWrite runs start in the background, and returns once its first write is waiting in kcp. Other writes go
// through. finish lets the first go through too.
func (e env) holdFirstWrite(start func()) (finish func()) {
	released := make(chan struct{})
	writes := e.onWrite(func(number int64) error {
		if number == 1 {
			<-released
		}
		return nil
	})
	finish = sync.OnceFunc(func() {
		close(released)
		synctest.Wait()
	})
	e.Cleanup(finish)
	go start()
	synctest.Wait()
	require.EqualValues(e, 1, writes.Load())
	return finish
}

// mustReserve checks that a reservation is granted without delay.
func (e env) mustReserve(c *policies.Controller, r policies.Resource, key kcpwatch.Key, holder string) (done func()) {
	e.Helper()
	start := time.Now()
	done, err := c.Reserve(e.Context(), r, key, holder)
	require.NoError(e, err)
	require.Contains(e, c.HoldersOf(r), holder)
	require.Less(e, time.Since(start), 100*time.Millisecond)
	return done
}

func TestAReservationIsRetriedAfterAConflict(t *testing.T) {
	run(t, func(e env) {
		c := e.start(hostA)
		writes := e.onWrite(func(number int64) error {
			if number <= 2 {
				return errConflict
			}
			return nil
		})
		done := e.mustReserve(c, policies.Clusters, inTeam, "uid")
		require.EqualValues(e, 3, writes.Load())
		require.EqualValues(e, 1, e.usedClusters())
		done()
		require.Empty(e, c.HoldersOf(policies.Clusters))
	})
}

func TestEndlessConflictsDoNotFloodKCP(t *testing.T) {
	run(t, func(e env) {
		c := e.start(hostA)
		writes := e.onWrite(func(int64) error { return errConflict })
		_, err := c.Reserve(e.Context(), policies.Clusters, inTeam, "uid")
		require.Less(e, writes.Load(), int64(20))
		require.ErrorIs(e, err, policies.ErrStale)
		require.Empty(e, c.HoldersOf(policies.Clusters))

		_, err = c.Reserve(e.Context(), policies.Awake, inTeam, "uid")
		require.NoError(e, err, "a wake goes ahead in the end")
	})
}

func TestASlowKCPDoesNotDelayASingleHost(t *testing.T) {
	run(t, func(e env) {
		c := e.start(singleHost)
		e.mustReserve(c, policies.Clusters, inTeam, "uid")
		e.holdFirstWrite(func() { c.Recount(e.Context()) })
		e.mustReserve(c, policies.Awake, inTeam, "uid")
	})
}

func TestASlowWriteDelaysOnlyTheWorkspacesOfItsPolicy(t *testing.T) {
	run(t, func(e env) {
		c := e.start(hostA)
		e.holdFirstWrite(func() { _, _ = c.Reserve(e.Context(), policies.Clusters, inTeam, "first") })
		e.mustReserve(c, policies.Clusters, inOther, "second")

		// Under the same Policy, a wake waits only until its context ends, and then goes ahead.
		ctx, cancel := context.WithTimeout(e.Context(), time.Millisecond)
		defer cancel()
		start := time.Now()
		_, err := c.Reserve(ctx, policies.Awake, inTeam, "wake")
		require.NoError(e, err)
		require.Contains(e, c.HoldersOf(policies.Awake), "wake")
		require.Equal(e, time.Millisecond, time.Since(start))
	})
}

// A reservation that raises the count back to its stored value changes nothing in kcp, so no conflict would stop the
// lower count from being stored after it.
func TestAnEarlierCountDoesNotOverwriteAReservation(t *testing.T) {
	run(t, func(e env) {
		c := e.start(hostA)
		done := e.mustReserve(c, policies.Clusters, inTeam, "deleted")
		done()
		finish := e.holdFirstWrite(func() { c.Recount(e.Context()) })

		ctx, cancel := context.WithTimeout(e.Context(), 100*time.Millisecond)
		defer cancel()
		_, err := c.Reserve(ctx, policies.Clusters, inTeam, "new")
		require.ErrorIs(e, err, context.DeadlineExceeded)
		require.Empty(e, c.HoldersOf(policies.Clusters))

		finish()
		require.Zero(e, e.usedClusters())
		e.mustReserve(c, policies.Clusters, inTeam, "new")
		require.EqualValues(e, 1, e.usedClusters())
	})
}

func TestRacingReservationsStayWithinTheLimit(t *testing.T) {
	for name, all := range map[string][]kcptest.HostOptions{"one host": {singleHost}, "two hosts": {hostA, hostB}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e env) {
				var controllers []*policies.Controller
				for _, host := range all {
					controllers = append(controllers, e.start(host))
				}
				var running sync.WaitGroup
				var granted atomic.Int64
				for i := range 20 {
					c := controllers[i%len(controllers)]
					running.Go(func() { c.Recount(e.Context()) })
					running.Go(func() {
						_, err := c.Reserve(e.Context(), policies.Clusters, inTeam, strconv.Itoa(i))
						if !policies.IsRefusal(err) && assert.NoError(e, err) {
							granted.Add(1)
						}
					})
				}
				running.Wait()
				require.EqualValues(e, 3, granted.Load())
			})
		})
	}
}

func TestWhatMovesBetweenHostsIsStillCounted(t *testing.T) {
	run(t, func(e env) {
		var requeued atomic.Bool
		c := e.start(singleHost, func(host *kcptest.Host) {
			require.NoError(e, state.Write(host.Dir.Path("paths", "below.json"), new("root:team:below")))
			host.TrustPath("teams")
			host.KCP.AddHandler(kcpwatch.Handler{ClusterChanged: func(kcpwatch.Key) { requeued.Store(true) }})
			host.Policies.Register(policies.Clusters, func(logicalcluster.Name) map[string]policies.Holder {
				return map[string]policies.Holder{
					"1": {
						LogicalCluster: "below",
					},
					"2": {LogicalCluster: "teams"},
					"3": {LogicalCluster: "team", OnOtherHost: true},
				}
			})
		})
		done := e.mustReserve(c, policies.Clusters, inTeam, "third")
		_, err := c.Reserve(e.Context(), policies.Clusters, inTeam, "fourth")
		require.ErrorContains(e, err, "at most 3 clusters (maxClusters, set by the operator)")
		kcptest.Advance(2 * time.Second)
		require.EqualValues(e, 2, e.usedClusters(), "a host publishes only what it owns")
		require.Equal(e, err, c.LastRefusal(policies.Clusters, inTeam))
		require.False(e, requeued.Load())

		done()
		kcptest.Advance(time.Second)
		require.NoError(e, c.LastRefusal(policies.Clusters, inTeam))
		require.True(e, requeued.Load())
	})
}

func TestAWorkspaceWhosePathCannotBeVerifiedIsRefused(t *testing.T) {
	for path, message := range map[string]string{
		"root:new":   "get token for ServiceAccount default/default", // this kcp issues no tokens
		"other:new":  "which is not this workspace's path",
		"system:new": "which is not this workspace's path",
		"root":       "which is not this workspace's path",
	} {
		run(t, func(e env) {
			workspace := e.kcp.Bind("new")
			annotations := map[string]string{"kcp.io/path": path}
			_, err := kube.LogicalClusters.On(workspace).Patch(e.Context(), "cluster",
				map[string]any{"metadata": map[string]any{"annotations": annotations}})
			require.NoError(e, err)
			c := e.start(singleHost)

			key := kcpwatch.Key{LogicalCluster: "new", Name: "dev"}
			_, err = c.Reserve(e.Context(), policies.Clusters, key, "uid")
			require.True(e, policies.IsRefusal(err), err)
			require.ErrorContains(e, err, message)
			require.ErrorContains(e, c.Limits("new").Unverified, message)
			secrets, err := kube.Secrets.In(workspace, "default").List(e.Context(), metav1.ListOptions{})
			require.NoError(e, err)
			require.Empty(e, secrets)
			e.mustReserve(c, policies.Awake, key, "uid")
			e.mustReserve(c, policies.Awake, key, "another") // this counts the first, under the path that it claims
		})
	}
}

func TestOneChildCannotUseUpAnothersShare(t *testing.T) {
	run(t, func(e env) {
		client := kube.Policies.On(e.kcp.Export())
		kcptest.Edit(e, client, "team", func(p *v1alpha1.Policy) {
			p.Spec.Workspace, p.Spec.Scope = "root", v1alpha1.ScopeEachChild
		})
		c := e.start(singleHost, func(host *kcptest.Host) {
			require.NoError(e, state.Write(host.Dir.Path("paths", "below.json"), new("root:team:below")))
		})
		e.mustReserve(c, policies.Clusters, inTeam, "1")
		e.mustReserve(c, policies.Clusters, inTeam, "2")
		e.mustReserve(c, policies.Clusters, kcpwatch.Key{LogicalCluster: "below"}, "3")
		_, err := c.Reserve(e.Context(), policies.Clusters, inTeam, "4")
		require.EqualError(e, err,
			"the Policy team allows root:team at most 3 clusters (maxClusters, set by the operator), and 3 are in use")

		e.mustReserve(c, policies.Clusters, inOther, "5")
		kcptest.Advance(2 * time.Second)
		require.EqualValues(e, 3, e.usedClusters(), "the status shows the fullest child")

		kcptest.Create(e, kube.Policies.On(e.kcp.Export()), &v1alpha1.Policy{
			ObjectMeta: metav1.ObjectMeta{Name: "exception"},
			Spec:       v1alpha1.PolicySpec{Workspace: "root:team", MaxClusters: new(int64(9))},
		})
		kcptest.Advance(2 * time.Second)
		require.EqualValues(e, 1, e.usedClusters(), "and leaves out one that has its own limit")
	})
}

func TestOtherHostsSeeTheSizeOfADiskReservation(t *testing.T) {
	run(t, func(e env) {
		client := kube.Policies.On(e.kcp.Export())
		kcptest.Edit(e, client, "team", func(p *v1alpha1.Policy) { p.Spec.MaxDiskMB = new(int64(100)) })
		e.mustReserve(e.start(hostA), policies.Disk, inTeam, "uid")
		require.EqualValues(e, 5, kcptest.Get(e, client, "team").Status.Used.DiskMB)
	})
}

func TestTheStateOfASharedLimitIsExact(t *testing.T) {
	run(t, func(e env) {
		kcptest.Edit(e, kube.Policies.On(e.kcp.Export()), "team", func(p *v1alpha1.Policy) {
			p.Spec.Workspace, p.Spec.MaxClusters = "root", new(int64(100))
		})
		c := e.start(singleHost)
		e.mustReserve(c, policies.Clusters, inTeam, "own")
		for i := range 79 {
			e.mustReserve(c, policies.Clusters, inOther, strconv.Itoa(i))
		}
		kcptest.Advance(2 * time.Second)
		report, _ := c.Report(inTeam.LogicalCluster)
		shared := report.Limits[slices.IndexFunc(report.Limits, func(l v1alpha1.QuotaLimit) bool {
			return l.Name == v1alpha1.LimitClusters && l.Policy == "team"
		})]
		require.EqualValues(e, 75, shared.UsedByOthers)
		require.Equal(e, v1alpha1.ReasonAlmostFull, shared.State)
	})
}

func TestHostsShareTheirUsageOfADefault(t *testing.T) {
	run(t, func(e env) {
		a, b := hostA, hostB
		a.Defaults = policies.Defaults{v1alpha1.LimitCredentials: 2}
		b.Defaults = a.Defaults
		first, second := e.start(a), e.start(b)
		done := e.mustReserve(first, policies.Credentials, inOther, "1")
		e.mustReserve(second, policies.Credentials, inOther, "2")
		kcptest.Advance(2 * time.Second)
		_, err := second.Reserve(e.Context(), policies.Credentials, inOther, "3")
		require.ErrorContains(e, err, "at most 2 credentials (maxCredentials, which the operator can raise")
		e.mustReserve(second, policies.Credentials, inTeam, "4")

		done()
		kcptest.Advance(2 * time.Second)
		e.mustReserve(second, policies.Credentials, inOther, "3")
		records := kube.ConfigMaps.In(e.kcp.Export(), v1alpha1.ProviderNamespace)
		require.Nil(e, kcptest.Get(e, records, "usage.other.a"), "a host that uses nothing leaves no record")
		require.NotNil(e, kcptest.Get(e, records, "usage.other.b"))
	})
}
