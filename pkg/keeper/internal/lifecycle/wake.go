package lifecycle

import (
	"context"
	"log/slog"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/upstream"
)

const (
	// exitGracePeriod is how long the keeper of a stopped cluster tries to exit before it reports the cluster as asleep
	// or off. So the provider usually learns that from the keeper's exit, when the cluster has no process left.
	exitGracePeriod   = 6 * time.Second
	exitCheckInterval = 100 * time.Millisecond
)

const (
	causeClaimed = "a Cluster has claimed this spare"
	causeCronJob = "a CronJob is due"
)

// causeInRecord says why a record makes a sleeping cluster run.
func causeInRecord(cluster *state.Cluster, keeper state.KeeperState) string {
	if cluster.JustClaimed(keeper) {
		return causeClaimed
	}
	return "spec.power is On"
}

// waitForWake returns true when the cluster has to run, and false when the keeper can exit.
//
// A sleeping cluster wakes for one of these causes, which logWake writes to the keeper's log:
//   - A client who can log in sends a request. The proxy's acquireUpstream calls the route's Wake.
//   - The provider calls Wake after a restore, or to have an awake spare. In a cluster with a node pool, it also does
//     so for the CronJob or the pending pods that the wakePlanner has recorded in the state file.
//   - The provider calls KeepAwake, while the scaler needs the cluster.
//   - The time of such a CronJob comes while this keeper still runs.
//   - The cluster's record changes: its power becomes On, or it was a spare and has been claimed.
func (s *Supervisor) waitForWake(ctx context.Context) bool {
	tick := time.Tick(exitCheckInterval)
	gracePeriod := time.After(exitGracePeriod)
	for {
		cluster, changed := s.cfg.Desired.Get()
		if cluster.Lifecycle == state.Moving {
			return false
		}
		if cluster.ShouldRun(s.state.KeeperState) {
			s.logWake(causeInRecord(cluster, s.state.KeeperState))
			return true
		}
		s.router.routeStopped(cluster, cluster.Power == v1alpha1.PowerOff)
		phase := keeperlink.StatusFromFiles(cluster, state.Served{}, s.state.KeeperState).State
		if gracePeriod == nil && s.status.Load().State != phase {
			s.status.setState(phase, "")
		}

		woken := s.router.untilWoken()
		select {
		case <-ctx.Done():
			return false
		case <-woken.Done():
			s.logWake(context.Cause(woken).Error())
			return true
		case <-changed:
		case <-gracePeriod:
			gracePeriod = nil
		case <-tick:
			if cluster.Power == v1alpha1.PowerAuto && isAtLeastAgo(s.state.WakeAt, 0) {
				s.logWake(causeCronJob)
				return true
			}
			if s.cfg.Conns.TryClose() {
				return false
			}
		}
	}
}

func (s *Supervisor) logWake(cause string) {
	if s.state.Asleep {
		slog.Info("waking", "cause", cause)
	}
}

// Wake wakes the cluster if it sleeps. It does not wait.
func (s *Supervisor) Wake() {
	s.cfg.Conns.Touch() // the keeper must not exit before waitForWake has noticed
	s.router.wake("the provider has asked, for a CronJob, pending pods, a restore or a spare")
}

// KeepAwake counts as the scaler's use of the cluster, and wakes it whenever it sleeps, until ctx ends.
func (s *Supervisor) KeepAwake(ctx context.Context) {
	defer s.Activity.Begin(keeperlink.ScalerUser)()
	_, _ = s.router.route.Await(ctx, func(route upstream.Route) bool {
		if route.Asleep() {
			route.Wake("the scaler needs the cluster")
		}
		return false
	})
}

// RecordScalerSync records the datastore revision up to which the scaler has seen the pods, and reports whether the
// cluster sleeps. A revision of zero means that the scaler's sync has failed.
func (s *Supervisor) RecordScalerSync(revision int64) (asleep bool) {
	if revision > 0 {
		s.wake.scaledRevision.Store(revision)
	}
	return s.router.route.Load().Asleep()
}
