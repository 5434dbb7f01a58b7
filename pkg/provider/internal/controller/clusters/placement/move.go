package placement

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
)

// A cluster moves from a source host to a target in four steps. The Placement records each before the next:
//
//  1. requestMove: the target writes its name into movingTo.
//  2. releaseSource: the source marks its folder as Moving at that epoch, and stops the keeper.
//  3. fetchFolder: the target copies the folder, still marked, and writes its name into host.
//  4. activateTarget: the target unmarks its folder, and the source removes its own.
//
// Until step 3 has ended, either host can cancel the move by clearing movingTo, and the source serves again.

const (
	// maxIncomingMoves bounds how many clusters move to one host at once.
	maxIncomingMoves = 2
	// drainTimeout is how long a keeper has for the requests in flight, and releaseTimeout its host for all of step 2.
	drainTimeout, releaseTimeout = 15 * time.Second, 45 * time.Second
	// moveBackoff lets a cluster serve between two tries.
	moveBackoff = 2 * time.Minute
	// unreachableBackoff keeps the workers from all waiting for one host.
	unreachableBackoff = 15 * time.Second
)

func startBackoff(cache *utilcache.Expiring, key any, length time.Duration) {
	cache.Set(key, time.Now().Add(length), length)
}

func backoffLeft(cache *utilcache.Expiring, key any) time.Duration {
	if end, ok := cache.Get(key); ok {
		return time.Until(end.(time.Time))
	}
	return 0
}

// requestMove takes step 1, if this host is the best target.
func (p *multiHost) requestMove(ctx context.Context, s *scope.Scope) error {
	self, source := p.registry.Name(), s.Placement.Spec.Host
	if left := max(backoffLeft(p.failedMoves, s.Key), backoffLeft(p.unreachableHosts, source)); left > 0 {
		s.RequeueAfter(left)
		return nil
	}
	canTake := func() bool { return isChosen(s) && p.registry.Placements.MovingTo(self) < maxIncomingMoves }
	if !canTake() {
		return nil
	}
	// Probe first, so that no cluster is stopped for a host that cannot reach it. No folder has the epoch -1.
	if _, err := p.requestFolder(ctx, s.Placement.Spec, -1); !errors.Is(err, peer.ErrNotHere) {
		startBackoff(p.unreachableHosts, source, unreachableBackoff)
		return fmt.Errorf("move the cluster: %w", err)
	}
	release := p.reserveIf(s, canTake, hosts.Reservation{Host: self, IsMove: true})
	if release == nil {
		return nil
	}
	defer release()
	return p.update(ctx, s, func(spec *v1alpha1.PlacementSpec) { spec.MovingTo, spec.Epoch = self, spec.Epoch+1 })
}

func (p *multiHost) requestFolder(ctx context.Context, spec v1alpha1.PlacementSpec, epoch int64) (net.Conn, error) {
	request := peer.Request{Op: peer.OpFetch, ID: state.ID(spec.ID), Epoch: epoch}
	return p.Peers.Dial(ctx, p.registry.PeerAddress(spec.Host), request)
}

func (p *multiHost) cancelMove(ctx context.Context, s *scope.Scope) error {
	return p.update(ctx, s, func(spec *v1alpha1.PlacementSpec) { spec.MovingTo, spec.Epoch = "", spec.Epoch+1 })
}

// releaseSource takes step 2 for a cluster of this host. It returns nil if the cluster stays.
func (p *multiHost) releaseSource(ctx context.Context, s *scope.Scope) error {
	spec := s.Placement.Spec
	notCreated := spec.ID == "" && s.Record == nil
	canMove := s.Record != nil && (s.Record.Lifecycle == state.Active || s.Record.Lifecycle == state.Moving)
	switch {
	case notCreated && !s.Deleting() && p.registry.CheckMayStay(spec.Host, hostSelector(s)) != nil:
		return cmp.Or(p.delete(ctx, s.Placement), ErrNotOwned)
	case spec.MovingTo == "":
		return nil
	case !canMove || p.registry.Phase(spec.MovingTo) != v1alpha1.HostReady:
		return p.cancelMove(ctx, s)
	}
	next := *s.Record
	next.Lifecycle, next.Epoch = state.Moving, spec.Epoch
	if err := p.Host.Store.Save(&next); err != nil {
		return errors.Join(err, p.cancelMove(ctx, s))
	}
	if err := drainKeeper(ctx, s); err != nil {
		return err
	}
	s.StatusKnown = true
	s.SetCondition(v1alpha1.ConditionPlaced, conditions.New(v1alpha1.ReasonMoving,
		"the cluster moves from the host %s to %s, and new connections wait for it", spec.Host, spec.MovingTo))
	return ErrNotOwned
}

// drainKeeper has the keeper of a Moving cluster finish its requests and exit, and stops one that does not.
func drainKeeper(ctx context.Context, s *scope.Scope) error {
	keepers, id := s.Host.Keepers, s.Record.ID
	keepers.Untrack(id)
	drainCtx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	if keepers.Client.Reload(drainCtx, id) == nil {
		keepers.AwaitExit(drainCtx, id)
	}
	// The front takes the lock too, while it sends the folder, but writes no pid.
	if pid, _, _ := proclock.Holder(s.Dir().KeeperLock()); pid > 0 {
		return keepers.Restart(ctx, id)
	}
	return nil
}

// fetchFolder takes step 3, however long the copy takes.
func (p *multiHost) fetchFolder(ctx context.Context, s *scope.Scope) error {
	ctx, spec := context.WithoutCancel(ctx), s.Placement.Spec
	conn, err := p.awaitSource(ctx, s.Placement)
	if err == nil {
		defer conn.Close()
		s.Record, err = p.Host.Store.Receive(state.ID(spec.ID), s.Cluster.UID, func(dir state.ClusterDir) error {
			return peer.ReceiveFolder(conn, dir)
		})
	}
	if err != nil {
		startBackoff(p.failedMoves, s.Key, moveBackoff)
		return errors.Join(fmt.Errorf("fetch the cluster from %s: %w", spec.Host, err), p.cancelMove(ctx, s))
	}
	slog.Info("moved", p.Host.KCP.LogAttr(s.Key), "id", spec.ID, "from", spec.Host)
	return p.take(ctx, s, 0)
}

// awaitSource returns the connection that carries the folder, once the source has taken step 2.
func (p *multiHost) awaitSource(ctx context.Context, placement *v1alpha1.Placement) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		if now := p.Get(types.UID(placement.Name)); now == nil || now.Spec.Epoch != placement.Spec.Epoch {
			return nil, errors.New("the move has been cancelled")
		}
		if conn, err := p.requestFolder(ctx, placement.Spec, placement.Spec.Epoch); !errors.Is(err, peer.ErrNotHere) {
			return conn, err
		}
	}
	return nil, ctx.Err()
}

// activateTarget takes step 4. It also unmarks the folder on the source of a move that has been cancelled.
func (p *multiHost) activateTarget(ctx context.Context, s *scope.Scope) error {
	if s.Record == nil || s.Record.Lifecycle != state.Moving {
		return nil
	}
	if s.Placement.Spec.Epoch <= s.Record.Epoch { // kcp was restored from a backup
		return p.take(ctx, s, s.Record.Epoch)
	}
	next, err := adaptToHost(s, s.Dir(), *s.Record)
	if err != nil {
		return err
	}
	s.Record = next
	return p.Host.Store.Save(next)
}

// adaptToHost returns the record of a cluster that has come from another host, with this host's paths and settings. It
// rewrites the keeper's state in dir in the same way, so no keeper may be running.
func adaptToHost(s *scope.Scope, dir state.ClusterDir, record state.Cluster) (*state.Cluster, error) {
	useLocalBinary := func(release *state.Release) {
		if listed, ok := s.Host.Catalog.Load().Version(release.Version); ok {
			release.Binary = listed.Binary
		}
	}
	useLocalBinary(&record.Release)
	if record.Lifecycle != state.Deleting {
		record.Lifecycle = state.Active
	}
	if s.Placement != nil {
		record.Epoch = s.Placement.Spec.Epoch
	}
	if record.Nodes.Manifests != "" {
		record.Nodes.Manifests = s.Host.Nodes.Manifests
	}
	if record.Secrets.Enabled {
		record.Secrets.ESO = s.Host.ESO.Load().Installed
	}
	record.Capacity = s.Host.Capacity

	keeperState, _ := dir.KeeperState() // the next keeper could do without it too
	if keeperState.LastKnownGood != nil {
		useLocalBinary(&keeperState.LastKnownGood.Release)
	}
	return &record, dir.SaveKeeperState(keeperState)
}
