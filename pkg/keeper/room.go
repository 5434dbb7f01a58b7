package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/cgroup"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/permits"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// yieldAfter is how long a cluster has to have been idle to lose its room, so that two do not take turns.
	yieldAfter = 10 * time.Second
	// roomInterval is how often a full host is looked at again.
	roomInterval = 2 * time.Second
	askTimeout   = 2 * time.Second
)

var errNoRoom = errors.New("the host has as many clusters awake as it can, and none of them is idle")

// findRoom returns a permit to be awake. Without one, a cluster that can sleep does, and any other waits.
// One that is not sound would hide that by sleeping.
func (s *supervisor) findRoom(ctx context.Context, sound bool) (release func(), err error) {
	for {
		cluster, _ := s.desired.Get()
		if release, err = s.takeRoom(ctx, cluster); err == nil {
			return release, nil
		} else if !errors.Is(err, permits.ErrNone) {
			slog.Error("waking without a permit", "error", err)
			return func() {}, nil
		}
		s.route.Set(route{refusal: errNoRoom.Error() + ": try again later"})
		status, _ := s.status.Get()
		canSleep := sound && cluster.Power == v1alpha1.PowerAuto && status.Served.Version != "" && !cluster.JustClaimed(s.standing)
		if canSleep {
			s.remember(func(n *state.Standing) { n.Asleep, n.AsSpare = true, cluster.Lifecycle == state.Spare })
			s.report(keeperlink.Asleep, "")
		} else if status.State != keeperlink.HostFull {
			s.report(keeperlink.HostFull, errNoRoom.Error())
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(roomInterval):
		}
		if canSleep {
			return nil, errNoRoom
		}
	}
}

func (w *waking) giveUpRoom() {
	if w.leaveRoom != nil {
		w.leaveRoom()
		w.leaveRoom = nil
	}
}

// takeRoom puts other clusters to sleep, the longest idle first, until there is a permit.
func (s *supervisor) takeRoom(ctx context.Context, cluster *state.Cluster) (release func(), err error) {
	pool, keepers := permits.Awake(s.host, cluster.Capacity), keeperlink.Client{Dir: s.host}
	if release, err = pool.Try(cluster.ID); !errors.Is(err, permits.ErrNone) || cluster.Lifecycle == state.Spare {
		return release, err
	}
	idleSince := map[state.ID]time.Time{}
	idle := slices.DeleteFunc(pool.Holders(), func(id state.ID) bool {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		status, _ := keepers.Status(ctx, id) // one that does not answer is not idle
		idleSince[id] = status.IdleSince
		return status.IdleSince.IsZero() || time.Since(status.IdleSince) < yieldAfter
	})
	slices.SortFunc(idle, func(a, b state.ID) int { return idleSince[a].Compare(idleSince[b]) })
	for _, id := range idle {
		ctx, cancel := context.WithTimeout(ctx, 2*sleepDrain)
		slog.Info("asking another cluster for its room", "other", id, "answer", keepers.Sleep(ctx, id, keeperlink.OpYield))
		cancel()
		if release, err = pool.Try(cluster.ID); !errors.Is(err, permits.ErrNone) {
			break
		}
	}
	return release, err
}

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
