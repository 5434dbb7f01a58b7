//go:build e2e

package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const (
	workspaces, booted = 50, 20
	fewer, more        = 100, 1000
	creates            = 41
	// A cluster that takes longer than slowAnswer no longer counts as answering.
	slowAnswer = time.Second
	awakeStep  = 5

	clustersPath = "/apis/slipway.dev/v1alpha1/clusters"
	offSpec      = "{power: 'Off'}"
)

// scaleTest is one host's Clusters, spread over its workspaces in turn.
type scaleTest struct {
	*stack.Instance
	audit      *stack.Audit
	workspaces []stack.Workspace
	apis       []rest.Interface
	count      int
	awake      []stack.Cluster
}

// TestScale has Clusters with the default settings, mounts and secrets included, except for their power.
func TestScale(t *testing.T) {
	audit := stack.NewAudit(t)
	in := stack.Start(t, "--kcp", audit.KCP, "--kcp-mounts", "--max-awake=1000", "--max-boots=2")
	c := &scaleTest{Instance: in, audit: audit}
	for range workspaces {
		w := c.NewWorkspace(t, stack.Bound, "alice")
		c.workspaces = append(c.workspaces, w)
		c.apis = append(c.apis, w.Client(t).RESTClient())
	}
	require.NoError(t, c.boot(t, booted))

	t.Run("growth", c.measureGrowth)
	t.Run("awake", func(t *testing.T) {
		report(t, []figure{{name: "clusters that stay awake, each answering", slipway: float64(c.maxAwake(t))}})
	})
}

// measureGrowth compares the host at two numbers of Clusters.
func (c *scaleTest) measureGrowth(t *testing.T) {
	first, since := c.Status(t), time.Now()
	var figures, earlier []figure
	for _, size := range []int{fewer, more} {
		t.Logf("%d Clusters, after %.0f s", size, timed(func() { c.growTo(t, size) }))
		if len(c.audit.Writes(t)) == 0 {
			t.Fatal("kcp's audit log does not show the provider's writes")
		}
		<-time.After(10 * time.Second) // for the last creates' work to end
		c.audit.Writes(t)
		memory := idleMemory(t, providerAndFront(t, c.Instance), []int{first.PID("kcp", "")})
		writes := c.audit.Writes(t)
		t.Logf("the idle provider's writes, its Lease aside: %v", writes)
		neighbour := medianGET(t, c.awake[0].Config(t), c.workspaces[0].Virtual(t, c.awake[0]).Config(t))
		now := []figure{
			{name: "create to status", unit: "ms", slipway: c.createToStatus(t)},
			{name: "a neighbour's median GET, direct route", unit: "ms", slipway: neighbour[0]},
			{name: "the same through the virtual apiserver", unit: "ms", slipway: neighbour[1]},
		}
		for i, before := range earlier {
			now[i].name += fmt.Sprintf(", at %d Clusters beside %d", more, fewer)
			now[i].baseline, now[i].target = before.slipway, maxRatio(1.5)
			figures = append(figures, now[i])
		}
		earlier = now
		figures = append(figures,
			figure{
				name: fmt.Sprintf("provider and front, with %d Clusters, %d of them booted", size, booted),
				unit: "MB", slipway: memory[0], target: atMost(300),
			},
			figure{name: "kcp, with a mount for each", unit: "MB", slipway: memory[1]},
			figure{
				name:    "the idle provider's writes to kcp, its Lease aside",
				slipway: float64(len(writes)), target: atMost(0),
			})
	}
	ended := fmt.Sprintf("booted clusters whose k3s has ended in %.0f minutes", time.Since(since).Minutes())
	report(t, append(figures, figure{name: ended, slipway: float64(c.restartedSince(t, first)), target: atMost(0)}))
}

func (c *scaleTest) restartedSince(t *testing.T, first stack.Status) (count int) {
	t.Helper()
	now := c.Status(t)
	for _, cluster := range c.awake {
		if pid := now.PID("slot", cluster.ID()); pid == 0 || pid != first.PID("slot", cluster.ID()) {
			count++
		}
	}
	return count
}

// add creates the next Cluster, and returns its workspace's number and its name.
func (c *scaleTest) add(t *testing.T, spec string) (in int, name string) {
	t.Helper()
	in, name = c.count%workspaces, fmt.Sprint("c", c.count)
	c.count++
	require.NoError(t, c.apis[in].Post().AbsPath(clustersPath).SetHeader("Content-Type", "application/yaml").
		Body([]byte(stack.ClusterYAML(name, spec))).Do(t.Context()).Error())
	return in, name
}

// waitForCondition watches a Cluster until it has the condition, with any status unless wantTrue is set.
func (c *scaleTest) waitForCondition(ctx context.Context, in int, name, condition string, wantTrue bool) error {
	ctx, cancel := context.WithTimeout(ctx, stack.Timeout)
	defer cancel()
	stream, err := c.apis[in].Get().AbsPath(clustersPath).Param("watch", "true").
		Param("fieldSelector", "metadata.name="+name).Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	for events := json.NewDecoder(stream); ; {
		var event struct{ Object v1alpha1.Cluster }
		if err := events.Decode(&event); err != nil {
			return fmt.Errorf("wait for %s of %s: %w", condition, name, err)
		}
		found := meta.FindStatusCondition(event.Object.Status.Conditions, condition)
		if found != nil && (!wantTrue || found.Status == metav1.ConditionTrue) {
			return nil
		}
	}
}

// boot adds count clusters that stay awake.
func (c *scaleTest) boot(t *testing.T, count int) error {
	t.Helper()
	for range count {
		in, name := c.add(t, "{power: 'On'}")
		if err := c.waitForCondition(t.Context(), in, name, v1alpha1.ConditionReady, true); err != nil {
			return err
		}
		c.awake = append(c.awake, c.workspaces[in].Connect(t, name))
	}
	return nil
}

// growTo adds Clusters that are switched off, up to one for each workspace at a time.
func (c *scaleTest) growTo(t *testing.T, size int) {
	t.Helper()
	for c.count < size {
		batch := map[int]string{}
		for range min(workspaces, size-c.count) {
			in, name := c.add(t, offSpec)
			batch[in] = name
		}
		for in, name := range batch {
			require.NoError(t, c.waitForCondition(t.Context(), in, name, v1alpha1.ConditionKubeconfigReady, true))
			require.NoError(t, c.waitForCondition(t.Context(), in, name, v1alpha1.ConditionMounted, true))
		}
	}
}

// createToStatus is the median, in milliseconds, from a Cluster's POST to a status that has the Ready condition.
func (c *scaleTest) createToStatus(t *testing.T) float64 {
	t.Helper()
	var times []float64
	for range creates {
		var in int
		var name string
		times = append(times, 1000*timed(func() {
			in, name = c.add(t, offSpec)
			require.NoError(t, c.waitForCondition(t.Context(), in, name, v1alpha1.ConditionReady, false))
		}))
		require.NoError(t, c.waitForCondition(t.Context(), in, name, v1alpha1.ConditionMounted, true))
		<-time.After(time.Second) // for its work in kcp to end
	}
	return median(times)
}

// maxAwake boots more clusters until one fails to start or to answer in time, or memory gets short.
func (c *scaleTest) maxAwake(t *testing.T) (most int) {
	t.Helper()
	for {
		err := c.checkAllAnswer(t)
		if err == nil {
			most = len(c.awake)
			err = checkFreeMemory()
		}
		if err == nil {
			err = c.boot(t, awakeStep)
		}
		if err != nil {
			t.Logf("with %d awake: %v", len(c.awake), err)
			return most
		}
	}
}

// checkAllAnswer reads a few times from each awake cluster, on a new connection.
func (c *scaleTest) checkAllAnswer(t *testing.T) error {
	t.Helper()
	<-time.After(10 * time.Second) // for the last boot's own work to end
	var slowest float64
	for _, cluster := range c.awake {
		from := newReader(t, cluster.Config(t))
		for range rounds {
			ctx, cancel := context.WithTimeout(t.Context(), slowAnswer)
			var err error
			slowest = max(slowest, timed(func() { _, err = from.get(ctx, smallObjectPath) }))
			cancel()
			if err != nil {
				return err
			}
		}
		from.client.CloseIdleConnections()
	}
	t.Logf("%d awake, and the slowest answer took %.0f ms", len(c.awake), 1000*slowest)
	return nil
}

// checkFreeMemory fails once the next step could leave less than a tenth of the machine's memory.
func checkFreeMemory() error {
	const perClusterKB = 400 << 10
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	memory, err := proc.Meminfo()
	if err != nil {
		return err
	}
	return stack.Expect(*memory.MemAvailable > *memory.MemTotal/10+awakeStep*perClusterKB,
		"only %d MB of memory are left", *memory.MemAvailable>>10)
}
