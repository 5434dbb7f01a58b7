//go:build e2e

package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/e2e/internal/stack"
)

const (
	fillWriters = 16
	listClients = 64
	// defaultMemoryMB is a cluster's memory limit on default settings.
	defaultMemoryMB = 2048
	// mostObjects ends a fill that is never refused.
	mostObjects = 500_000

	widgetCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: widgets.example.test},
  spec: {group: example.test, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [{name: v1,
    served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`
)

// shape is a kind of object with which the namespace "fill" is filled.
type shape struct {
	name, path string
	// fields is the JSON of an object's fields other than its metadata.
	fields string
}

var (
	largeConfigMaps = shape{"1 MB ConfigMaps", "/api/v1/namespaces/fill/configmaps",
		`"data":{"a":"` + strings.Repeat("x", 1e6) + `"}`}
	smallConfigMaps = shape{"small ConfigMaps", largeConfigMaps.path,
		`"data":{"a":"` + strings.Repeat("x", 200) + `"}`}
	customResources = shape{"custom resources", "/apis/example.test/v1/namespaces/fill/widgets",
		`"apiVersion":"example.test/v1","kind":"Widget","spec":{"size":3,"parts":[` +
			strings.Repeat(`{"name":"part","limits":{"cpu":"1","memory":"1Gi"},"ports":[80,443]},`, 12) + `{}]}`}
	pods = shape{"pods", "/api/v1/namespaces/fill/pods", `"spec":{"containers":[{"name":"a","image":"none","env":[` +
		strings.Repeat(`{"name":"A","value":"some value"},`, 10) + `{"name":"B"}]}]}`}
)

// create creates the objects with the numbers from first up to end, and returns how many, and the first error.
func (s shape) create(ctx context.Context, client rest.Interface, first, end int64) (int64, error) {
	var (
		writers        errgroup.Group
		taken, created atomic.Int64
	)
	for range fillWriters {
		writers.Go(func() error {
			for n := first + taken.Add(1) - 1; n < end; n = first + taken.Add(1) - 1 {
				body := fmt.Appendf(nil, `{"metadata":{"name":"fill-%06d"},%s}`, n, s.fields)
				request := client.Post().AbsPath(s.path).SetHeader("Content-Type", "application/json").Body(body)
				if err := request.Do(ctx).Error(); err != nil {
					return err
				}
				created.Add(1)
			}
			return nil
		})
	}
	err := writers.Wait()
	return created.Load(), err
}

// fillUntilRefused returns how many objects fit.
func (s shape) fillUntilRefused(t *testing.T, c stack.Cluster) float64 {
	t.Helper()
	created, err := s.create(t.Context(), c.Client(t).RESTClient(), 0, mostObjects)
	require.True(t, apierrors.IsForbidden(err), "after %d objects: %v", created, err)
	stack.Contains(t, err.Error(), "it holds", "maxDatastoreMB")
	t.Log(err)
	return float64(created)
}

// list reads all objects without a limit, once from each of some clients at the same time.
func (s shape) list(t *testing.T, c stack.Cluster, clients int) {
	t.Helper()
	var lists errgroup.Group
	for range clients {
		client := c.Client(t).RESTClient()
		lists.Go(func() error {
			body, err := client.Get().AbsPath(s.path).Stream(t.Context())
			if err != nil {
				return err
			}
			defer body.Close()
			_, err = io.Copy(io.Discard, body)
			return err
		})
	}
	require.NoError(t, lists.Wait())
}

// countInPages lists the objects in pages of 500, as kubectl does. kubectl itself asks for only five pages a second,
// which would hide the cluster's time.
func (s shape) countInPages(t *testing.T, c stack.Cluster) (objects int64) {
	t.Helper()
	client := c.Client(t).RESTClient()
	for next := ""; ; {
		body, err := client.Get().AbsPath(s.path).Param("limit", "500").Param("continue", next).DoRaw(t.Context())
		require.NoError(t, err)
		var page metav1.PartialObjectMetadataList
		require.NoError(t, json.Unmarshal(body, &page))
		objects += int64(len(page.Items))
		if next = page.Continue; next == "" {
			return objects
		}
	}
}

// clusterMemory is the private memory of a cluster's processes, in MB.
type clusterMemory struct{ keeper, k3s, total float64 }

// memorySampler follows a cluster's processes.
type memorySampler struct {
	mu   sync.Mutex
	peak clusterMemory
	// slots holds each k3s that has been seen.
	slots sets.Set[int]
}

func sampleMemory(t *testing.T, c stack.Cluster) *memorySampler {
	t.Helper()
	s := &memorySampler{slots: sets.New[int]()}
	var sampling sync.WaitGroup
	t.Cleanup(sampling.Wait)
	sampling.Go(func() {
		var keepers []int
		wait.Until(func() {
			if len(keepers) == 0 || !stack.Alive(keepers[0]) {
				keepers = stack.ProcessesMatching(t, "--id="+c.ID())
			}
			if len(keepers) > 0 {
				s.sample(keepers[0])
			}
		}, 100*time.Millisecond, t.Context().Done())
	})
	return s
}

func (s *memorySampler) sample(keeper int) {
	megabytes := func(pid int) float64 {
		kB, _ := strconv.ParseFloat(stack.ProcField(pid, "RssAnon"), 64) // it is zero for a process that has ended
		return kB / 1024
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	total := megabytes(keeper)
	s.peak.keeper = max(s.peak.keeper, total)
	for _, pid := range descendants(keeper) {
		used := megabytes(pid)
		total += used
		if strings.HasPrefix(stack.ProcField(pid, "Name"), "k3s") {
			s.slots.Insert(pid)
			s.peak.k3s = max(s.peak.k3s, used)
		}
	}
	s.peak.total = max(s.peak.total, total)
}

func descendants(pid int) (all []int) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, file := range files {
		children, _ := os.ReadFile(file)
		for field := range strings.FieldsSeq(string(children)) {
			child, _ := strconv.Atoi(field)
			all = append(append(all, child), descendants(child)...)
		}
	}
	return all
}

// during returns the peaks while do runs, and how many k3s processes were new.
func (s *memorySampler) during(do func()) (peak clusterMemory, starts int) {
	s.mu.Lock()
	s.peak = clusterMemory{}
	known := s.slots.Len()
	s.mu.Unlock()
	do()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peak, s.slots.Len() - max(known, 1)
}

// fullCluster is a cluster that is being filled with one shape, used, and emptied.
type fullCluster struct {
	stack.Cluster
	w       stack.Workspace
	shape   shape
	memory  *memorySampler
	figures []figure
}

func newFullCluster(t *testing.T, w stack.Workspace, s shape) *fullCluster {
	t.Helper()
	c := w.Create(t, "full")
	t.Cleanup(func() { require.NoError(t, w.Plugin("delete", "full", "--purge").Try(context.Background()).Err()) })
	c.Apply(t, widgetCRD, "{apiVersion: v1, kind: Namespace, metadata: {name: fill}}")
	c.Wait(t, "condition=Established", "crd/widgets.example.test")
	c.Wait(t, "create", "serviceaccount/default", "--namespace=fill")
	return &fullCluster{Cluster: c, w: w, shape: s, memory: sampleMemory(t, c)}
}

// step records the peaks of memory while do runs. k3s has to start exactly as often as given, so a kill fails the test.
func (c *fullCluster) step(t *testing.T, name string, starts int, limitMB float64, do func()) {
	t.Helper()
	var seconds float64
	peak, started := c.memory.during(func() { seconds = timed(do) })
	t.Logf("%s: %.1f s, and at most %+.0f MB", name, seconds, peak)
	require.Equal(t, starts, started, "starts of k3s during %s", name)
	name = c.shape.name + ", " + name
	c.figures = append(c.figures,
		figure{name: name + ": the keeper", unit: "MB", slipway: peak.keeper},
		figure{name: name + ": k3s", unit: "MB", slipway: peak.k3s},
		figure{name: name + ": all processes", unit: "MB", slipway: peak.total, target: atMost(limitMB)},
	)
}

// wake returns once the objects can be listed.
func (c *fullCluster) wake(t *testing.T) {
	t.Helper()
	client := c.Client(t).RESTClient()
	stack.EventuallyFast(t, "the cluster to wake", func() error {
		return client.Get().AbsPath(c.shape.path).Param("labelSelector", "none").Do(t.Context()).Error()
	})
}

// rewrite updates objects as fast as it may, for longer than the watch cache keeps their versions. It records the
// largest size of the datastore's files.
func (c *fullCluster) rewrite(t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), settleTime)
	defer cancel()
	var writers errgroup.Group
	for writer := range 4 {
		client, name := c.Client(t).RESTClient(), fmt.Sprintf("fill-%06d", writer)
		writers.Go(func() error {
			for n := 0; ctx.Err() == nil; n++ {
				patch := fmt.Appendf(nil, `{"metadata":{"labels":{"n":"%06d"}}}`, n)
				request := client.Patch(types.MergePatchType).AbsPath(c.shape.path, name).Body(patch)
				if err := request.Do(t.Context()).Error(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	var disk int64
	wait.Until(func() { disk = max(disk, c.Instance.DatastoreSize(c.ID())) }, time.Second, ctx.Done())
	require.NoError(t, writers.Wait())
	c.figures = append(c.figures, figure{name: "the datastore's files during updates", unit: "MB",
		slipway: float64(disk) / 1e6})
}

func (c *fullCluster) deleteNamespace(t *testing.T) {
	t.Helper()
	c.Kubectl("delete", "namespace", "fill", "--wait=false").Run(t)
	namespaces := c.Client(t).CoreV1().Namespaces()
	require.NoError(t, wait.PollUntilContextTimeout(t.Context(), time.Second, 20*time.Minute, false,
		func(ctx context.Context) (bool, error) {
			_, err := namespaces.Get(ctx, "fill", metav1.GetOptions{})
			return apierrors.IsNotFound(err), nil
		}))
}

// TestFullDatastore fills a cluster on default settings until it refuses, and then uses and empties it.
func TestFullDatastore(t *testing.T) {
	w := stack.Start(t).Demo()
	for _, s := range []shape{largeConfigMaps, smallConfigMaps, customResources, pods} {
		t.Run(s.name, func(t *testing.T) { report(t, fullFigures(t, w, s)) })
	}
}

func fullFigures(t *testing.T, w stack.Workspace, s shape) []figure {
	t.Helper()
	c := newFullCluster(t, w, s)
	var objects float64
	c.step(t, "fill", 0, defaultMemoryMB, func() { objects = s.fillUntilRefused(t, c.Cluster) })
	c.step(t, "64 lists", 0, defaultMemoryMB, func() { s.list(t, c.Cluster, listClients) })
	c.step(t, "roll", 1, 2*defaultMemoryMB, func() { w.Plugin("roll", c.Name).Run(t) })
	w.Plugin("sleep", "--deep", c.Name).Run(t)
	c.step(t, "wake", 1, defaultMemoryMB, func() {
		c.wake(t)
		c.Kubectl("get", "--raw", s.path+"?limit=1").Run(t)
	})
	if s == largeConfigMaps {
		c.step(t, "delete --all", 0, defaultMemoryMB, func() {
			c.Kubectl("delete", "configmaps", "--all", "--namespace=fill").Run(t)
		})
		c.step(t, "fill again", 0, defaultMemoryMB, func() { s.fillUntilRefused(t, c.Cluster) })
		c.step(t, "updates", 0, defaultMemoryMB, func() { c.rewrite(t) })
	}
	c.step(t, "delete the namespace", 0, defaultMemoryMB, func() { c.deleteNamespace(t) })
	c.Kubectl("create", "configmap", "again").Run(t)
	return append(c.figures, figure{name: s.name + " that fit", slipway: objects})
}

// TestManyObjects compares a cluster of the usual size with one that has ten times the objects.
func TestManyObjects(t *testing.T) { report(t, manyObjectsFigures(t, stack.Start(t).Demo())) }

func manyObjectsFigures(t *testing.T, w stack.Workspace) (figures []figure) {
	t.Helper()
	const usual = 5000
	c := newFullCluster(t, w, smallConfigMaps)
	measure := func(first, end int64) []float64 {
		_, err := c.shape.create(t.Context(), c.Client(t).RESTClient(), first, end)
		require.NoError(t, err)
		series := make([][]float64, 4)
		peak, _ := c.memory.during(func() {
			for round := range rounds {
				w.Plugin("sleep", "--deep", c.Name).Run(t)
				for i, do := range []func(){
					func() { c.wake(t) },
					func() { c.shape.list(t, c.Cluster, 1) },
					func() { require.Equal(t, end+1, c.shape.countInPages(t, c.Cluster)) }, // with kube-root-ca.crt
					func() { w.Plugin("snapshot", c.Name, fmt.Sprint("of-", end, "-", round)).Run(t) },
				} {
					series[i] = append(series[i], timed(do))
				}
			}
		})
		return append(medians(series), peak.keeper, peak.k3s)
	}
	few, many := measure(0, usual), measure(usual, 10*usual)
	for i, f := range []figure{
		{name: "wake", unit: "s"}, {name: "list", unit: "s"}, {name: "list in pages", unit: "s"},
		{name: "snapshot", unit: "s"}, {name: "the keeper's peak", unit: "MB"}, {name: "k3s's peak", unit: "MB"},
	} {
		f.name += " with 50,000 objects, beside 5,000"
		f.slipway, f.baseline, f.target = many[i], few[i], maxRatio(10)
		figures = append(figures, f)
	}
	return figures
}
