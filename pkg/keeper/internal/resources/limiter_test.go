package resources

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/cgroup"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/pause"
)

// stateDirVariable is set in a test that has been started again as a keeper.
const stateDirVariable = "TEST_KEEPER_OF"

// TestMain is also the program of the sandboxes. That one takes some megabytes of memory, and then waits.
func TestMain(m *testing.M) {
	sandbox.Init()
	if os.Args[0] != "guest" {
		os.Exit(m.Run())
	}
	megabytes, _ := strconv.Atoi(os.Args[1])
	_, err := unix.Mmap(-1, 0, megabytes<<20, unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE)
	if err == nil {
		time.Sleep(30 * time.Second)
	}
}

// asKeeper runs a test in a process with its own session. The test gets a Tree of its own, if it needs cgroups.
func asKeeper(t *testing.T, needsCgroups bool, test func(cgroup.Tree)) {
	stateDir, isKeeper := os.LookupEnv(stateDirVariable)
	if !isKeeper {
		stateDir = t.TempDir()
	}
	var tree cgroup.Tree
	if needsCgroups {
		var err error
		if tree, err = cgroup.Find("", stateDir); err != nil {
			t.Skip("this test needs root, and cgroups:", err)
		}
	}
	if isKeeper {
		test(tree)
		return
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), stateDirVariable+"="+stateDir, "GOMEMLIMIT=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	out, err := cmd.CombinedOutput()
	tree.PruneAfter(t.Context(), "id")
	require.NoError(t, err, string(out))
	require.Empty(t, tree.Prune(), "no cgroup stays")
}

func record(tree cgroup.Tree, workspace string, megabytes int) *state.Cluster {
	return &state.Cluster{
		ID:       "id",
		Owner:    state.Owner{LogicalCluster: workspace},
		Capacity: state.Capacity{MemoryMB: megabytes, Cgroups: tree},
	}
}

func start(t *testing.T, cluster *state.Cluster) (*Limiter, *latest.Value[*state.Cluster]) {
	desired := latest.New(cluster)
	l := Confine(desired)
	go l.Run(t.Context(), pause.NewSwitch())
	return l, desired
}

func startGuest(t *testing.T, megabytes int) *sandbox.Sandbox {
	self, err := os.Executable()
	require.NoError(t, err)
	box, err := sandbox.Start(sandbox.Spec{
		Program: self, Name: "guest", Args: []string{strconv.Itoa(megabytes)}, Output: io.Discard,
	})
	require.NoError(t, err)
	t.Cleanup(box.Kill)
	return box
}

func read(t require.TestingT, path ...string) string {
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return strings.TrimSpace(string(content))
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	require.EventuallyWithT(t, check, 30*time.Second, 10*time.Millisecond)
}

// requireOnlyTheLargestIsKilled starts a small sandbox and a large one.
func requireOnlyTheLargestIsKilled(t *testing.T, l *Limiter, cause string) {
	small, large := startGuest(t, 1), startGuest(t, 400)
	<-large.Done()
	require.EqualError(t, l.WrapOOMError(large.Err()), cause+": signal: killed")
	require.EqualError(t, l.WrapOOMError(errors.New("later")), "later", "a kill explains only one error")
	require.NoError(t, unix.Kill(small.PID, 0))
}

func TestWithoutCgroups(t *testing.T) {
	asKeeper(t, false, func(none cgroup.Tree) {
		before, err := unix.Getpriority(unix.PRIO_PROCESS, 0)
		require.NoError(t, err)
		l, _ := start(t, record(none, "w", 300))
		requireOnlyTheLargestIsKilled(t, l, "the cluster ran out of its 300 MB of memory")

		after, err := unix.Getpriority(unix.PRIO_PROCESS, startGuest(t, 1).PID)
		require.NoError(t, err)
		require.Equal(t, max(1, before-niceIncrement), after)
		score, _ := strconv.Atoi(read(t, "/proc/self/oom_score_adj"))
		require.GreaterOrEqual(t, score, keeperOOMScoreAdj)
	})
}

func TestACgroupThatCannotBeEntered(t *testing.T) {
	asKeeper(t, false, func(cgroup.Tree) {
		l, _ := start(t, record(cgroup.Tree{Memory: filepath.Join(t.TempDir(), "gone", "top")}, "w", 300))
		requireOnlyTheLargestIsKilled(t, l, "the cluster ran out of its 300 MB of memory")
	})
}

func TestTheLimitOfOneCluster(t *testing.T) {
	asKeeper(t, true, func(tree cgroup.Tree) {
		l, _ := start(t, record(tree, "w", 300))
		requireOnlyTheLargestIsKilled(t, l, "the cluster ran out of its 300 MB of memory")
		require.Equal(t, 1, l.lastOOM.Kills, "it was the kernel")
	})
}

func TestTheLimitOfAllClusters(t *testing.T) {
	asKeeper(t, true, func(tree cgroup.Tree) {
		tree.Total.MemoryMB = 300
		l, _ := start(t, record(tree, "w", 2000))
		requireOnlyTheLargestIsKilled(t, l, "the host ran out of memory for its clusters")
	})
}

func TestMemoryIsShortNearTheLimitOfAllClusters(t *testing.T) {
	asKeeper(t, true, func(tree cgroup.Tree) {
		tree.Total.MemoryMB = minRoomMB + 300
		l := Confine(latest.New(record(tree, "w", 2000)))
		require.Greater(t, l.group.SharedRoom(), minRoomMB<<20)
		startGuest(t, 400)
		eventually(t, func(t *assert.CollectT) { assert.Less(t, l.group.SharedRoom(), minRoomMB<<20) })
		require.True(t, l.MemoryIsShort())
	})
}

func TestTheLimitOfOneWorkspace(t *testing.T) {
	asKeeper(t, true, func(tree cgroup.Tree) {
		tree.Total.MemoryMB = 4000
		// The pages of a file in memory count where they were allocated, also after this process has left.
		other := cgroup.Group{Tree: tree, Workspace: "w", ID: "other"}
		require.NoError(t, other.Enter(cgroup.Limits{MemoryMB: 900}, sessionPIDs))
		ballast, err := unix.MemfdCreate("ballast", unix.MFD_CLOEXEC)
		require.NoError(t, err)
		require.NoError(t, unix.Fallocate(ballast, 0, 0, 700<<20))

		cluster := record(tree, "w", 100)
		cluster.Capacity.Awake, cluster.Policy.AwakeShare = 4, state.Limit{Max: 1, Description: "a quarter"}
		l, desired := start(t, cluster)
		l.Raise(900)
		requireOnlyTheLargestIsKilled(t, l, "the workspace's clusters together ran out of their 1000 MB of memory")

		t.Log("a Policy that replaces the share lifts the limit at once")
		desired.Set(record(tree, "w", 100))
		l.SetSlots(1)
		box := startGuest(t, 400)
		eventually(t, func(t *assert.CollectT) {
			assert.Greater(t, privateBytes(box.PID), int64(400<<20))
		})
	})
}

func TestAHigherLimitAppliesAtOnceAndALowerOneAtTheNextWake(t *testing.T) {
	asKeeper(t, true, func(tree cgroup.Tree) {
		l, desired := start(t, record(tree, "w", 1000))
		requireLimit := func(megabytes int) {
			path := filepath.Join(tree.Memory, "workspace-w", "id", "memory.limit_in_bytes")
			if tree.Memory == tree.CPU {
				path = filepath.Join(tree.Memory, "workspace-w", "id", "memory.max")
			}
			eventually(t, func(t *assert.CollectT) { assert.Equal(t, strconv.Itoa(megabytes<<20), read(t, path)) })
		}
		requireLimit(1000)
		desired.Set(record(tree, "w", 2000))
		requireLimit(2000)
		require.EqualValues(t, 500<<20, debug.SetMemoryLimit(-1))

		desired.Set(record(tree, "w", 600))
		l.SetSlots(2)
		requireLimit(4000)
		l.SetSlots(1)
		requireLimit(2000)
		l.Reset()
		requireLimit(600)
		l.Raise(900)
		requireLimit(900)
	})
}

func TestAClaimedSpareMovesToItsWorkspace(t *testing.T) {
	asKeeper(t, true, func(tree cgroup.Tree) {
		_, desired := start(t, record(tree, "", 1000))
		box := startGuest(t, 1)
		members := strings.Fields(read(t, tree.CPU, "spares", "id", "cgroup.procs"))
		require.Len(t, members, 3)
		require.Subset(t, members, []string{fmt.Sprint(os.Getpid()), fmt.Sprint(box.PID)})

		desired.Set(record(tree, "w", 1000))
		eventually(t, func(t *assert.CollectT) { assert.NotContains(t, tree.Prune(), "spares") })
		require.ElementsMatch(t, members, strings.Fields(read(t, tree.CPU, "workspace-w", "id", "cgroup.procs")))
	})
}

func TestChooseVictim(t *testing.T) {
	const keeper, k3s, eso, limit = 1, 2, 3, 1000
	for name, test := range map[string]struct {
		sizes map[int]int64
		want  int
	}{
		"all fit":                       {map[int]int64{keeper: 100, k3s: 800, eso: 100}, 0},
		"k3s is the largest":            {map[int]int64{keeper: 100, k3s: 801, eso: 100}, k3s},
		"ESO is the largest":            {map[int]int64{keeper: 100, k3s: 300, eso: 700}, eso},
		"the keeper is somewhat larger": {map[int]int64{keeper: 700, k3s: 400}, k3s},
		"the keeper has nearly all":     {map[int]int64{keeper: 900, k3s: 200}, keeper},
	} {
		require.Equal(t, test.want, chooseVictim(test.sizes, keeper, limit), name)
	}
}
