package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// subtreeControl lists the controllers of a cgroup's children. Only cgroup v2 has it.
	subtreeControl = "cgroup.subtree_control"
	procs          = "cgroup.procs"
	// maxAttempts bounds the loops that race with other processes.
	maxAttempts = 20
)

// Group is one cluster's cgroup in a Tree. It need not exist.
type Group struct {
	Tree
	// Workspace is empty for a spare. All spares share the processors as one workspace.
	Workspace string
	ID        string
}

// path returns the cgroups from a top folder down to the cluster's.
//
// Only the cpu controller needs the workspaces. Memory stays charged to the cgroup in which it was allocated, so it is
// better that a spare does not leave its memory cgroup when it gets a workspace. With cgroup v2, it has to.
func (g Group) path(top string) []string {
	if top != g.CPU {
		return []string{top, filepath.Join(top, g.ID)}
	}
	workspace := filepath.Join(top, "spares")
	if g.Workspace != "" {
		workspace = filepath.Join(top, "workspace-"+g.Workspace)
	}
	return []string{top, workspace, filepath.Join(workspace, g.ID)}
}

func (g Group) memoryDir() string {
	path := g.path(g.Memory)
	return path[len(path)-1]
}

// Enter creates the cgroup with its limits, and moves the processes that list returns into it. The processes that those
// start inherit the cgroup.
func (g Group) Enter(limits Limits, list func() []int) error {
	for top, controllers := range g.controllers() {
		var err error
		for range maxAttempts {
			// Until it holds a process, another process's Prune can remove any cgroup on the path.
			err = g.enter(g.path(top), controllers, limits, list)
			if !errors.Is(err, os.ErrNotExist) && !errors.Is(err, unix.ENODEV) {
				break
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (g Group) enter(path, controllers []string, limits Limits, list func() []int) error {
	top, leaf := path[0], path[len(path)-1]
	for _, dir := range path {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
		if dir != leaf && isV2(dir) {
			if err := write(dir, subtreeControl, "+"+strings.Join(controllers, " +")); err != nil {
				return err
			}
		}
	}
	// Cgroup v1 refuses a memory limit below what is in use. That must not leave this cluster with no cgroup.
	if err := setLimits(top, controllers, g.Total); err != nil && !errors.Is(err, unix.EBUSY) {
		return err
	}
	if err := setLimits(leaf, controllers, limits); err != nil {
		return err
	}
	return moveAll(leaf, list)
}

// moveAll lists the processes again until it finds no new one, because a process may start another before it is moved.
func moveAll(dir string, list func() []int) error {
	moved := map[int]bool{}
	for range maxAttempts {
		left := slices.DeleteFunc(list(), func(pid int) bool { return moved[pid] })
		if len(left) == 0 {
			return nil
		}
		for _, pid := range left {
			if err := write(dir, procs, pid); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
			moved[pid] = true
		}
	}
	return fmt.Errorf("move processes into %s: new ones keep starting", dir)
}

func setLimits(dir string, controllers []string, limits Limits) error {
	if slices.Contains(controllers, pids) && limits.Tasks > 0 {
		if err := write(dir, "pids.max", limits.Tasks); err != nil {
			return err
		}
	}
	if slices.Contains(controllers, memory) {
		return setMemory(dir, limits.MemoryMB)
	}
	return nil
}

// SetMemory changes the memory limit of a cgroup that has been entered.
func (g Group) SetMemory(megabytes int) error {
	if g.Memory == "" {
		return nil
	}
	return setMemory(g.memoryDir(), megabytes)
}

// setMemory also turns off swap, into which a cgroup at its limit would go on growing.
func setMemory(dir string, megabytes int) error {
	if megabytes == 0 {
		return nil
	}
	limit, swap := "memory.limit_in_bytes", "memory.swappiness"
	if isV2(dir) {
		limit, swap = "memory.max", "memory.swap.max"
	}
	_ = write(dir, swap, 0) // not every kernel has the file
	return write(dir, limit, megabytes<<20)
}

// OOMCounts are the counters from which a shortage of memory can be told.
type OOMCounts struct {
	// Kills is how many of the cgroup's processes the kernel has killed, for any limit or for the host.
	Kills int
	// AtLimit rises when the cgroup is at its own limit.
	AtLimit int
}

var (
	oomKills = regexp.MustCompile(`(?m)^oom_kill (\d+)$`)
	oomCount = regexp.MustCompile(`(?m)^oom (\d+)$`)
)

// OOMCounts returns the counters of the cluster's memory cgroup, or zeros if there is none.
func (g Group) OOMCounts() OOMCounts {
	if g.Memory == "" {
		return OOMCounts{}
	}
	dir := g.memoryDir()
	events := cmp.Or(read(dir, "memory.events"), read(dir, "memory.oom_control"))
	count := func(line *regexp.Regexp) (n int) {
		if match := line.FindStringSubmatch(events); match != nil {
			n, _ = strconv.Atoi(match[1])
		}
		return n
	}
	failedCharges, _ := strconv.Atoi(read(dir, "memory.failcnt"))
	return OOMCounts{Kills: count(oomKills), AtLimit: cmp.Or(count(oomCount), failedCharges)}
}

func isV2(dir string) bool { return unix.Access(filepath.Join(dir, subtreeControl), unix.F_OK) == nil }

// read returns "" for a file that does not exist.
func read(dir, name string) string {
	content, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(content))
}

func write(dir, name string, value any) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(f, value)
	return cmp.Or(err, f.Close())
}
