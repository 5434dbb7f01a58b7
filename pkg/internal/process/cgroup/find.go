package cgroup

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The clusters leave a quarter of the memory and of the tasks to the host's other processes, such as the provider and
// kcp. What those need does not grow with the size of the host, so the reserve of memory has an upper bound.
const (
	reserveDivisor = 4
	maxReserveMB   = 8192
)

// host is what Find needs to know of the machine.
type host struct {
	// mount is where the cgroups are mounted.
	mount string
	// membership is the content of /proc/self/cgroup.
	membership string
	size       Limits
}

func thisHost() host {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // It fails only for a bad address.
	return host{
		mount:      "/sys/fs/cgroup",
		membership: read("/proc/self", "cgroup"),
		size: Limits{
			MemoryMB: int(info.Totalram * uint64(info.Unit) >> 20),
			Tasks:    min(readLimit("/proc/sys/kernel", "pid_max"), readLimit("/proc/sys/kernel", "threads-max")),
		},
	}
}

// Find returns the Tree for the clusters of a state folder. It is in the cgroup parent or, if that is empty, in this
// process's own cgroup, so that the clusters stay under its limits. With cgroup v1, parent is a memory cgroup.
//
// If a controller cannot be used, Find returns the reason, together with a Tree of the others.
func Find(parent, stateDir string) (Tree, error) { return thisHost().find(parent, stateDir) }

func (h host) find(parent, stateDir string) (tree Tree, problem error) {
	hash := sha256.Sum256([]byte(stateDir))
	name := fmt.Sprintf("slipway-%x", hash[:6])
	findTop := func(controller string) string {
		dir, err := h.usableParent(controller, parent)
		if err != nil {
			problem = cmp.Or(problem, err)
			return ""
		}
		return filepath.Join(dir, name)
	}
	tree = Tree{Memory: findTop(memory), CPU: findTop(cpu), PIDs: findTop(pids)}
	tree.Freezer = h.findFreezer(tree, name)
	if tree.Memory != "" {
		megabytes := min(h.size.MemoryMB, h.sharedLimit(memory, tree.Memory, "memory.max", "memory.limit_in_bytes")>>20)
		tree.Total.MemoryMB = megabytes - min(megabytes/reserveDivisor, maxReserveMB)
	}
	if tree.PIDs != "" {
		tasks := min(h.size.Tasks, h.sharedLimit(pids, tree.PIDs, "pids.max"))
		tree.Total.Tasks = tasks - tasks/reserveDivisor
	}
	return tree, problem
}

// own returns the folder of this process's cgroup for a controller.
func (h host) own(controller string) string {
	dir := h.mount
	for line := range strings.SplitSeq(h.membership, "\n") {
		switch fields := strings.SplitN(line, ":", 3); {
		case len(fields) < 3:
		case slices.Contains(strings.Split(fields[1], ","), controller):
			return resolve(filepath.Join(h.mount, controller, fields[2]))
		case fields[1] == "": // the line of cgroup v2
			dir = filepath.Join(h.mount, fields[2])
		}
	}
	return resolve(dir)
}

// parentFor returns the folder in which a controller's tree belongs.
func (h host) parentFor(controller, parent string) string {
	if parent == "" {
		return h.own(controller)
	}
	if parent = resolve(parent); controller == memory || isV2(parent) {
		return parent
	}
	// With cgroup v1, systemd gives a unit the same path in each hierarchy.
	if path, found := strings.CutPrefix(parent, resolve(filepath.Join(h.mount, memory))); found {
		if twin := resolve(filepath.Join(h.mount, controller, path)); unix.Access(twin, unix.F_OK) == nil {
			return twin
		}
	}
	return h.own(controller)
}

// usableParent returns an error unless this process can create a controller's cgroups, and enter them.
func (h host) usableParent(controller, parent string) (string, error) {
	dir := h.parentFor(controller, parent)
	fail := func(reason any) (string, error) {
		return "", fmt.Errorf("%s cgroups cannot be made in %s: %v", controller, dir, reason)
	}
	marker := procs
	if controller == memory && !isV2(dir) {
		marker = "memory.limit_in_bytes"
	}
	if err := cmp.Or(unix.Access(filepath.Join(dir, marker), unix.F_OK), unix.Access(dir, unix.W_OK)); err != nil {
		return fail(err)
	}
	if !isV2(dir) {
		return dir, nil
	}
	if !slices.Contains(strings.Fields(read(dir, subtreeControl)), controller) {
		return fail("the " + controller + " controller is not enabled in its " + subtreeControl)
	}
	if above := commonAncestor(dir, h.own(controller)); unix.Access(filepath.Join(above, procs), unix.W_OK) != nil {
		return fail("a process can enter them only if it may write " + filepath.Join(above, procs))
	}
	return dir, nil
}

// sharedLimit returns the lowest limit of the cgroups that hold both this process and a tree.
func (h host) sharedLimit(controller, top string, files ...string) int {
	limit := math.MaxInt
	for dir := commonAncestor(top, h.own(controller)); dir != "/"; dir = filepath.Dir(dir) {
		for _, name := range files {
			limit = min(limit, readLimit(dir, name))
		}
	}
	return limit
}

// readLimit returns the highest number for a file that is missing, or that says "max".
func readLimit(dir, name string) int {
	limit, err := strconv.Atoi(read(dir, name))
	if err != nil {
		return math.MaxInt
	}
	return limit
}

func commonAncestor(a, b string) string {
	for a != "/" && !strings.HasPrefix(b+"/", a+"/") {
		a = filepath.Dir(a)
	}
	return a
}

// resolve returns an absolute path without links. With cgroup v1, /sys/fs/cgroup/cpu is often a link.
func resolve(path string) string {
	path, _ = filepath.Abs(path)
	resolved, _ := filepath.EvalSymlinks(path) // a missing folder is reported where it is used
	return cmp.Or(resolved, path)
}

// Fix says how to give Slipway all its cgroups on this host.
func Fix() string {
	if isV2(thisHost().mount) {
		return "use the systemd units, or give --cgroup a cgroup that this user may enter and write, " +
			"with memory, cpu and pids in its " + subtreeControl
	}
	return "run as root, or give --cgroup a folder under /sys/fs/cgroup/memory that this user may write, " +
		"with one of the same name under cpu and under pids"
}
