package provider

import (
	"fmt"
	"log/slog"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/cgroup"
	"slipway.dev/slipway/pkg/internal/state"
)

func hostMemoryMB() int {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // It fails only for a bad address.
	return int(info.Totalram * uint64(info.Unit) >> 20)
}

// capacity returns the host's limits. If no cgroup can be used it only warns, unless the operator has named one.
func (c *Config) capacity() (state.Capacity, error) {
	parent, err := cgroup.Parent(c.Cgroup)
	if err != nil && c.Cgroup != "" {
		return state.Capacity{}, fmt.Errorf("--cgroup: %w", err)
	}
	if err != nil {
		slog.Warn("clusters have no memory limit: give --cgroup", "error", err)
	}
	return state.Capacity{
		Awake:     c.MaxAwake,
		Boots:     c.MaxBoots,
		Rolls:     c.MaxRolls,
		MemoryMB:  c.ClusterMemoryMB,
		Cgroup:    parent,
		GCPercent: c.K3sGCPercent,
	}, nil
}
