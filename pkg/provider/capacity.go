package provider

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/process/cgroup"
	"slipway.dev/slipway/pkg/internal/state"
)

const pruneInterval = 10 * time.Second

func hostMemoryMB() int {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // It fails only for a bad address.
	return int(info.Totalram * uint64(info.Unit) >> 20)
}

// findCapacity returns the host's limits, and records them for "slipway doctor". If a cgroup cannot be used it only
// warns, unless the operator has named one that cannot limit memory.
func (c *Config) findCapacity(dir state.Dir) (state.Capacity, error) {
	tree, err := cgroup.Find(c.Cgroup, string(dir))
	if tree.Memory == "" && c.Cgroup != "" {
		return state.Capacity{}, fmt.Errorf("--cgroup: %w", err)
	}
	if err != nil {
		slog.Warn("clusters have weaker limits: run slipway doctor", "error", err)
	}
	capacity := state.Capacity{
		Awake:      c.MaxAwake,
		Boots:      c.MaxBoots,
		Rolls:      c.MaxRolls,
		MemoryMB:   c.ClusterMemoryMB,
		Cgroups:    tree,
		GCPercent:  c.K3sGCPercent,
		LightSleep: c.LightSleep,
	}
	if tree.Memory != "" {
		capacity.Cgroup = filepath.Dir(tree.Memory)
	}
	return capacity, state.Write(dir.CapacityFile(), &capacity)
}

// pruneCgroups removes empty cgroups until ctx ends: those that claimed spares have left, and those of keepers that
// have outlived the process that started them.
func (p *provider) pruneCgroups(ctx context.Context) {
	wait.Until(func() { p.capacity.Cgroups.Prune() }, pruneInterval, ctx.Done())
}
