//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// inform counts what a stock informer of the ConfigMaps is told.
func inform(t *testing.T, c stack.Cluster) *atomic.Int64 {
	t.Helper()
	factory, updates := informers.NewSharedInformerFactory(c.Client(t), 0), &atomic.Int64{}
	_, err := factory.Core().V1().ConfigMaps().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(old, now any) {
		before, _ := strconv.Atoi(old.(*corev1.ConfigMap).Data["count"])
		if count := now.(*corev1.ConfigMap).Data["count"]; count != "" && count != strconv.Itoa(before+1) {
			t.Errorf("the informer went from %d to %s", before, count)
		}
		updates.Add(1)
	}})
	stack.Must(t, err)
	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)
	factory.WaitForCacheSync(t.Context().Done())
	return updates
}

func oneSlot(t *testing.T, c stack.Cluster) {
	t.Helper()
	stack.Eventually(t, "one slot", func() error {
		pids := c.Instance.Status(t).PIDs("slot", c.ID())
		return stack.Holds(len(pids) == 1, "there are %v", pids)
	})
}

// This test is alone on the machine, as it has a limit in seconds.
func TestRollsFailNoRequest(t *testing.T) {
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.Create(t, "dev")
	c.Kubectl("create", "deployment", "web", "--image=none", "--replicas=0").Run(t)
	load := stack.StartLoad(t, 16, 100*time.Millisecond, c.Login, c.Login, c.Login, w.Virtual(t, c))
	caughtUp, updates := load.Follow(t), inform(t, c)
	pods := c.Client(t).CoreV1().Pods("default")

	slot := c.Status.ActiveSlot
	for n, change := range []string{`{"restartedAt":"now"}`, `{"apiServer":{"apiAudiences":["other"]}}`, `{"version":"` + newer + `"}`} {
		w.Patch(t, "dev", change)
		slot = map[string]string{"a": "b", "b": "a"}[slot]
		w.Await(t, "jsonpath={.status.activeSlot}="+slot, "cluster", "dev")
		if n > 0 { // the worst moment: no controller has the lead
			oneSlot(t, c)
		}
		began := time.Now()
		c.Kubectl("scale", "deployment", "web", fmt.Sprint("--replicas=", n+1)).Run(t)
		stack.Promptly(t, "a pod", func() error {
			list, err := pods.List(t.Context(), metav1.ListOptions{})
			return cmp.Or(err, stack.Holds(len(list.Items) == n+1, "there are %d", len(list.Items)))
		})
		if t.Logf("%s: a pod after %s", change, time.Since(began)); time.Since(began) > 5*time.Second {
			t.Error("that is too long")
		}
		w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent)
		oneSlot(t, c)
	}
	stack.Contains(t, c.Kubectl("get", "--raw", "/version").Run(t), newer)

	t.Log("a roll to a slot that cannot start says why, and fails no request either")
	pid := shared.PID(t, "slot", c.ID())
	w.Patch(t, "dev", `{"apiServer":{"featureGates":{"NoSuchGate":true}}}`)
	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonRollFailed), "NoSuchGate")
	if oneSlot(t, c); shared.PID(t, "slot", c.ID()) != pid {
		t.Error("the slot that served has ended")
	}

	stack.Eventually(t, "10,000 requests", func() error {
		return stack.Holds(t.Failed() || load.Requests() >= 10_000, "there were %d", load.Requests())
	})
	load.Stop()
	if ends := caughtUp(); ends != 3 || updates.Load() == 0 {
		t.Errorf("the watch ended %d times, and the informer saw %d updates", ends, updates.Load())
	}
	t.Logf("%d requests, of which the slowest took %s", load.Requests(), load.LongestStall())
	if events := w.Kubectl("get", "events", "-o", "jsonpath={.items[*].reason}").Run(t); strings.Count(events, v1alpha1.ReasonServing) != 1 {
		t.Errorf("the cluster was not Ready throughout: %s", events)
	}
}

// The second of these only waits for a time limit, so the two count as one of the tests that run at a time.
func TestRollsThatFail(t *testing.T) {
	t.Parallel()
	var running sync.WaitGroup
	running.Go(func() { t.Run("one that is killed leaves one slot", killRolls) })
	running.Go(func() { t.Run("one needs a scheduler that works", rollToABrokenScheduler) })
	running.Wait()
}

func killRolls(t *testing.T) {
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.Create(t, "dev", "--mount=false", "--secrets=false")
	c.Kubectl("create", "configmap", "kept").Run(t)
	twoSlots := func() (pids []int) {
		t.Helper()
		stack.Eventually(t, "two slots", func() error {
			pids = shared.Status(t).PIDs("slot", c.ID())
			return stack.Holds(len(pids) == 2, "there are %v", pids)
		})
		return pids
	}
	settles := func(reason string, gone ...int) {
		t.Helper()
		w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, reason)
		c.Kubectl("get", "configmap", "kept").Run(t)
		oneSlot(t, c)
		if slices.ContainsFunc(gone, stack.Alive) {
			t.Errorf("one of %v runs", gone)
		}
	}

	t.Log("a quiet watch is kept until it can go on at the new slot")
	secrets := c.Client(t).CoreV1().Secrets("default")
	list, err := secrets.List(t.Context(), metav1.ListOptions{})
	stack.Must(t, err)
	options := metav1.ListOptions{ResourceVersion: list.ResourceVersion, AllowWatchBookmarks: true}
	quiet, err := secrets.Watch(t.Context(), options)
	stack.Must(t, err)
	w.Kubectl("slipway", "roll", "dev").Run(t)
	for event := range quiet.ResultChan() {
		options.ResourceVersion = event.Object.(*corev1.Secret).ResourceVersion
	}
	c.Kubectl("create", "secret", "generic", "after").Run(t)
	quiet, err = secrets.Watch(t.Context(), options)
	stack.Must(t, err)
	if event := <-quiet.ResultChan(); event.Type != watch.Added {
		t.Errorf("the watch goes on with %v", event)
	}
	quiet.Stop()

	for _, victim := range []string{"the keeper", "the old slot", "the new slot"} {
		t.Log("killing", victim)
		w.Kubectl("slipway", "roll", "dev", "--wait=false").Run(t)
		switch pids := twoSlots(); victim {
		case "the keeper":
			stack.Kill(t, shared.PID(t, "keeper", c.ID()))
			settles(v1alpha1.ReasonCurrent, pids...)
		case "the old slot":
			stack.Kill(t, pids[0])
			settles(v1alpha1.ReasonCurrent, pids...)
		default:
			stack.Kill(t, pids[1])
			settles(v1alpha1.ReasonRollFailed, pids[1])
		}
	}

	t.Log("a cluster that starts with settings that fail goes back to those that served")
	w.Kubectl("slipway", "sleep", "dev").Run(t)
	w.Patch(t, "dev", `{"apiServer":{"featureGates":{"NoSuchGate":true}}}`)
	w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonAtNextWake)
	c.Kubectl("get", "configmap", "kept").Run(t)
	settles(v1alpha1.ReasonRollFailed)
	w.Kubectl("slipway", "roll", "dev").Fails(t, "NoSuchGate")
}

func rollToABrokenScheduler(t *testing.T) {
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.Create(t, "dev", "--mount=false", "--secrets=false")
	w.Patch(t, "dev", `{"apiServer":{"runtimeConfig":{"policy/v1":false}}}`)
	w.Kubectl("wait", "cluster", "dev", "--timeout=4m", `--for=jsonpath={.status.conditions[?(@.type=="UpToDate")].reason}=RollFailed`).Run(t)
	c.Kubectl("get", "poddisruptionbudgets").Run(t)
}
