package rollout

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// snapshotRetryDelay is the delay before asking again for the Snapshot before an upgrade, which kcp may have refused to
// create.
const snapshotRetryDelay = 15 * time.Second

// Snapshotter has a snapshot taken before a minor upgrade, and returns nil once that is stored.
type Snapshotter interface {
	BeforeUpgrade(ctx context.Context, in *kcpwatch.Workspace, cluster *v1alpha1.Cluster, id state.ID, to string) error
}

// Rollout decides the release of clusters that exist.
type Rollout struct {
	Failures *Failures

	snapshots Snapshotter
	limiter   *limiter
}

// New returns a Rollout that pauses a channel whose version has failed in pauseAfter workspaces.
func New(host *scope.Host, enqueue func(kcpwatch.Key), snapshots Snapshotter, pauseAfter int) (*Rollout, error) {
	failures, err := loadFailures(host, pauseAfter)
	// Channel updates may use only half of the host's rolls, so that a tenant's own roll does not wait behind them all.
	limiter := &limiter{
		size:     max(1, host.Capacity.Rolls/2),
		enqueue:  enqueue,
		updating: sets.New[kcpwatch.Key](),
	}
	return &Rollout{Failures: failures, snapshots: snapshots, limiter: limiter}, err
}

// Forget ends a cluster's part in a channel's rollout.
func (r *Rollout) Forget(key kcpwatch.Key) { r.limiter.release(key) }

// Reconcile returns the release that a cluster should run now. An error says why that is not what the spec asks for.
func (r *Rollout) Reconcile(ctx context.Context, s *scope.Scope) (state.Release, error) {
	current := s.Record.Release
	if err := CheckPolicy(s); err != nil {
		r.Forget(s.Key)
		return current, err
	}
	served, err := s.Dir().Served()
	if err != nil {
		served.Version = current.Version
	}
	release, err := Choose(s.Host.Catalog.Load(), s.Cluster.Spec, current, served.Version)

	// A cluster stays on its minor version until there is a snapshot to go back to.
	if err == nil && served.Version != "" && k3s.IsLaterMinor(current.Version, release.Version) {
		if err = r.snapshots.BeforeUpgrade(ctx, s.Workspace, s.Cluster, s.Record.ID, release.Version); err != nil {
			s.RequeueAfter(snapshotRetryDelay)
			release = current
		}
	}
	release, usesLimiter := r.followChannel(s, release)
	if !usesLimiter {
		r.Forget(s.Key)
	}
	return release, err
}

// followChannel takes the release that the spec alone asks for, and moves it to its channel's newer patch version. It
// reverts an update that has not served yet and is no longer wanted. usesLimiter is true while the cluster holds, or
// waits for, a place in the limiter.
func (r *Rollout) followChannel(s *scope.Scope, chosen state.Release) (_ state.Release, usesLimiter bool) {
	keeperState, _ := s.Dir().KeeperState() // without it, the cluster stays as it is
	lastGood := keeperState.LastKnownGood
	if lastGood == nil || chosen.Channel == "" || chosen.Version != s.Record.Release.Version {
		return chosen, false
	}
	// withoutUpdate is the release that the cluster has if it does not update. IsPatch is true if an update served just
	// as it was reverted.
	withoutUpdate, running := chosen, lastGood.Release
	pending := chosen.AutoUpdated && running.Version != chosen.Version
	if pending || k3s.IsPatch(chosen.Version, running.Version) {
		withoutUpdate.Version, withoutUpdate.Binary = running.Version, running.Binary
	}

	versions := s.Host.Catalog.Load()
	target, _ := versions.Channel(chosen.Channel)
	updating := pending && chosen.Version == target.Version
	failed := updating && keeperState.Failure.Revision == s.Record.Revision()
	if failed && !keeperState.Failure.HostFault && differOnlyInRelease(s.Record.Settings(), *lastGood) {
		r.Failures.record(chosen.Channel, chosen.Version, s.Key.LogicalCluster)
	}

	hasUpdate := withoutUpdate.Version == running.Version && k3s.IsPatch(withoutUpdate.Version, target.Version)
	follows := s.Cluster.Spec.UpdatePolicy != v1alpha1.UpdateExternal && r.Failures.CheckPaused(chosen.Channel) == nil
	if !hasUpdate || !follows {
		withoutUpdate.AutoUpdated = false
		return withoutUpdate, false
	}
	update := state.Release{Version: target.Version, Binary: target.Binary, Channel: chosen.Channel, AutoUpdated: true}
	switch {
	case failed || !s.Record.ShouldRun(keeperState):
		return update, false // its keeper retries at its own pace, or applies the update when it next starts
	case cannotStart(s.Host.Keepers.Status(s.Record.ID)):
		return withoutUpdate, false // it would never leave the limiter
	case r.limiter.acquire(s.Key, updating):
		return update, true
	}
	return withoutUpdate, true
}

// differOnlyInRelease is true if nothing but the version can be to blame for a failed roll.
func differOnlyInRelease(tried, lastGood state.Settings) bool {
	tried.Release = lastGood.Release
	return tried.Revision() == lastGood.Revision()
}

func cannotStart(keeper *keeperlink.Status) bool {
	return keeper != nil && slices.Contains([]keeperlink.State{
		keeperlink.Failed, keeperlink.DataMissing, keeperlink.HostFull,
		keeperlink.PolicyLimit, keeperlink.DatastoreUnavailable,
	}, keeper.State)
}
