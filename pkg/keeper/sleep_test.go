package keeper

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// clusterWithPool is an awake cluster whose API lists at most one object of each resource.
type clusterWithPool struct {
	*waking
	objects sync.Map
	// intercept, if set, serves each request instead.
	intercept atomic.Pointer[http.HandlerFunc]
}

func newClusterWithPool(t *testing.T) *clusterWithPool {
	k, _ := serving(t)
	c := &clusterWithPool{waking: &waking{supervisor: &supervisor{keeper: k}, stopHelpers: func() {}}}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if handler := c.intercept.Load(); handler != nil {
			handler.ServeHTTP(w, r)
			return
		}
		item, _ := c.objects.LoadOrStore(path.Base(r.URL.Path), "")
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"kind":"PartialObjectMetadataList","apiVersion":"meta.k8s.io/v1","items":[%s]}`, item)
	}))
	t.Cleanup(api.Close)
	config := &rest.Config{Host: api.URL, QPS: -1}
	k.api.Objects, k.api.Names = dynamic.NewForConfigOrDie(config), metadata.NewForConfigOrDie(config)
	k.desired.Set(&state.Cluster{Power: v1alpha1.PowerAuto, Nodes: state.Nodes{Pools: true}})
	return c
}

// put makes an object in this very second.
func (c *clusterWithPool) put(resource string, revision int, rest string) {
	c.objects.Store(resource, fmt.Sprintf(`{"metadata":{"generation":2,"resourceVersion":"%d","creationTimestamp":%q},%s}`,
		revision, time.Now().Format(time.RFC3339), rest))
}

// asksForAWake drains the cluster, as sleep does.
func (c *clusterWithPool) asksForAWake() bool {
	process := &fakeProcess{}
	c.drainForSleep(&slot{process: runningProcess{process}, to: newUpstream(process)})
	return c.standing.ScaleUpPending
}

type runningProcess struct{ *fakeProcess }

func (runningProcess) Done() <-chan struct{} { return nil }

const unschedulable = `"status":{"conditions":[{"type":"PodScheduled","status":"False"}]}`

func TestAPodThatIsMadeJustAfterTheScalersPassWakesItsCluster(t *testing.T) {
	c := newClusterWithPool(t)
	c.put("pods", 7, unschedulable)
	c.scaledRevision.Store(7)
	require.False(t, c.asksForAWake())

	_, err := c.setAlarm(t.Context()) // sleep is accepted, and a request that is under way then makes a pod
	require.NoError(t, err)
	c.put("pods", 8, unschedulable)
	require.True(t, c.asksForAWake())

	c.scaledRevision.Store(8)
	require.False(t, c.asksForAWake())
	c.scaledRevision.Store(0)
	require.False(t, c.asksForAWake(), "the next keeper knows what the scaler has seen")
}

func TestWhatNoControllerHasActedOnWakesItsClusterOnce(t *testing.T) {
	const behind, observed = `"status":{"observedGeneration":1}`, `"status":{"observedGeneration":2}`
	for _, c := range []struct{ resource, unhandled, handled string }{
		{"deployments", behind, observed},
		{"replicasets", `"status":{}`, observed},
		{"statefulsets", behind, observed},
		{"jobs", `"status":{}`, `"status":{"startTime":"2030-01-01T00:00:00Z"}`},
		{"jobs", `"spec":{"suspend":false}`, `"spec":{"suspend":true}`},
		{"pods", `"status":{"phase":"Pending"}`, unschedulable},
	} {
		cluster := newClusterWithPool(t)
		cluster.scaledRevision.Store(9)
		cluster.put(c.resource, 7, c.handled)
		require.False(t, cluster.asksForAWake(), c)
		cluster.put(c.resource, 8, c.unhandled)
		require.True(t, cluster.asksForAWake(), c)
		require.False(t, cluster.asksForAWake(), "%v: nothing may ever act on it", c)
	}
}

func TestAFailedLookBeforeSleepWakesItsClusterOnce(t *testing.T) {
	c := newClusterWithPool(t)
	c.intercept.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusGatewayTimeout)
	})))
	require.True(t, c.asksForAWake())
	require.False(t, c.asksForAWake())
	require.True(t, c.asksForAWake(), "a user has woken it since")
}

func TestARequestEndsTheLookBeforeSleep(t *testing.T) {
	c := newClusterWithPool(t)
	woken, wake := context.WithCancel(t.Context())
	c.route.Set(route{wake: wake, woken: woken})
	var lists atomic.Int32
	c.intercept.Store(new(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		lists.Add(1)
		wake()
		<-r.Context().Done()
	})))
	require.False(t, c.asksForAWake())
	require.EqualValues(t, 1, lists.Load())
}

func TestAnIdleClusterStaysAwakeWhileTheScalerReadsItsWaitingPods(t *testing.T) {
	c := newClusterWithPool(t)
	c.put("pods", 7, unschedulable)
	c.sleepable.Store(new(time.Now().Add(-time.Hour)))
	sleeps := func() bool {
		c.use.last = state.Use{}
		return c.idleFor(t.Context(), time.Minute)
	}

	require.True(t, sleeps(), "with no provider")
	require.True(t, c.standing.ScaleUpPending)
	c.asked.Store(new(time.Now()))
	require.False(t, sleeps(), "during a pass")
	c.asked.Store(new(time.Now().Add(-lookPatience)))
	require.True(t, sleeps(), "after a pass that never ended")
	require.True(t, c.standing.ScaleUpPending)
	c.asked.Store(new(time.Now()))
	require.False(t, c.noteScaled(7).Asleep)
	require.True(t, sleeps(), "after one that did")
	require.False(t, c.standing.ScaleUpPending)
}

func TestTheScalerIsToldThatItsClusterSleeps(t *testing.T) {
	c := newClusterWithPool(t)
	c.noteScaled(7)
	c.route.Set(route{wake: func() { t.Error("the scaler woke the cluster") }})
	require.True(t, c.noteScaled(0).Asleep)
	require.EqualValues(t, 7, c.scaledRevision.Load(), "a pass that failed has seen nothing")
}
