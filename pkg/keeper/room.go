package keeper

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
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
		waits, why := keeperlink.PolicyLimit, ""
		if cluster.Policy.AskToWake {
			if err := keeperlink.AskToWake(s.host, cluster.ID); err != nil {
				why = err.Error()
			}
		}
		if why == "" {
			if release, err = s.takeRoom(ctx, cluster); !errors.Is(err, permits.ErrNone) {
				return s.holdRoom(release, err), nil
			}
			waits, why = keeperlink.HostFull, errNoRoom.Error()
		}
		s.route.Set(route{refusal: why + ": try again later"})
		status, _ := s.status.Get()
		canSleep := sound && cluster.Power == v1alpha1.PowerAuto && status.Served.Version != "" && !cluster.JustClaimed(s.standing)
		if canSleep {
			s.remember(func(n *state.KeeperState) { n.Asleep, n.SleptAsSpare = true, cluster.Lifecycle == state.Spare })
			s.report(keeperlink.Asleep, "")
		} else if status.State != waits || status.Message != why {
			s.report(waits, why)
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

// holdRoom has the cluster count as awake, also if its permit could not be taken.
func (s *supervisor) holdRoom(release func(), err error) func() {
	if err != nil {
		slog.Error("waking without a permit", "error", err)
		release = func() {}
	}
	s.change(func(status *keeperlink.Status) { status.HasPermit = true })
	return func() {
		release()
		s.change(func(status *keeperlink.Status) { status.HasPermit = false })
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
		slog.Info("asking another cluster for its room", "other", id, "answer", keepers.Sleep(ctx, id, keeperlink.OpSleepIfIdle))
		cancel()
		if release, err = pool.Try(cluster.ID); !errors.Is(err, permits.ErrNone) {
			break
		}
	}
	return release, err
}
