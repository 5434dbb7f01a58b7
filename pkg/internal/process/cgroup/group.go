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
	// WorkspaceMemoryMB limits the workspace's clusters together. If it is zero, only the Tree's Total does.
	WorkspaceMemoryMB int
	// MaySwap is for a frozen cluster. Any other would go on growing into the swap space when it is at its limit.
	MaySwap bool
}

// path returns the cgroups of the tree, of the workspace and of the cluster, in one top folder.
func (g Group) path(top string) []string {
	workspace := filepath.Join(top, "spares")
	if g.Workspace != "" {
		workspace = filepath.Join(top, "workspace-"+g.Workspace)
	}
	return []string{top, workspace, filepath.Join(workspace, g.ID)}
}

// Enter creates the cgroup with its limits, and moves the processes that list returns into it. The processes that those
// start inherit the cgroup.
func (g Group) Enter(limits Limits, list func() []int) error {
	for top, controllers := range g.controllers() {
		var err error
		for range maxAttempts {
			if err = g.enter(g.path(top), controllers, limits, list); !wasPruned(err) {
				break
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// wasPruned reports whether an error means that another process's Prune has removed a cgroup. That can happen to any
// cgroup on a path until it holds a process.
func wasPruned(err error) bool { return errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ENODEV) }

func (g Group) enter(path, controllers []string, limits Limits, list func() []int) error {
	top, leaf := path[0], path[2]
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
	if err := cmp.Or(setSharedLimits(top, controllers, g.Total), setLimits(leaf, controllers, limits)); err != nil {
		return err
	}
	if slices.Contains(controllers, memory) {
		g.setSwap()
		if err := g.setWorkspaceMemory(); err != nil {
			return err
		}
	}
	return moveAll(leaf, list)
}

// setWorkspaceMemory limits the workspace's clusters together, but never to less than the largest one's own limit. The
// keepers of all those clusters write this limit, so each reads the others' from the cgroups.
func (g Group) setWorkspaceMemory() error {
	workspace := g.path(g.Memory)[1]
	// With no limit for the workspace, the total replaces any earlier one.
	megabytes := cmp.Or(g.WorkspaceMemoryMB, g.Total.MemoryMB)
	entries, err := os.ReadDir(workspace)
	if err != nil {
		return err
	}
	limitFile := memoryLimitFile(workspace)
	for _, entry := range entries {
		if entry.IsDir() {
			bytes, _ := strconv.Atoi(read(filepath.Join(workspace, entry.Name()), limitFile))
			megabytes = max(megabytes, min(bytes>>20, g.Total.MemoryMB))
		}
	}
	return setSharedLimits(workspace, []string{memory}, Limits{MemoryMB: megabytes})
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

// setSharedLimits is for a cgroup in which other clusters may run. It skips a memory limit below what is in use, which
// cgroup v1 would refuse, and for which cgroup v2 would kill.
func setSharedLimits(dir string, controllers []string, limits Limits) error {
	if used, _ := strconv.Atoi(read(dir, "memory.current")); used > limits.MemoryMB<<20 {
		limits.MemoryMB = 0
	}
	if err := setLimits(dir, controllers, limits); !errors.Is(err, unix.EBUSY) {
		return err
	}
	return nil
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

// SetMemory changes the memory limit of a cgroup that has been entered, and applies WorkspaceMemoryMB and MaySwap.
func (g Group) SetMemory(megabytes int) error {
	if g.Memory == "" {
		return nil
	}
	g.setSwap()
	return cmp.Or(setMemory(g.path(g.Memory)[2], megabytes), g.setWorkspaceMemory())
}

func (g Group) setSwap() {
	dir := g.path(g.Memory)[2]
	file, value := "memory.swappiness", "100"
	if isV2(dir) {
		file, value = "memory.swap.max", "max"
	}
	if !g.MaySwap {
		value = "0"
	}
	_ = write(dir, file, value) // not every kernel has the file
}

func setMemory(dir string, megabytes int) error {
	if megabytes == 0 {
		return nil
	}
	return write(dir, memoryLimitFile(dir), megabytes<<20)
}

func memoryLimitFile(dir string) string {
	if isV2(dir) {
		return "memory.max"
	}
	return "memory.limit_in_bytes"
}

// OOMCounts are the counters from which a shortage of memory can be told.
type OOMCounts struct {
	// Kills is how many of the cgroup's processes the kernel has killed, for any limit or for the host.
	Kills int
	// AtLimit rises when the cgroup is at its own limit, and AtWorkspaceLimit when the workspace's is at its limit.
	AtLimit, AtWorkspaceLimit int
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
	path := g.path(g.Memory)
	return OOMCounts{
		Kills:   countIn(cmp.Or(read(path[2], "memory.events"), read(path[2], "memory.oom_control")), oomKills),
		AtLimit: timesAtLimit(path[2]), AtWorkspaceLimit: timesAtLimit(path[1]),
	}
}

func timesAtLimit(dir string) int {
	failedCharges, _ := strconv.Atoi(read(dir, "memory.failcnt"))
	return cmp.Or(countIn(read(dir, "memory.events.local"), oomCount), failedCharges)
}

func countIn(events string, line *regexp.Regexp) (n int) {
	if match := line.FindStringSubmatch(events); match != nil {
		n, _ = strconv.Atoi(match[1])
	}
	return n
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
