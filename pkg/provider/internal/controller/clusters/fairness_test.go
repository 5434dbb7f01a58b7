package clusters

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/keepers"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func TestANeighboursKeyDoesNotQueueBehindAWorkspace(t *testing.T) {
	q := NewQueue(&kcpwatch.Watcher{})
	defer q.ShutDown()
	for n := range 1000 {
		q.Add(kcpwatch.Key{LogicalCluster: "busy", Name: fmt.Sprint(n)})
	}
	q.Add(kcpwatch.Key{LogicalCluster: "neighbour"})
	q.Get()
	second, _ := q.Get()
	require.EqualValues(t, "neighbour", second.LogicalCluster)
}

// hangingKeepers answers no reload for the clusters of the workspace busy, until resume is closed.
type hangingKeepers struct {
	keepers.Client
	dir    state.Dir
	resume chan struct{}
}

func (k hangingKeepers) Reload(ctx context.Context, id state.ID) error {
	if record, err := k.dir.Cluster(id).Load(); err == nil && record.Owner.LogicalCluster == "busy" {
		<-k.resume
	}
	return k.Client.Reload(ctx, id)
}

func TestKeepersThatHangInOneWorkspaceHoldUpNoOther(t *testing.T) {
	run(t, func(e *env) {
		h, busy := e.startHost(options{}), kube.Clusters.On(e.kcp.Bind("busy"))
		for n := range workers {
			kcptest.Create(e, busy, &v1alpha1.Cluster{ObjectMeta: named(fmt.Sprint("c", n))})
			kcptest.Advance(time.Millisecond)
		}
		e.settle()
		resume := make(chan struct{})
		defer close(resume)
		h.host.Keepers.Client = hangingKeepers{h.keepers, h.dir, resume}
		for _, id := range h.ids() {
			h.host.Keepers.MarkStale(id)
		}
		h.queue.AddWorkspace("busy")
		e.settle()

		e.create("dev", v1alpha1.ClusterSpec{})
		e.expectReady("dev", v1alpha1.ReasonServing)
	})
}

func TestAPlacementThatHangsHoldsUpNoOtherAndStillCounts(t *testing.T) {
	run(t, func(e *env) {
		e.startHost(options{name: "a", maxClusters: 2})
		var hung atomic.Bool
		resume := make(chan struct{})
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Resource == "placements" && r.Verb == "create" && bytes.Contains(r.Body, []byte("slow")) {
				hung.Store(true)
				<-resume
			}
			return nil
		})
		slow := kube.Clusters.On(e.kcp.Bind("slow"))
		create(e, slow, &v1alpha1.Cluster{ObjectMeta: named("dev")})
		require.True(e, hung.Load())

		e.create("first", v1alpha1.ClusterSpec{})
		e.create("second", v1alpha1.ClusterSpec{})
		first, second := e.get("first"), e.get("second")
		close(resume)
		e.settle()
		e.requireCondition(first.Status.Conditions, v1alpha1.ConditionReady, v1alpha1.ReasonServing)
		e.requireCondition(second.Status.Conditions, v1alpha1.ConditionReady, v1alpha1.ReasonNoHost)
		require.Equal(e, v1alpha1.ClusterReady, kcptest.Get(e, slow, "dev").Status.Phase)
	})
}

func TestAPlacementThatKCPRefusesIsRetriedWithBackoff(t *testing.T) {
	run(t, func(e *env) {
		e.startHost(options{name: "a"})
		var tries atomic.Int32
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Resource == "placements" && r.Verb == "create" {
				tries.Add(1)
				return errors.New("etcd is full")
			}
			return nil
		})
		e.create("dev", v1alpha1.ClusterSpec{})
		require.Less(e, tries.Load(), int32(30))
	})
}
