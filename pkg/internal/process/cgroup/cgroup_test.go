package cgroup

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
)

// files is an ordinary folder that stands for the cgroup mount: the content of each file, by its relative path.
type files map[string]string

func (f files) create(t *testing.T) (mount string) {
	mount = resolve(t.TempDir())
	for name, content := range f {
		path := filepath.Join(mount, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return mount
}

// written returns the files of a mount that are not empty.
func written(t *testing.T, mount string) files {
	found := files{}
	require.NoError(t, fs.WalkDir(os.DirFS(mount), ".", func(name string, _ fs.DirEntry, err error) error {
		if content := read(mount, name); content != "" {
			found[name] = content
		}
		return err
	}))
	return found
}

func TestFind(t *testing.T) {
	const (
		top  = "/slipway-7814fc6b4e9a"
		inV1 = "3:pids:/own\n2:cpu,cpuacct:/own\n1:memory:/own\n0::/"
		inV2 = "0::/own/main"
		all  = "cpu memory pids"
	)
	whole := Limits{MemoryMB: 12000, Tasks: 30000}
	v1 := func(more files) files {
		for _, name := range []string{"memory/own/memory.limit_in_bytes", "cpu/own/" + procs, "pids/own/" + procs} {
			more[name] += ""
		}
		return more
	}
	for name, test := range map[string]struct {
		files              files
		membership, parent string
		hostMB             int
		want               Tree
		problem            string
	}{
		"v1": {
			files: v1(files{}), membership: inV1,
			want: Tree{"memory/own", "cpu/own", "pids/own", "", whole},
		},
		"v1, with v2 beside it": {
			files: v1(files{"unified/" + subtreeControl: ""}), membership: inV1,
			want: Tree{"memory/own", "cpu/own", "pids/own", "unified", whole},
		},
		"v1 on a large host": {
			files: v1(files{}), membership: inV1, hostMB: 100000,
			want: Tree{"memory/own", "cpu/own", "pids/own", "", Limits{100000 - 8192, 30000}},
		},
		"v1 under limits": {
			files:      v1(files{"memory/memory.limit_in_bytes": "4294967296", "pids/own/pids.max": "400"}),
			membership: inV1,
			want:       Tree{"memory/own", "cpu/own", "pids/own", "", Limits{3072, 300}},
		},
		"v1 with a parent, which pids lacks, and a limit that the clusters do not share": {
			files: v1(files{
				"memory/unit/memory.limit_in_bytes": "", "cpu/unit/" + procs: "",
				"memory/own/memory.limit_in_bytes": "1048576",
			}),
			membership: inV1, parent: "memory/unit",
			want: Tree{"memory/unit", "cpu/unit", "pids/own", "", whole},
		},
		"v1 with a parent that is no memory cgroup": {
			files: v1(files{}), membership: inV1, parent: "cpu/own",
			want:    Tree{"", "cpu/own", "pids/own", "", Limits{Tasks: 30000}},
			problem: "memory cgroups cannot be made in",
		},
		"v2 with a parent": {
			files:      files{"own/" + subtreeControl: all, "own/" + procs: "", "own/memory.max": "max"},
			membership: inV2, parent: "own",
			want: Tree{"own", "own", "own", "own", whole},
		},
		"v2 under a limit, with only memory": {
			files:      files{"own/" + subtreeControl: "memory", "own/" + procs: "", "own/memory.max": "2147483648"},
			membership: inV2, parent: "own",
			want:    Tree{Memory: "own", Freezer: "own", Total: Limits{MemoryMB: 1536}},
			problem: "the cpu controller is not enabled",
		},
		"v2 with a parent that cannot be entered": {
			files: files{"unit/" + subtreeControl: all, "unit/" + procs: ""}, membership: inV2, parent: "unit",
			problem: "a process can enter them only if it may write",
		},
		"v2 in a cgroup with processes": {
			files: files{"own/main/" + subtreeControl: "", "own/main/" + procs: ""}, membership: inV2,
			problem: "the memory controller is not enabled",
		},
		"no cgroups": {problem: "no such file"},
	} {
		t.Run(name, func(t *testing.T) {
			h := host{test.files.create(t), test.membership, Limits{max(test.hostMB, 16000), 40000}}
			if test.parent != "" {
				test.parent = filepath.Join(h.mount, test.parent)
			}
			for _, dir := range []*string{&test.want.Memory, &test.want.CPU, &test.want.PIDs, &test.want.Freezer} {
				if *dir != "" {
					*dir = filepath.Join(h.mount, *dir) + top
				}
			}
			tree, err := h.find(test.parent, "/var/lib/slipway")
			require.Equal(t, test.want, tree)
			if test.problem == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, test.problem)
			}
		})
	}
}

func TestWhatEnterWrites(t *testing.T) {
	for name, test := range map[string]struct {
		memory, cpu, pids string
		// want has every file that the kernel would create, and Enter may use.
		want files
	}{
		"v1": {"memory", "cpu", "pids", files{
			"memory/memory.limit_in_bytes":                "8388608",
			"memory/workspace-w/memory.limit_in_bytes":    "6291456",
			"memory/workspace-w/id/memory.limit_in_bytes": "2097152",
			"memory/workspace-w/id/memory.swappiness":     "0",
			"memory/workspace-w/id/" + procs:              "7",
			"cpu/workspace-w/id/" + procs:                 "7",
			"pids/pids.max":                               "80",
			"pids/workspace-w/id/pids.max":                "20",
			"pids/workspace-w/id/" + procs:                "7",
		}},
		"v2": {"top", "top", "top", files{
			"top/" + subtreeControl:                "+memory +cpu +pids",
			"top/memory.max":                       "8388608",
			"top/pids.max":                         "80",
			"top/workspace-w/" + subtreeControl:    "+memory +cpu +pids",
			"top/workspace-w/memory.max":           "6291456",
			"top/workspace-w/id/" + subtreeControl: "",
			"top/workspace-w/id/memory.max":        "2097152",
			"top/workspace-w/id/memory.swap.max":   "0",
			"top/workspace-w/id/pids.max":          "20",
			"top/workspace-w/id/" + procs:          "7",
		}},
		"v2 with only memory, and no swap": {"top", "", "", files{
			"top/" + subtreeControl:                "+memory",
			"top/memory.max":                       "8388608",
			"top/workspace-w/" + subtreeControl:    "+memory",
			"top/workspace-w/memory.max":           "6291456",
			"top/workspace-w/id/" + subtreeControl: "",
			"top/workspace-w/id/memory.max":        "2097152",
			"top/workspace-w/id/" + procs:          "7",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			empty := files{}
			for name, content := range test.want {
				if empty[name] = ""; content == "" {
					delete(test.want, name)
				}
			}
			mount := empty.create(t)
			in := func(dir string) string { return strings.TrimSuffix(mount+"/"+dir, mount+"/") }
			g := Group{Tree{in(test.memory), in(test.cpu), in(test.pids), "", Limits{8, 80}}, "w", "id", 6, false}
			require.NoError(t, g.Enter(Limits{2, 20}, func() []int { return []int{7} }))
			require.Equal(t, test.want, written(t, mount))
		})
	}
}

func TestASharedLimitIsNotLoweredBelowWhatIsInUse(t *testing.T) {
	dir := files{subtreeControl: "", "memory.current": "3145728", "memory.max": "max"}.create(t)
	require.NoError(t, setSharedLimits(dir, []string{memory}, Limits{MemoryMB: 2}))
	require.Equal(t, "max", read(dir, "memory.max"))
	require.NoError(t, setSharedLimits(dir, []string{memory}, Limits{MemoryMB: 4}))
	require.Equal(t, "4194304", read(dir, "memory.max"))
}

func TestAWorkspaceHasRoomForItsLargestCluster(t *testing.T) {
	const limit = "memory.limit_in_bytes"
	mount := files{"workspace-w/" + limit: "", "workspace-w/a/" + limit: "", "workspace-w/b/" + limit: ""}.create(t)
	tree := Tree{Memory: mount, Total: Limits{MemoryMB: 8}}
	for _, step := range []struct {
		cluster              string
		megabytes, workspace int
	}{{"a", 2, 4}, {"a", 6, 6}, {"b", 2, 6}, {"b", 20, 8}, {"b", 2, 6}, {"a", 2, 4}} {
		require.NoError(t, Group{tree, "w", step.cluster, 4, false}.SetMemory(step.megabytes))
		require.Equal(t, strconv.Itoa(step.workspace<<20), read(mount, "workspace-w/"+limit), "%+v", step)
	}
}

func TestAProcessThatStartsDuringAMoveIsMovedToo(t *testing.T) {
	mount := files{procs: ""}.create(t)
	lists := [][]int{{1}, {1, 2}, {1, 2}}
	require.NoError(t, moveAll(mount, func() (list []int) {
		list, lists = lists[0], lists[1:]
		return list
	}))
	require.Equal(t, "2", read(mount, procs))
}

func TestEnterSurvivesAPrune(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("creating cgroups needs root")
	}
	tree, err := Find("", t.TempDir())
	require.NoError(t, err)
	process := exec.CommandContext(t.Context(), "sleep", "60")
	require.NoError(t, process.Start())
	t.Cleanup(func() {
		_ = process.Wait() // the context has killed it
		require.Empty(t, tree.Prune())
	})
	pruneOnce := sync.OnceFunc(func() { require.Empty(t, tree.Prune()) })
	require.NoError(t, Group{tree, "w", "id", 0, false}.Enter(Limits{100, 100}, func() []int {
		pruneOnce()
		return []int{process.Process.Pid}
	}))
	require.Contains(t, tree.Prune(), "id")
}

func TestOOMCounts(t *testing.T) {
	for version, counters := range map[string]files{
		"v1": {
			"spares/memory.failcnt":        "7\n",
			"spares/id/memory.failcnt":     "5\n",
			"spares/id/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n",
		},
		"v2": {
			"spares/memory.events.local":    "low 0\nmax 9\noom 7\noom_kill 0\noom_group_kill 0\n",
			"spares/id/memory.events.local": "low 0\nmax 9\noom 5\noom_kill 3\noom_group_kill 0\n",
			"spares/id/memory.events":       "low 0\nmax 9\noom 5\noom_kill 3\noom_group_kill 0\n",
		},
	} {
		g := Group{Tree: Tree{Memory: counters.create(t)}, ID: "id"}
		require.Equal(t, OOMCounts{Kills: 3, AtLimit: 5, AtWorkspaceLimit: 7}, g.OOMCounts(), version)
	}
}

func TestPruneAfterWaitsForTheLastProcess(t *testing.T) {
	// A file keeps a folder from being removed, as a process does a cgroup.
	mount := files{"a/ending/process": "1", "a/running/process": "2", "b/ended/process": "3"}.create(t)
	require.NoError(t, os.Remove(mount+"/b/ended/process"))
	bubble.Test(t, func(t *testing.T) {
		tree := Tree{CPU: mount}
		time.AfterFunc(100*time.Millisecond, func() { os.Remove(mount + "/a/ending/process") })
		tree.PruneAfter(t.Context(), "ending")
		require.NoDirExists(t, mount+"/a/ending")
		require.NoDirExists(t, mount+"/b")

		tree.PruneAfter(t.Context(), "running")
		require.DirExists(t, mount+"/a/running")
	})
}
