package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"slipway.dev/slipway/pkg/internal/process/cgroup"
)

// memory bounds a cluster's sandboxes together. A cluster runs without it rather than not at all.
type memory struct {
	cgroup.Group
	megabytes int
	// kills is how many have been reported.
	kills *atomic.Int64
}

func (s *supervisor) boundMemory() memory {
	cluster, _ := s.desired.Get()
	m := memory{cgroup.Of(cluster.Capacity.Cgroup, string(cluster.ID)), cluster.Capacity.MemoryMB, &atomic.Int64{}}
	m.limit(1)
	m.kills.Store(int64(m.Kills()))
	return m
}

// limit makes room for so many slots.
func (m memory) limit(slots int) {
	if err := m.Limit(slots * m.megabytes); err != nil {
		slog.Error("set the cluster's memory limit", "error", err)
	}
}

func (m memory) confine(pid int) {
	if err := m.Add(pid); err != nil {
		slog.Error("put a sandbox under the cluster's memory limit", "error", err)
	}
}

// explain names the limit in the error of a slot, if that has killed something.
func (m memory) explain(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if kills := int64(m.Kills()); m.kills.Swap(kills) < kills {
		return fmt.Errorf("the cluster ran out of its %d MB of memory: %w", m.megabytes, err)
	}
	return err
}
