package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroup is a node's cgroup in one of the host's hierarchies.
type cgroup struct {
	// Controllers is empty for cgroup v2.
	Controllers string `json:"controllers,omitempty"`
	// Mount is where the hierarchy is mounted.
	Mount string `json:"mount"`
	Dir   string `json:"dir"`
}

// nodeCgroups chooses a node's cgroups. With cgroup v1, they are children of this process's cgroups. With only v2, the
// cgroup has to be a child of the root, because a cgroup that holds a process cannot delegate a controller.
func nodeCgroups(name string) ([]cgroup, error) {
	var root unix.Statfs_t
	if err := unix.Statfs(cgroupRoot, &root); err != nil {
		return nil, fmt.Errorf("%s: %w", cgroupRoot, err)
	}
	if root.Type == unix.CGROUP2_SUPER_MAGIC {
		return []cgroup{{Mount: cgroupRoot, Dir: filepath.Join(cgroupRoot, name)}}, nil
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	return childCgroups(cgroupRoot, string(own), name), err
}

// childCgroups returns a child of each cgroup that a /proc/PID/cgroup file lists, if that is mounted under root.
func childCgroups(root, procCgroup, name string) (children []cgroup) {
	for line := range strings.Lines(procCgroup) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controllers, path := fields[1], fields[2]
		mountPoint := filepath.Join(root, cmp.Or(strings.TrimPrefix(controllers, "name="), "unified"))
		parent := filepath.Join(mountPoint, path)
		if fileinfo.Exists(parent) {
			children = append(children, cgroup{controllers, mountPoint, filepath.Join(parent, name)})
		}
	}
	return children
}

// enter creates the cgroup, and moves this process into it.
func (c cgroup) enter() error {
	if err := os.MkdirAll(c.Dir, 0o755); err != nil {
		return err
	}
	if c.Controllers == "cpuset" { // a new cpuset has no processors and no memory
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(c.Dir, "..", name))
			if err = errors.Join(err, os.WriteFile(filepath.Join(c.Dir, name), value, 0)); err != nil {
				return err
			}
		}
	}
	return os.WriteFile(c.Dir+"/cgroup.procs", []byte("0"), 0)
}

// mountCgroups mounts the hierarchies of this thread's cgroup namespace, which shows no cgroup above the node's.
func mountCgroups(all []cgroup) error {
	if len(all) == 1 && all[0].Mount == cgroupRoot {
		return mountCgroupV2()
	}
	if err := mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, c := range all {
		fsType, options := "cgroup", c.Controllers
		switch {
		case options == "":
			fsType = "cgroup2"
		case strings.HasPrefix(options, "name="):
			options = "none," + options
		}
		if err := errors.Join(os.Mkdir(c.Mount, 0o755), mount(fsType, c.Mount, fsType, 0, options)); err != nil {
			return err
		}
		// Controllers that share a hierarchy, such as cpu,cpuacct, are also looked for under their own names.
		if names := strings.Split(c.Controllers, ","); len(names) > 1 {
			for _, name := range names {
				if err := os.Symlink(c.Controllers, cgroupRoot+"/"+name); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// mountCgroupV2 mounts the unified hierarchy. It moves this process out of the namespace's root cgroup, so that the
// root can delegate its controllers.
func mountCgroupV2() error {
	initScope := cgroup{Dir: cgroupRoot + "/init.scope"}
	if err := errors.Join(mount("cgroup2", cgroupRoot, "cgroup2", 0, ""), initScope.enter()); err != nil {
		return err
	}
	controllers, err := os.ReadFile(cgroupRoot + "/cgroup.controllers")
	for name := range strings.FieldsSeq(string(controllers)) {
		err = errors.Join(err, os.WriteFile(cgroupRoot+"/cgroup.subtree_control", []byte("+"+name), 0))
	}
	return err
}

// removeCgroups removes a node's cgroups. It retries until their last processes have exited, for which there is no
// event.
func removeCgroups(ctx context.Context, all []cgroup) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for _, c := range all {
		for err := removeCgroupTree(c.Dir); err != nil; err = removeCgroupTree(c.Dir) {
			if ctx.Err() != nil {
				return err
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
	return nil
}

// removeCgroupTree removes a cgroup after its descendants. os.RemoveAll would fail on the files in them.
func removeCgroupTree(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			_ = removeCgroupTree(filepath.Join(dir, entry.Name())) // a child that stays makes dir stay too
		}
	}
	return os.Remove(dir)
}
