//go:build e2e

package bench

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

var denseClusters = flag.Int("clusters", 200, "how many clusters TestDensity boots")

const (
	// swapPerClusterMB leaves room for the tenth of the swap space that keepers do not use.
	swapPerClusterMB = 305
	// denseWorkspaces keeps each workspace below its default limit on clusters.
	denseWorkspaces = 10
)

// TestDensity boots many clusters with the default settings, lets them sleep, and then asks one after another.
func TestDensity(t *testing.T) {
	stack.RequireRoot(t)
	require.Zero(t, *meminfo(t).SwapTotal, "the machine already has swap space")
	t.Run("swap", func(t *testing.T) {
		addSwapFile(t, *denseClusters*swapPerClusterMB)
		report(t, densityFigures(t, "with swap", atMost(slowAnswer.Seconds())))
	})
	t.Run("none", func(t *testing.T) { report(t, densityFigures(t, "without swap", nil)) })
}

func densityFigures(t *testing.T, name string, goal target) []figure {
	in := stack.Start(t)
	clusters := bootAndSleep(t, in)
	<-time.After(spareAge)
	var frozen, pagedOut float64
	for _, c := range in.Status(t).Clusters {
		if c.Frozen {
			frozen++
		}
		if c.PagedOut {
			pagedOut++
		}
	}
	dropCaches(t, clusters)
	before := meminfo(t)

	// Nothing puts a cluster back to sleep but Slipway itself.
	var times []float64
	for _, c := range clusters {
		client := newClient(t, c)
		times = append(times, timed(func() {
			_, err := client.CoreV1().Namespaces().Get(t.Context(), "default", metav1.GetOptions{})
			require.NoError(t, err)
		}))
	}
	t.Logf("in seconds: %.2f", times)
	late := slices.DeleteFunc(slices.Clone(times), func(took float64) bool { return took <= slowAnswer.Seconds() })
	return []figure{
		{name: "clusters in light sleep, " + name, slipway: frozen},
		{name: "of those, paged out", slipway: pagedOut},
		{name: "swap space in use", unit: "MB", slipway: float64((*before.SwapTotal - *before.SwapFree) >> 10)},
		{name: "the part of that which is still in memory", unit: "MB", slipway: float64(*before.SwapCached >> 10)},
		{name: "the machine's memory in use", unit: "MB", slipway: float64((*before.MemTotal - *before.MemFree) >> 10)},
		{name: "the median answer", unit: "s", slipway: median(times)},
		{name: fmt.Sprint("the slowest of ", len(times)), unit: "s", slipway: slices.Max(times), target: goal},
		{name: "answers that took over " + slowAnswer.String(), slipway: float64(len(late))},
	}
}

// bootAndSleep boots two clusters at a time. Each is told to sleep while the next ones boot.
func bootAndSleep(t *testing.T, in *stack.Instance) (clusters []stack.Cluster) {
	var all []stack.Workspace
	for range denseWorkspaces {
		all = append(all, in.NewWorkspace(t, stack.Bound, "alice"))
	}
	workspaceOf := func(n int) (stack.Workspace, string) { return all[n%denseWorkspaces], fmt.Sprint("dense-", n) }
	var sleeping errgroup.Group
	for n := range *denseClusters + 1 {
		if w, name := workspaceOf(n); n < *denseClusters {
			require.NoError(t, w.Client(t).RESTClient().Post().AbsPath(clustersPath).
				SetHeader("Content-Type", "application/yaml").Body([]byte(stack.ClusterYAML(name, "{}"))).
				Do(t.Context()).Error())
		}
		if n > 0 {
			w, name := workspaceOf(n - 1)
			w.WaitForReason(t, name, v1alpha1.ConditionSecretsReady, v1alpha1.ReasonIdle)
			c := w.Connect(t, name)
			sleep := newClient(t, c).RESTClient().Post().AbsPath(v1alpha1.SleepPath)
			sleeping.Go(func() error { return sleep.Do(t.Context()).Error() })
			clusters = append(clusters, c)
		}
	}
	require.NoError(t, sleeping.Wait())
	return clusters
}

// addSwapFile gives the machine swap space until the test ends.
func addSwapFile(t *testing.T, megabytes int) {
	t.Helper()
	file, err := os.OpenFile(filepath.Join(t.TempDir(), "swap"), os.O_CREATE|os.O_WRONLY, 0o600)
	require.NoError(t, err)
	require.NoError(t, unix.Fallocate(int(file.Fd()), 0, 0, int64(megabytes)<<20),
		"the temporary folder needs %d MB: free them, or lower -clusters", megabytes)
	require.NoError(t, file.Close())
	stack.Command{Path: "mkswap", Args: []string{file.Name()}}.Run(t)
	stack.Command{Path: "swapon", Args: []string{file.Name()}}.Run(t)
	t.Cleanup(func() {
		require.NoError(t, stack.Command{Path: "swapoff", Args: []string{file.Name()}}.Try(context.Background()).Err())
	})
}

// dropCaches drops the page cache. That leaves the pages that have been written to the swap space, and not reused yet.
// So it also has the kernel reclaim what it can in the clusters' cgroups.
func dropCaches(t *testing.T, clusters []stack.Cluster) {
	t.Helper()
	unix.Sync()
	require.NoError(t, os.WriteFile("/proc/sys/vm/drop_caches", []byte("3"), 0))
	if *meminfo(t).SwapTotal == 0 {
		return
	}
	require.NoError(t, filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if slices.ContainsFunc(clusters, func(c stack.Cluster) bool { return c.ID() == filepath.Base(path) }) {
			// Each version of cgroups has one of these files. The report shows what has stayed in memory.
			_ = os.WriteFile(filepath.Join(path, "memory.force_empty"), []byte("0"), 0)
			_ = os.WriteFile(filepath.Join(path, "memory.reclaim"), []byte("1G"), 0)
		}
		return nil
	}))
}

func meminfo(t *testing.T) procfs.Meminfo {
	t.Helper()
	proc, err := procfs.NewDefaultFS()
	require.NoError(t, err)
	info, err := proc.Meminfo()
	require.NoError(t, err)
	return info
}
