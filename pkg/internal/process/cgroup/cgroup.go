// Package cgroup limits a cluster's memory, under either version of Linux's control groups.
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

const root = "/sys/fs/cgroup"

var (
	v1Line   = regexp.MustCompile(`(?m)^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:(.*)$`)
	v2Line   = regexp.MustCompile(`(?m)^0::(.*)$`)
	oomKills = regexp.MustCompile(`(?m)^oom_kill (\d+)$`)
)

// Parent returns the folder in which the clusters' cgroups can be created. If dir is empty, that is this process's own
// cgroup, so that the clusters stay under its limits.
func Parent(dir string) (string, error) {
	dir = cmp.Or(dir, ownCgroup())
	if dir == "" {
		return "", errors.New("this host has no memory cgroup")
	}
	if err := checkParent(dir); err != nil {
		return "", fmt.Errorf("memory cgroups cannot be made in %s: %w", dir, err)
	}
	return filepath.Abs(dir)
}

// ownCgroup returns the folder of this process's memory cgroup, or "" if it has none.
func ownCgroup() string {
	content, _ := os.ReadFile("/proc/self/cgroup")
	if match := v1Line.FindSubmatch(content); match != nil {
		return filepath.Join(root, "memory", string(match[1]))
	}
	if match := v2Line.FindSubmatch(content); match != nil {
		return filepath.Join(root, string(match[1]))
	}
	return ""
}

// checkParent returns an error unless this process can create cgroups with a memory limit in dir.
func checkParent(dir string) error {
	controllers, err := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
	switch {
	case err != nil: // Only cgroup v2 has that file.
		if _, err := os.Stat(filepath.Join(dir, "memory.limit_in_bytes")); err != nil {
			return err
		}
	case !slices.Contains(strings.Fields(string(controllers)), "memory"):
		return errors.New("its cgroup.subtree_control does not hold memory")
	}
	return unix.Access(dir, unix.W_OK)
}

// Group is the folder of one cluster's cgroup. The empty Group sets no limit, and its methods do nothing.
type Group string

// GroupFor returns a cluster's cgroup, which need not exist. With an empty parent, it returns the empty Group.
func GroupFor(parent, id string) Group {
	if parent == "" {
		return ""
	}
	return Group(filepath.Join(parent, "slipway-"+id))
}

func (g Group) write(name string, number int) error {
	f, err := os.OpenFile(filepath.Join(string(g), name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(strconv.Itoa(number))
	return errors.Join(err, f.Close())
}

// SetLimit creates the cgroup if necessary, and sets its memory limit.
func (g Group) SetLimit(megabytes int) error {
	if g == "" {
		return nil
	}
	if err := os.Mkdir(string(g), 0o755); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	if err := g.write("memory.max", megabytes<<20); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return g.write("memory.limit_in_bytes", megabytes<<20)
}

// Add moves a process into the cgroup. The processes that it starts later inherit the cgroup.
func (g Group) Add(pid int) error {
	if g == "" {
		return nil
	}
	return g.write("cgroup.procs", pid)
}

// OOMKills returns the number of OOM kills in the cgroup.
func (g Group) OOMKills() (kills int) {
	if g == "" {
		return 0
	}
	for _, name := range []string{"memory.events", "memory.oom_control"} {
		content, _ := os.ReadFile(filepath.Join(string(g), name))
		if match := oomKills.FindSubmatch(content); match != nil {
			kills, _ = strconv.Atoi(string(match[1]))
		}
	}
	return kills
}

// Remove removes the group, if it has no process left.
func (g Group) Remove() {
	if g != "" {
		_ = unix.Rmdir(string(g))
	}
}
