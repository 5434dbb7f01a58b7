//go:build e2e

package bench

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"slipway.dev/slipway/e2e/internal/stack"
)

const (
	// frozenFor is longer than the period of each of k3s's timers, and than the timeout of any watch.
	frozenFor = 10 * time.Minute
	// quietAfter is when a frozen cluster's keeper has closed its connections to the datastore.
	quietAfter = 2 * time.Minute
	// afterWake lets a wake's own work end.
	afterWake = 3 * time.Second
	// maxKeeperMs is a ten-thousandth of a core, for a minute. A keeper is not frozen, and each of client-go's work
	// queues in it has a timer of 10 s.
	maxKeeperMs = 6
)

// wakeTimes holds seconds from a wake's request until its answer, and until the controllers have acted.
type wakeTimes struct{ answer, acting []float64 }

// wake sends a sleeping cluster its first request, on a new connection.
func (w *wakeTimes) wake(t *testing.T, c stack.Cluster) {
	t.Helper()
	client, start := newClient(t, c), time.Now()
	_, err := client.CoreV1().Namespaces().Get(t.Context(), "default", metav1.GetOptions{})
	require.NoError(t, err)
	w.answer = append(w.answer, time.Since(start).Seconds())
	waitForControllers(t, client)
	w.acting = append(w.acting, time.Since(start).Seconds())
	<-time.After(afterWake)
}

// restartBare starts bare k3s on the data in dir, and stops it again.
func (w *wakeTimes) restartBare(t *testing.T, b *comparison, dir string) {
	t.Helper()
	bare := startBare(t, b.helper, b.k3s, dir)
	bare.stop()
	w.answer, w.acting = append(w.answer, bare.ready), append(w.acting, bare.acting)
}

// startedBareDir returns the folder of a bare k3s that has had its first start.
func (b *comparison) startedBareDir(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	startBare(t, b.helper, b.k3s, dir).stop()
	return dir
}

// medianAndWorst returns two figures for a series of seconds. The target is for the median.
func medianAndWorst(name string, series []float64, baseline float64, goal target) []figure {
	return []figure{
		{name: name, unit: "s", slipway: median(series), baseline: baseline, target: goal},
		{name: fmt.Sprint("the worst of ", len(series)), unit: "s", slipway: slices.Max(series), baseline: baseline},
	}
}

// TestLightSleep wakes each of its clusters once, so that all the wakes share one wait.
func TestLightSleep(t *testing.T) {
	b := newComparison(t)
	var (
		clusters           []stack.Cluster
		slots, others      []int
		slipway, bare, dir = wakeTimes{}, wakeTimes{}, b.startedBareDir(t)
	)
	for n := range wakes {
		c := b.w.Create(t, fmt.Sprint("light-", n))
		b.w.Plugin("sleep", c.Name).Run(t)
		pids := b.in.ClusterPIDs(t, c.ID())
		clusters, others, slots = append(clusters, c), append(others, pids[:2]...), append(slots, pids[2])
	}
	wakeAt := time.After(frozenFor)
	<-time.After(quietAfter)
	slotsBefore, othersBefore := stack.CPUTime(t, slots...), stack.CPUTime(t, others...)
	<-wakeAt
	perClusterAndMinute := func(d time.Duration) float64 {
		return d.Seconds() * 1000 / wakes / (frozenFor - quietAfter).Minutes()
	}
	figures := []figure{
		{
			name: "a frozen k3s's processor time in a minute", unit: "ms",
			slipway: perClusterAndMinute(stack.CPUTime(t, slots...) - slotsBefore), target: atMost(0),
		},
		{
			name: "that of its keeper and its sandbox's init", unit: "ms",
			slipway: perClusterAndMinute(stack.CPUTime(t, others...) - othersBefore), target: atMost(maxKeeperMs),
		},
		{
			name: "the private memory of the three, without swap", unit: "MB",
			slipway: privateMemory(t, slices.Concat(slots, others)...) / wakes,
		},
	}

	for n, c := range clusters {
		slipway.wake(t, c)
		require.True(t, stack.Alive(slots[n]), "%s was not thawed, but booted", c.Name)
		b.w.Plugin("sleep", c.Name).Run(t)
		bare.restartBare(t, b, dir)
	}
	t.Logf("wakes, in seconds: %.3f; bare restarts: %.2f", slipway, bare.answer)
	restart := median(bare.answer)
	report(t, slices.Concat(figures,
		medianAndWorst("first answer after light sleep", slipway.answer, restart, maxRatio(0.08)),
		medianAndWorst("controllers acting after light sleep", slipway.acting, restart, maxRatio(0.2))))
}

func TestDeepSleep(t *testing.T) {
	b := newComparison(t)
	c := b.create(t, "deep")
	slipway, bare, dir := wakeTimes{}, wakeTimes{}, b.startedBareDir(t)
	var disk int64
	for range wakes {
		b.w.Plugin("sleep", "--deep", c.Name).Run(t)
		require.Empty(t, stack.ProcessesMatching(t, "--id="+c.ID()), "a cluster in deep sleep has processes")
		disk = c.Instance.DiskUsage(t, c.ID())
		bare.restartBare(t, b, dir)
		slipway.wake(t, c)
	}
	t.Logf("wakes, in seconds: %.2f; bare restarts: %.2f", slipway, bare)
	report(t, slices.Concat(
		medianAndWorst("first answer from deep sleep", slipway.answer, median(bare.answer), maxRatio(0.8)),
		medianAndWorst("controllers acting after deep sleep", slipway.acting, median(bare.acting), maxRatio(1)),
		[]figure{{name: "its disk", unit: "MB", slipway: float64(disk) / (1 << 20), target: atMost(5)}}))
}

// newClient returns a client that shares no connection with an earlier one.
func newClient(t *testing.T, c stack.Cluster) *kubernetes.Clientset {
	t.Helper()
	config := c.Config(t)
	config.Dial = (&net.Dialer{}).DialContext // client-go reuses the transports of configs that have no dialer
	return kubernetes.NewForConfigOrDie(config)
}
