//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

var otherSlot = map[string]string{"a": "b", "b": "a"}

// startCounterInformer runs a stock informer over the counters of a stack.Load, and returns the number of updates that
// it has seen. A skipped count fails the test.
func startCounterInformer(t *testing.T, c stack.Cluster) *atomic.Int64 {
	t.Helper()
	updates := &atomic.Int64{}
	onUpdate := func(old, updated any) {
		before, _ := strconv.Atoi(old.(*corev1.ConfigMap).Data["count"])
		if count := updated.(*corev1.ConfigMap).Data["count"]; count != "" && count != strconv.Itoa(before+1) {
			t.Errorf("the informer went from %d to %s", before, count)
		}
		updates.Add(1)
	}

	factory := informers.NewSharedInformerFactory(c.Client(t), 0)
	informer := factory.Core().V1().ConfigMaps().Informer()
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: onUpdate})
	require.NoError(t, err)
	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)
	factory.WaitForCacheSync(t.Context().Done())
	return updates
}

// TestRollsFailNoRequest does not run in parallel, because it has a limit of 5 s.
func TestRollsFailNoRequest(t *testing.T) {
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.Create(t, "dev", "--mount=false") // with secrets, so that the new slot has custom kinds to cache
	c.Kubectl("create", "deployment", "web", "--image=none", "--replicas=0").Run(t)
	load := stack.StartLoad(t, 16, 100*time.Millisecond, c.Login, c.Login, c.Login, w.Virtual(t, c))
	finishWatch, updates := load.Watch(t), startCounterInformer(t, c)

	changes := []string{`{"apiServer":{"apiAudiences":["other"]}}`, `{"version":"` + newer + `"}`}
	slot := c.Status.ActiveSlot
	for n, change := range changes {
		w.Patch(t, "dev", change)
		slot = otherSlot[slot]
		w.Wait(t, "jsonpath={.status.activeSlot}="+slot, "cluster", "dev")
		if n > 0 { // the worst moment: the old slot has gone, and no controller has the lead
			shared.WaitForPIDs(t, "slot", c.ID(), 1)
		}
		assert.Less(t, timeScaleUp(t, c, n+1), 5*time.Second, "the controllers paused after %s", change)
		w.WaitForUpToDate(t, "dev", v1alpha1.ReasonCurrent)
		shared.WaitForPIDs(t, "slot", c.ID(), 1)
	}
	requireVersion(t, c, newer)

	t.Log("a roll to a slot that cannot start says why, and fails no request either")
	serving := shared.PID(t, "slot", c.ID())
	w.Patch(t, "dev", `{"apiServer":{"featureGates":{"NoSuchGate":true}}}`)
	w.WaitForUpToDate(t, "dev", v1alpha1.ReasonRollFailed, "NoSuchGate")
	assert.Equal(t, []int{serving}, shared.WaitForPIDs(t, "slot", c.ID(), 1))

	stack.Eventually(t, "5,000 requests", func() error {
		return stack.Expect(t.Failed() || load.Requests() >= 5000, "there were %d", load.Requests())
	})
	load.Stop()
	assert.Equal(t, len(changes), finishWatch(), "the watch must end once for each roll")
	assert.Positive(t, updates.Load())
	t.Logf("%d requests, of which the slowest took %s", load.Requests(), load.TakeMaxLatency())
	events := jsonPath(t, w.Login, "{.items[*].reason}", "events")
	assert.Equal(t, 1, strings.Count(events, v1alpha1.ReasonServing), "it was not Ready throughout: %s", events)
}

// timeScaleUp scales the Deployment web, and returns how long its pods take to appear.
func timeScaleUp(t *testing.T, c stack.Cluster, replicas int) time.Duration {
	t.Helper()
	pods, start := c.Client(t).CoreV1().Pods("default"), time.Now()
	c.Kubectl("scale", "deployment", "web", fmt.Sprint("--replicas=", replicas)).Run(t)
	stack.EventuallyFast(t, "a pod", func() error {
		list, err := pods.List(t.Context(), metav1.ListOptions{})
		return cmp.Or(err, stack.Expect(len(list.Items) == replicas, "there are %d", len(list.Items)))
	})
	t.Logf("a pod after %s", time.Since(start))
	return time.Since(start)
}

func requireVersion(t *testing.T, c stack.Cluster, want string) {
	t.Helper()
	var version struct{ GitVersion string }
	require.NoError(t, c.GetJSON(t, "/version", &version))
	require.Equal(t, want, version.GitVersion)
}

func TestDifficultRolls(t *testing.T) {
	parallel(t, 260*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.CreateMinimal(t, "dev")
	createConfigMap(t, c, "kept")
	startRoll := func(t *testing.T) (oldSlot, newSlot int) {
		t.Helper()
		w.Plugin("roll", "dev", "--wait=false").Run(t)
		pids := shared.WaitForPIDs(t, "slot", c.ID(), 2)
		return pids[0], pids[1]
	}
	requireOneSlot := func(t *testing.T, reason string, gone ...int) {
		t.Helper()
		w.WaitForUpToDate(t, "dev", reason)
		requireConfigMap(t, c.Login, "kept")
		shared.WaitForPIDs(t, "slot", c.ID(), 1)
		require.False(t, slices.ContainsFunc(gone, stack.Alive), "one of %v is running", gone)
	}

	t.Run("a quiet watch is kept until it can resume", func(t *testing.T) { testQuietWatch(t, w, c) })
	t.Run("a new slot needs a scheduler that works", func(t *testing.T) { testBrokenScheduler(t, w, c) })
	t.Run("the keeper is killed", func(t *testing.T) {
		oldSlot, newSlot := startRoll(t)
		stack.Kill(t, shared.PID(t, "keeper", c.ID()))
		requireOneSlot(t, v1alpha1.ReasonCurrent, oldSlot, newSlot)
	})
	t.Run("the old slot is killed", func(t *testing.T) {
		oldSlot, newSlot := startRoll(t)
		stack.Kill(t, oldSlot)
		requireOneSlot(t, v1alpha1.ReasonCurrent, oldSlot, newSlot)
	})
	t.Run("the new slot is killed", func(t *testing.T) {
		_, newSlot := startRoll(t)
		stack.Kill(t, newSlot)
		requireOneSlot(t, v1alpha1.ReasonRollFailed, newSlot)
	})
	t.Run("a wake with settings that fail falls back to the last good ones", func(t *testing.T) {
		w.Plugin("sleep", "dev").Run(t)
		w.Patch(t, "dev", `{"apiServer":{"featureGates":{"NoSuchGate":true}}}`)
		w.WaitForUpToDate(t, "dev", v1alpha1.ReasonAtNextWake)
		requireConfigMap(t, c.Login, "kept")
		requireOneSlot(t, v1alpha1.ReasonRollFailed)
		w.Plugin("roll", "dev").Fails(t, "NoSuchGate")
	})
}

func testQuietWatch(t *testing.T, w stack.Workspace, c stack.Cluster) {
	secrets := c.Client(t).CoreV1().Secrets("default")
	list, err := secrets.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	options := metav1.ListOptions{ResourceVersion: list.ResourceVersion, AllowWatchBookmarks: true}
	quiet, err := secrets.Watch(t.Context(), options)
	require.NoError(t, err)

	w.Plugin("roll", "dev").Run(t)
	for event := range quiet.ResultChan() {
		options.ResourceVersion = event.Object.(*corev1.Secret).ResourceVersion
	}

	c.Apply(t, objectYAML("Secret", "after"))
	resumed, err := secrets.Watch(t.Context(), options)
	require.NoError(t, err)
	defer resumed.Stop()
	event := <-resumed.ResultChan()
	assert.Equal(t, watch.Added, event.Type, "the watch resumes with %v", event)
}

// testBrokenScheduler switches off an API that the scheduler needs. The new slot's apiserver becomes ready, and the
// roll must still fail, after its limit of two minutes.
func testBrokenScheduler(t *testing.T, w stack.Workspace, c stack.Cluster) {
	serving := shared.PID(t, "slot", c.ID())
	w.Patch(t, "dev", `{"apiServer":{"runtimeConfig":{"policy/v1":false}}}`)
	const failed = `--for=jsonpath={.status.conditions[?(@.type=="UpToDate")].reason}=` + v1alpha1.ReasonRollFailed
	w.Kubectl("wait", "cluster", "dev", "--timeout=5m", failed).Run(t)

	t.Log(w.WaitForUpToDate(t, "dev", v1alpha1.ReasonRollFailed, "not ready after 2m"))
	assert.Regexp(t, `Failed to watch.*PodDisruptionBudget`, w.Plugin("logs", "dev", "--tail=200").Run(t))
	assert.Equal(t, []int{serving}, shared.WaitForPIDs(t, "slot", c.ID(), 1))
	c.Kubectl("get", "poddisruptionbudgets").Run(t)

	w.Patch(t, "dev", `{"apiServer":{"runtimeConfig":null}}`)
	w.WaitForUpToDate(t, "dev", v1alpha1.ReasonCurrent)
}
