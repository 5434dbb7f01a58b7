package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchy is a node's cgroup in one of the host's hierarchies.
type hierarchy struct {
	// Controllers is empty for cgroup v2.
	Controllers string `json:"controllers,omitempty"`
	Mount       string `json:"mount"`
	Dir         string `json:"dir"`
}

// hierarchies places a cgroup under each of this process's. With v2 alone, that has to be under the root:
// one that holds a process can give its children no controller.
func hierarchies(name string) (all []hierarchy, err error) {
	var root unix.Statfs_t
	if err := unix.Statfs(cgroupRoot, &root); err != nil {
		return nil, fmt.Errorf("%s: %w", cgroupRoot, err)
	} else if root.Type == unix.CGROUP2_SUPER_MAGIC {
		return []hierarchy{{Mount: cgroupRoot, Dir: filepath.Join(cgroupRoot, name)}}, nil
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		h := hierarchy{Controllers: fields[1], Mount: filepath.Join(cgroupRoot, strings.TrimPrefix(fields[1], "name="))}
		if h.Controllers == "" {
			h.Mount = filepath.Join(cgroupRoot, "unified")
		}
		if _, err := os.Stat(filepath.Join(h.Mount, fields[2])); err == nil {
			h.Dir = filepath.Join(h.Mount, fields[2], name)
			all = append(all, h)
		}
	}
	return all, err
}

// enter moves this process into the cgroup.
func (h hierarchy) enter() error {
	if err := os.MkdirAll(h.Dir, 0o755); err != nil {
		return err
	}
	if h.Controllers == "cpuset" { // a new one has no processor and no memory
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(filepath.Dir(h.Dir), name))
			if err = errors.Join(err, os.WriteFile(filepath.Join(h.Dir, name), value, 0)); err != nil {
				return err
			}
		}
	}
	return os.WriteFile(filepath.Join(h.Dir, "cgroup.procs"), []byte("0"), 0)
}

// mountCgroups shows this thread's cgroup namespace, and nothing above it.
func mountCgroups(all []hierarchy) error {
	if len(all) == 1 && all[0].Mount == cgroupRoot {
		return mountUnified()
	}
	if err := mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, h := range all {
		kind, options := "cgroup", h.Controllers
		if options == "" {
			kind = "cgroup2"
		} else if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		if err := errors.Join(os.Mkdir(h.Mount, 0o755), mount(kind, h.Mount, kind, 0, options)); err != nil {
			return err
		}
		if names := strings.Split(h.Controllers, ","); len(names) > 1 {
			for _, name := range names {
				if err := os.Symlink(h.Controllers, filepath.Join(cgroupRoot, name)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func mountUnified() error {
	if err := errors.Join(mount("cgroup2", cgroupRoot, "cgroup2", 0, ""), hierarchy{Dir: filepath.Join(cgroupRoot, "init.scope")}.enter()); err != nil {
		return err
	}
	controllers, err := os.ReadFile(filepath.Join(cgroupRoot, "cgroup.controllers"))
	for _, name := range strings.Fields(string(controllers)) {
		err = errors.Join(err, os.WriteFile(filepath.Join(cgroupRoot, "cgroup.subtree_control"), []byte("+"+name), 0))
	}
	return err
}

// removeCgroups waits for the node's last processes, whose end nothing announces.
func removeCgroups(ctx context.Context, all []hierarchy) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		var dirs []string
		for _, h := range all {
			_ = filepath.WalkDir(h.Dir, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.IsDir() {
					dirs = append(dirs, path)
				}
				return nil
			})
		}
		for _, dir := range slices.Backward(dirs) {
			if err = os.Remove(dir); err != nil {
				return false, nil
			}
		}
		err = nil
		return true, nil
	})
	return err
}
