//go:build e2e

package bench

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

var churnCycles = flag.Int("cycles", 200, "how many Clusters each part of TestChurn creates and purges")

// churnRoles are the processes that outlive a cluster.
var churnRoles = []string{"kcp", "provider", "front", "vault"}

// churnTest creates and purges Clusters, one after the other, each under a new name.
type churnTest struct {
	*stack.Instance
	w stack.Workspace
	// ids has an entry for each cycle so far.
	ids []string
	// last is the footprint after the last part, and so before the next.
	last churnFootprint
}

// churnFootprint is what an idle host without Clusters holds.
type churnFootprint struct {
	pids map[string]int
	// memory is each role's private memory, and kcpLive the part of kcp's that is reachable. They are in MB.
	memory  map[string]float64
	kcpLive float64
	// descriptors counts the processes' open files and sockets. A reserved port is one of those.
	descriptors  int
	files, ports sets.Set[string]
}

// TestChurn measures what stays of purged Clusters, on the default settings of "slipway up".
func TestChurn(t *testing.T) {
	in := stack.Start(t, "--spares=1", "--max-spares=1")
	c := &churnTest{Instance: in, w: in.Demo()}

	// The first Clusters load schemas and fill buffers of a fixed size. That happens once, so it is reported apart.
	cold, warmUp := c.footprint(t), max(*churnCycles/20, 2)
	c.cycle(t, warmUp, c.createBooted)
	c.last = c.footprint(t)
	report(t, []figure{{
		name: fmt.Sprintf("private memory after the first %d cycles, beside that before them", warmUp),
		unit: "MB", slipway: c.last.totalMemory(), baseline: cold.totalMemory(),
	}})

	t.Run("booted", func(t *testing.T) { c.measure(t, c.createBooted) })
	// These cycles are several times as fast, which is what makes kcp's buffers grow.
	t.Run("off", func(t *testing.T) { c.measure(t, c.createOff) })
}

// createBooted also uses the cluster, by the direct route and through its mount.
func (c *churnTest) createBooted(t *testing.T, name string) (id string) {
	t.Helper()
	cluster := c.w.Create(t, name)
	c.w.WaitForReason(t, name, v1alpha1.ConditionMounted, v1alpha1.ReasonMounted)
	for _, login := range []stack.Login{cluster.Login, c.w.Mount(t, cluster)} {
		stack.Eventually(t, "a request to "+name, func() error { return login.GetJSON(t, smallObjectPath, nil) })
	}
	return cluster.ID()
}

func (c *churnTest) createOff(t *testing.T, name string) (id string) {
	t.Helper()
	c.w.Apply(t, stack.ClusterYAML(name, offSpec))
	c.w.WaitForReason(t, name, v1alpha1.ConditionMounted, v1alpha1.ReasonMounted)
	return c.w.Get(t, name).Status.ID
}

func (c *churnTest) cycle(t *testing.T, count int, create func(*testing.T, string) string) {
	t.Helper()
	t.Logf("starting %d cycles", count)
	seconds := timed(func() {
		for range count {
			name := fmt.Sprint("churn", len(c.ids))
			id := create(t, name)
			require.NotEmpty(t, id)
			c.ids = append(c.ids, id)
			c.w.Plugin("delete", "--purge", name).Run(t)
		}
	})
	t.Logf("they took %.0f s", seconds)
}

func (c *churnTest) measure(t *testing.T, create func(*testing.T, string) string) {
	t.Helper()
	c.cycle(t, *churnCycles, create)
	before, after := c.last, c.footprint(t)
	c.last = after
	require.Equal(t, before.pids, after.pids, "a restart would hide what a process has kept")

	perCycle := func(name string, before, after float64) figure {
		t.Logf("%s: from %.1f to %.1f MB", name, before, after)
		return figure{name: name, unit: "MB", slipway: (after - before) / float64(*churnCycles)}
	}
	total := perCycle(fmt.Sprintf("private memory that stays, for each of %d cycles", *churnCycles),
		before.totalMemory(), after.totalMemory())
	total.target = atMost(0.2)
	figures := []figure{total}
	for _, role := range churnRoles {
		figures = append(figures, perCycle("in "+role, before.memory[role], after.memory[role]))
	}
	report(t, append(figures,
		perCycle("in kcp's live heap and stacks", before.kcpLive, after.kcpLive),
		figure{
			name:    "open files and sockets, more than before",
			slipway: float64(after.descriptors - before.descriptors), target: atMost(0),
		}))

	assert.Empty(t, sets.List(after.files.Difference(before.files)), "new files in the state folder")
	assert.Empty(t, sets.List(after.ports.Difference(before.ports)), "new listening ports")
	assert.Empty(t, c.namingPurged(pathsUnder(t, "/sys/fs/cgroup")), "cgroups")
	vault := c.VaultServer(t)
	for _, kind := range []string{"auth", "policy"} {
		assert.Empty(t, c.namingPurged(strings.Fields(vault.CLI(t, kind, "list").Run(t))), "in the vault server")
	}
	for _, id := range c.ids {
		assert.Empty(t, stack.ProcessesMatching(t, id), "processes of %s", id)
	}
	assert.Empty(t, c.w.Kubectl("get", "clusters,deletedclusters,workspaces,secrets", "-o", "name").Run(t), "in kcp")
}

// namingPurged returns the names that hold the id of a purged cluster.
func (c *churnTest) namingPurged(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return !containsAnyOf(name, c.ids) })
}

func containsAnyOf(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

func (f churnFootprint) totalMemory() (sum float64) {
	for _, megabytes := range f.memory {
		sum += megabytes
	}
	return sum
}

// footprint lets the host go idle, and takes the least of several samples, because garbage and requests only add to
// one. By then Go has collected each idle heap. Only kcp allocates much while it is idle, so it is made to collect
// before each sample.
func (c *churnTest) footprint(t *testing.T) churnFootprint {
	t.Helper()
	c.WaitForSpares(t, 1, 2)
	t.Log("waiting for the host to settle")
	status, admin := c.Status(t), c.Admin(t, "root")
	f := churnFootprint{pids: map[string]int{}, memory: map[string]float64{}}
	for _, role := range churnRoles {
		f.pids[role] = status.PID(role, "")
		require.NotZero(t, f.pids[role], "no %s is running", role)
	}
	<-time.After(settleTime)

	var live []float64
	var descriptors []int
	memory := map[string][]float64{}
	for range samples {
		live = append(live, collectAndMeasureHeap(t, admin.Login))
		<-time.After(sampleInterval) // for Go to return the freed pages
		open := 0
		for role, pid := range f.pids {
			memory[role] = append(memory[role], privateMemory(t, pid))
			open += len(openFilesOf(t, pid))
		}
		descriptors = append(descriptors, open)
	}
	for role, series := range memory {
		f.memory[role] = slices.Min(series)
	}
	f.kcpLive, f.descriptors = slices.Min(live), slices.Min(descriptors)
	f.files, f.ports = c.lastingFiles(t), listeningPortsOf(t, f.pids)
	return f
}

var liveMemStats = regexp.MustCompile(`(?m)^# (?:HeapAlloc|Stack) = (\d+)`)

// collectAndMeasureHeap has kcp collect its garbage, and returns the MB in its heap and its stacks.
func collectAndMeasureHeap(t *testing.T, admin stack.Login) (megabytes float64) {
	t.Helper()
	profile := admin.Kubectl("get", "--raw", "/debug/pprof/heap?gc=1&debug=1").Run(t)
	stats := liveMemStats.FindAllStringSubmatch(profile, -1)
	require.Len(t, stats, 2)
	for _, stat := range stats {
		bytes, err := strconv.ParseFloat(stat[1], 64)
		require.NoError(t, err)
		megabytes += bytes / (1 << 20)
	}
	return megabytes
}

// rotatedFiles matches what etcd, the vault server and the logs replace as they go, and bound by themselves.
var rotatedFiles = regexp.MustCompile(
	`^(kcp/etcd-server/member/(wal|snap)/|vault/data/raft/snapshots/|logs/\w+-[\dT.-]+\.log$)`)

// lastingFiles lists the state folder, without the rotated files, those of the present spares, and the cache of the
// test's own kubectl.
func (c *churnTest) lastingFiles(t *testing.T) sets.Set[string] {
	t.Helper()
	var spares []string
	for _, spare := range c.Status(t).Spares {
		spares = append(spares, spare.ID)
	}
	return sets.New(slices.DeleteFunc(pathsUnder(t, c.Dir), func(path string) bool {
		return rotatedFiles.MatchString(path) || containsAnyOf(path, spares) ||
			strings.Contains(path, ".kubeconfig.cache")
	})...)
}

// pathsUnder returns the relative paths of everything in a folder. It skips what goes during the walk.
func pathsUnder(t *testing.T, dir string) (paths []string) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, strings.TrimPrefix(path, dir+"/"))
		if os.IsNotExist(err) {
			return nil
		}
		return err
	}))
	return paths
}

func openFilesOf(t *testing.T, pid int) []string {
	t.Helper()
	process, err := procfs.NewProc(pid)
	require.NoError(t, err)
	targets, err := process.FileDescriptorTargets()
	require.NoError(t, err)
	return targets
}

func listeningPortsOf(t *testing.T, pids map[string]int) sets.Set[string] {
	t.Helper()
	const stateListen = 10
	proc, err := procfs.NewDefaultFS()
	require.NoError(t, err)
	v4, err := proc.NetTCP() //nolint:staticcheck // it is slow only on a host with many sockets
	require.NoError(t, err)
	v6, _ := proc.NetTCP6() //nolint:staticcheck // as above; and the host may have no IPv6

	ports := sets.New[string]()
	for role, pid := range pids {
		open := openFilesOf(t, pid)
		for _, socket := range slices.Concat(v4, v6) {
			if socket.St == stateListen && slices.Contains(open, fmt.Sprintf("socket:[%d]", socket.Inode)) {
				ports.Insert(fmt.Sprint(role, " ", socket.LocalPort))
			}
		}
	}
	require.NotEmpty(t, ports)
	return ports
}
