package lifecycle

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/activity"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/upstream"
)

// clusterWithPool is an awake cluster whose API lists at most one object of each resource.
type clusterWithPool struct {
	supervisor *Supervisor
	session    *session
	objects    sync.Map
	// intercept, if set, serves every request in place of the lists.
	intercept atomic.Pointer[http.HandlerFunc]
}

func newClusterWithPool(t *testing.T) *clusterWithPool {
	cluster := &state.Cluster{ID: state.NewID(), Power: v1alpha1.PowerAuto, Nodes: state.Nodes{Pools: true}}
	c := &clusterWithPool{supervisor: newKeeperProcess(state.Dir(t.TempDir()), cluster, nil).Supervisor}
	c.session = c.supervisor.newSession()
	c.session.stopControllers = func() {}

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
	c.supervisor.router.client = managed.NewClients(&rest.Config{Host: api.URL, QPS: -1})
	return c
}

// put stores an object that was created just now, with the given JSON fields beside its metadata.
func (c *clusterWithPool) put(resource string, revision int, fields string) {
	const format = `{"metadata":{"generation":2,"resourceVersion":"%d","creationTimestamp":%q},%s}`
	c.objects.Store(resource, fmt.Sprintf(format, revision, time.Now().Format(time.RFC3339), fields))
}

// drainPlansWake drains the cluster for sleep, and reports whether it is then to be woken for its pods.
func (c *clusterWithPool) drainPlansWake() bool {
	process := &fakeProcess{alive: context.Background()}
	c.session.drainForSleep(&slot{process: process, upstream: upstream.New(process)})
	return c.session.state.ScaleUpPending
}

const unschedulable = `"status":{"conditions":[{"type":"PodScheduled","status":"False"}]}`

func TestAPodThatIsCreatedJustAfterTheScalersSyncWakesItsCluster(t *testing.T) {
	c := newClusterWithPool(t)
	c.put("pods", 7, unschedulable)
	c.supervisor.RecordScalerSync(7)
	require.False(t, c.drainPlansWake())

	// Sleep is accepted, and then an open request creates a pod.
	require.NoError(t, c.session.prepareRequestedSleep(t.Context(), nil, stop))
	c.put("pods", 8, unschedulable)
	require.True(t, c.drainPlansWake())

	c.supervisor.RecordScalerSync(8)
	require.False(t, c.drainPlansWake())
	c.supervisor.wake.scaledRevision.Store(0)
	require.False(t, c.drainPlansWake(), "the next keeper knows what the scaler has seen")
}

func TestWhatNoControllerHasActedOnWakesItsClusterOnce(t *testing.T) {
	const (
		behind   = `"status":{"observedGeneration":1}`
		observed = `"status":{"observedGeneration":2}`
	)
	for _, tc := range []struct{ resource, unhandled, handled string }{
		{"deployments", behind, observed},
		{"replicasets", `"status":{}`, observed},
		{"statefulsets", behind, observed},
		{"jobs", `"status":{}`, `"status":{"startTime":"2030-01-01T00:00:00Z"}`},
		{"jobs", `"spec":{"suspend":false}`, `"spec":{"suspend":true}`},
		{"pods", `"status":{"phase":"Pending"}`, unschedulable},
	} {
		c := newClusterWithPool(t)
		c.supervisor.RecordScalerSync(9)
		c.put(tc.resource, 7, tc.handled)
		require.False(t, c.drainPlansWake(), tc)
		c.put(tc.resource, 8, tc.unhandled)
		require.True(t, c.drainPlansWake(), tc)
		require.False(t, c.drainPlansWake(), "%v: nothing may ever act on it", tc)
	}
}

func TestAFailedListBeforeSleepWakesItsClusterOnce(t *testing.T) {
	c := newClusterWithPool(t)
	c.intercept.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusGatewayTimeout)
	})))
	require.True(t, c.drainPlansWake())
	require.False(t, c.drainPlansWake())
	require.True(t, c.drainPlansWake(), "a user has woken it since")
}

func TestAWakeCancelsTheListsBeforeSleep(t *testing.T) {
	c := newClusterWithPool(t)
	c.supervisor.router.routeStopped(&state.Cluster{}, false)
	var lists atomic.Int32
	c.intercept.Store(new(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		lists.Add(1)
		c.supervisor.Wake()
		<-r.Context().Done()
	})))
	require.False(t, c.drainPlansWake())
	require.EqualValues(t, 1, lists.Load())
}

func TestAnIdleClusterStaysAwakeWhileTheScalerListsItsPendingPods(t *testing.T) {
	c := newClusterWithPool(t)
	c.put("pods", 7, unschedulable)
	never := time.Time{}
	// sleeps asks a cluster that has been idle for an hour, and whose provider sent its last request at the given time.
	sleeps := func(lastProviderRequest time.Time) bool {
		c.session.wake.lastProviderRequest = func() time.Time { return lastProviderRequest }
		c.session.idle.activity = activity.NewTracker(state.Use{})
		c.session.idle.activity.SetSleepableSince(time.Now().Add(-time.Hour))
		return c.session.idle.confirm(t.Context(), time.Minute)
	}

	require.True(t, sleeps(never), "with no provider")
	require.True(t, c.session.state.ScaleUpPending)
	require.False(t, sleeps(time.Now()), "during a sync")
	require.True(t, sleeps(time.Now().Add(-scalerSyncTimeout)), "after a sync that never ended")
	require.True(t, c.session.state.ScaleUpPending)
	require.False(t, c.supervisor.RecordScalerSync(7))
	require.True(t, sleeps(time.Now()), "after a sync that ended")
	require.False(t, c.session.state.ScaleUpPending)
}

func TestTheScalerIsToldThatItsClusterSleeps(t *testing.T) {
	c := newClusterWithPool(t)
	c.supervisor.RecordScalerSync(7)
	c.supervisor.router.route.Set(upstream.Route{Wake: func(string) { t.Error("the scaler woke the cluster") }})
	require.True(t, c.supervisor.RecordScalerSync(0))
	require.EqualValues(t, 7, c.supervisor.wake.scaledRevision.Load(), "a sync that failed has seen nothing")
}

func TestTheNextRunIsThatOfTheFirstActiveCronJob(t *testing.T) {
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	newJob := func(name string, spec batchv1.CronJobSpec) *batchv1.CronJob {
		meta := metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(noon.Add(-time.Hour))}
		return &batchv1.CronJob{ObjectMeta: meta, Spec: spec}
	}
	jobs := []*batchv1.CronJob{
		newJob("suspended", batchv1.CronJobSpec{Schedule: "* * * * *", Suspend: new(true)}),
		newJob("never", batchv1.CronJobSpec{Schedule: "0 0 30 2 *"}),
		newJob("daily", batchv1.CronJobSpec{Schedule: "@daily"}),
		newJob("tokyo", batchv1.CronJobSpec{Schedule: "0 0 * * *", TimeZone: new("Asia/Tokyo")}),
		newJob("every", batchv1.CronJobSpec{Schedule: "@every 2h"}),
	}
	c := newClusterWithPool(t)
	// firstRun serves each job on a page of its own.
	firstRun := func(jobs []*batchv1.CronJob) (string, time.Time) {
		c.intercept.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			n := len(r.URL.Query().Get("continue"))
			page := batchv1.CronJobList{Items: []batchv1.CronJob{*jobs[n]}}
			page.APIVersion, page.Kind = "batch/v1", "CronJobList"
			if n+1 < len(jobs) {
				page.Continue = strings.Repeat("x", n+1)
			}
			w.Header().Set("Content-Type", "application/json")
			assert.NoError(t, json.NewEncoder(w).Encode(page))
		})))
		name, next, err := c.session.wake.firstCronRun(t.Context(), noon)
		require.NoError(t, err)
		return name, next
	}
	for count, hours := range map[int]time.Duration{3: 12, 4: 3, 5: 1} {
		name, next := firstRun(jobs[:count])
		require.Equal(t, "/"+jobs[count-1].Name, name)
		require.Equal(t, hours*time.Hour, next.Sub(noon))
	}
	name, _ := firstRun(jobs[:2])
	require.Empty(t, name)

	jobs[4].Status.LastScheduleTime = new(metav1.NewTime(noon))
	_, next := firstRun(jobs)
	require.Equal(t, 2*time.Hour, next.Sub(noon), "an interval counts from the last run")
}
