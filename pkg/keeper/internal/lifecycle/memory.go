package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"slipway.dev/slipway/pkg/internal/process/cgroup"
	"slipway.dev/slipway/pkg/internal/state"
)

// memoryLimit is the cgroup of all of a cluster's sandboxes. Failures are only logged: a cluster runs without its
// limit rather than not at all.
type memoryLimit struct {
	cgroup.Group
	megabytesPerSlot int
	reportedKills    atomic.Int64
}

func newMemoryLimit(cluster *state.Cluster) *memoryLimit {
	m := &memoryLimit{
		Group:            cgroup.GroupFor(cluster.Capacity.Cgroup, string(cluster.ID)),
		megabytesPerSlot: cluster.Capacity.MemoryMB,
	}
	m.resize(1)
	m.reportedKills.Store(int64(m.OOMKills()))
	return m
}

// resize sets the limit for the given number of slots.
func (m *memoryLimit) resize(slots int) {
	if err := m.SetLimit(slots * m.megabytesPerSlot); err != nil {
		slog.Error("set the cluster's memory limit", "error", err)
	}
}

func (m *memoryLimit) confine(pid int) {
	if err := m.Add(pid); err != nil {
		slog.Error("put a sandbox under the cluster's memory limit", "error", err)
	}
}

// annotateOOM adds the limit to a slot's error if the OOM killer has struck since the last error.
func (m *memoryLimit) annotateOOM(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if kills := int64(m.OOMKills()); m.reportedKills.Swap(kills) < kills {
		return fmt.Errorf("the cluster ran out of its %d MB of memory: %w", m.megabytesPerSlot, err)
	}
	return err
}
