// Package cgroup bounds a cluster's memory, under either version of Linux's control groups.
package cgroup

import (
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

// Parent returns the folder in which clusters' groups can be made: the given one, or else this
// process's own, so that they stay under its limits. The error says why there is none.
func Parent(given string) (string, error) {
	dir := given
	if dir == "" {
		own, _ := os.ReadFile("/proc/self/cgroup")
		if match := v1Line.FindSubmatch(own); match != nil {
			dir = filepath.Join(root, "memory", string(match[1]))
		} else if match := v2Line.FindSubmatch(own); match != nil {
			dir = filepath.Join(root, string(match[1]))
		} else {
			return "", errors.New("this host has no memory cgroup")
		}
	}
	controllers, err := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
	if err == nil && !slices.Contains(strings.Fields(string(controllers)), "memory") {
		err = errors.New("its cgroup.subtree_control does not hold memory")
	} else if err != nil {
		_, err = os.Stat(filepath.Join(dir, "memory.limit_in_bytes"))
	}
	if err == nil {
		err = unix.Access(dir, unix.W_OK)
	}
	if err != nil {
		return "", fmt.Errorf("memory cgroups cannot be made in %s: %w", dir, err)
	}
	return filepath.Abs(dir)
}

// Group is the folder of one cluster's group. The empty one bounds nothing.
type Group string

// Of returns a cluster's group, which need not exist.
func Of(parent, id string) Group {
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

// Limit makes the group, and sets its limit.
func (g Group) Limit(megabytes int) error {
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

// Add moves a process into the group, and so all that it starts later.
func (g Group) Add(pid int) error {
	if g == "" {
		return nil
	}
	return g.write("cgroup.procs", pid)
}

// Kills returns how many processes have been killed for the group's limit.
func (g Group) Kills() (kills int) {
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
