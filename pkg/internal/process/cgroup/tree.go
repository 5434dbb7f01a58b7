// Package cgroup bounds a host's clusters with Linux's control groups, of either version.
//
// The clusters of one state folder share a Tree:
//
//	slipway-<hash>/              limits the memory and the tasks of all clusters together
//	    workspace-<name>/        limits the memory of one workspace's clusters together
//	        <id>/                limits the memory and the tasks of one cluster
//	            slot/            holds its k3s from its first light sleep on, with cgroup v2
//
// No cgroup has a CPU limit, and all have the default weight. The shape alone then divides busy processors: all
// clusters together weigh as much as one of their neighbours, such as the provider, each workspace gets an equal part
// of that, and each of its clusters an equal part of the workspace's.
//
// With cgroup v1, each controller has its own copy of the tree, and the freezer has only <id>/slot.
//
// A cgroup exists only while it is in use. Group.Enter creates what is missing, and Tree.Prune removes what is empty.
// Any number of processes may call both at once.
package cgroup

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/backoff"
)

// The controllers that a Tree uses.
const (
	memory = "memory"
	cpu    = "cpu"
	pids   = "pids"
)

// Tree says where the clusters' cgroups are. The zero Tree has none.
type Tree struct {
	// Memory, CPU and PIDs are the tree's top folder for each controller, or empty if that cannot be used. With cgroup
	// v2, they are the same folder.
	Memory string `json:"memory,omitempty"`
	CPU    string `json:"cpu,omitempty"`
	PIDs   string `json:"pids,omitempty"`
	// Freezer is the top folder in the hierarchy of cgroup v2, or empty.
	Freezer string `json:"freezer,omitempty"`
	// Total limits all clusters together.
	Total Limits `json:"total,omitzero"`
}

// Limits are the limits of one cgroup. Zero means no limit.
type Limits struct {
	MemoryMB int `json:"memoryMB,omitempty"`
	// Tasks counts processes and threads.
	Tasks int `json:"tasks,omitempty"`
}

// controllers returns the controllers of each top folder.
func (t Tree) controllers() map[string][]string {
	byTop := map[string][]string{}
	byTop[t.Memory] = append(byTop[t.Memory], memory)
	byTop[t.CPU] = append(byTop[t.CPU], cpu)
	byTop[t.PIDs] = append(byTop[t.PIDs], pids)
	delete(byTop, "")
	return byTop
}

// Prune removes every cgroup of the tree that holds no process, and returns the names of the others.
func (t Tree) Prune() (inUse []string) {
	for _, top := range slices.Compact([]string{t.Freezer, t.Memory, t.CPU, t.PIDs}) {
		if top != "" {
			inUse = append(inUse, prune(top)...)
		}
	}
	return inUse
}

func prune(dir string) (inUse []string) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil // it is gone already
	}
	for _, entry := range entries {
		if entry.IsDir() {
			inUse = append(inUse, prune(filepath.Join(dir, entry.Name()))...)
		}
	}
	if err := unix.Rmdir(dir); err != nil && !os.IsNotExist(err) {
		inUse = append(inUse, filepath.Base(dir))
	}
	return inUse
}

// PruneAfter prunes the tree until the cgroup of a cluster whose keeper has ended is gone. The last processes leave
// that cgroup a moment later. It gives up after a second, because the cluster may have a new keeper.
func (t Tree) PruneAfter(ctx context.Context, id string) {
	for delay := time.Millisecond; slices.Contains(t.Prune(), id); delay *= 2 {
		if delay > time.Second || !backoff.Sleep(ctx, delay) {
			return
		}
	}
}
