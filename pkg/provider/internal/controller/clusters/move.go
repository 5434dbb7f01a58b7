package clusters

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/state"
)

// A cluster moves in four steps, each of which the Placement records before the next:
//
//  1. The new host writes its name into movingTo.
//  2. The old one marks its folder as Moving at that epoch, and stops the keeper.
//  3. The new one fetches the folder, still marked, and writes its name into host.
//  4. It unmarks its folder, and the old one removes its own.
//
// Until the third has ended, either can call the move off by clearing movingTo, and the old one goes on.

const (
	// movesAtOnce bounds the clusters that move to one host.
	movesAtOnce = 2
	// leaveTimeout is how long a keeper has for the requests under way, and handOverTimeout its host for all of step 2.
	leaveTimeout, handOverTimeout = 15 * time.Second, 45 * time.Second
	// movePause lets a cluster serve between two tries, and silencePause keeps the workers from all waiting for one host.
	movePause, silencePause = 2 * time.Minute, 15 * time.Second
)

// pauses holds, by key, when a pause ends. The zero value is ready.
type pauses[K comparable] struct{ ends sync.Map }

func (p *pauses[K]) begin(key K, length time.Duration) {
	end := time.Now().Add(length)
	p.ends.Store(key, end)
	time.AfterFunc(length, func() { p.ends.CompareAndDelete(key, end) })
}

func (p *pauses[K]) left(key K) time.Duration {
	if end, ok := p.ends.Load(key); ok {
		return time.Until(end.(time.Time))
	}
	return 0
}

// askFor takes step 1, if the cluster falls to this host.
func (p *pass) askFor(ctx context.Context) error {
	registry, from := p.config.Hosts, p.placement.Spec.Host
	if left := max(p.failedMoves.left(p.key), p.silentHosts.left(from)); left > 0 {
		p.queue.AddAfter(p.key, left)
		return nil
	} else if chosen, _ := registry.Choose(p.need()); chosen != registry.Name() || registry.Arriving() >= movesAtOnce {
		return nil
	}
	// First, so that no cluster is stopped for a host that cannot be reached. No folder has this epoch.
	if _, err := p.askHost(ctx, -1); !errors.Is(err, peer.ErrNotHere) {
		p.silentHosts.begin(from, silencePause)
		return fmt.Errorf("move the cluster: %w", err)
	}
	_, err := registry.IfChosen(p.need(), func() error {
		if registry.Arriving() >= movesAtOnce {
			return nil
		}
		return p.place(ctx, func(spec *v1alpha1.PlacementSpec) { spec.MovingTo, spec.Epoch = registry.Name(), spec.Epoch+1 })
	})
	return err
}

func (p *pass) askHost(ctx context.Context, epoch int64) (net.Conn, error) {
	spec := p.placement.Spec
	return p.config.Identity.Dial(ctx, p.config.Hosts.Address(spec.Host), peer.Request{Op: peer.OpFetch, ID: state.ID(spec.ID), Epoch: epoch})
}

func (p *pass) callOffMove(ctx context.Context) error {
	return p.place(ctx, func(spec *v1alpha1.PlacementSpec) { spec.MovingTo, spec.Epoch = "", spec.Epoch+1 })
}

// leave takes step 2, for a cluster that this host has. It reports whether the cluster is on its way.
func (p *pass) leave(ctx context.Context) (left bool, err error) {
	registry, spec := p.config.Hosts, p.placement.Spec
	switch {
	case spec.ID == "" && p.record == nil && p.object.DeletionTimestamp == nil && registry.MustLeave(spec.Host, p.selector()) != "":
		return true, registry.Unplace(ctx, p.placement)
	case spec.MovingTo == "":
		return false, nil
	case p.record == nil || registry.Phase(spec.MovingTo) != v1alpha1.HostReady || (p.record.Lifecycle != state.Active && p.record.Lifecycle != state.Moving):
		return false, p.callOffMove(ctx)
	}
	next := *p.record
	next.Lifecycle, next.Epoch = state.Moving, spec.Epoch
	if err := p.records.save(&next); err != nil {
		return true, errors.Join(err, p.callOffMove(ctx))
	}
	p.keepers.unfollow(next.ID)
	leaving, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	if p.keepers.Reload(leaving, next.ID) == nil {
		_ = p.keepers.Watch(leaving, next.ID, false, func(keeperlink.Status) {}) // it ends with the keeper
	}
	if pid, _, _ := proclock.Holder(p.records.dir.Cluster(next.ID).KeeperLock()); pid > 0 { // and not the front, which sends the folder
		if err := p.keepers.end(ctx, next.ID); err != nil {
			return true, err
		}
	}
	p.setCondition(v1alpha1.ConditionPlaced, verdict{v1alpha1.ReasonMoving, fmt.Sprintf("the cluster moves from the host %s to %s, and new connections wait for it", spec.Host, spec.MovingTo)})
	return true, p.writeStatus(ctx)
}

// fetchFolder takes step 3, however large the folder is.
func (p *pass) fetchFolder(ctx context.Context) error {
	ctx, spec := context.WithoutCancel(ctx), p.placement.Spec
	var conn net.Conn
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, handOverTimeout, true, func(ctx context.Context) (_ bool, err error) {
		if now := p.config.Hosts.Placement(p.object.UID); now == nil || now.Spec.Epoch != spec.Epoch {
			return false, errors.New("the move has been called off")
		} else if conn, err = p.askHost(ctx, spec.Epoch); errors.Is(err, peer.ErrNotHere) {
			return false, nil
		}
		return true, err
	})
	if err == nil {
		defer conn.Close()
		p.record, err = p.records.receive(state.ID(spec.ID), p.object.UID, func(dir state.ClusterDir) error { return peer.ReceiveFolder(conn, dir) })
	}
	if err != nil {
		p.failedMoves.begin(p.key, movePause)
		ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
		defer cancel()
		return errors.Join(fmt.Errorf("fetch the cluster from %s: %s", spec.Host, err.Error()), p.callOffMove(ctx))
	}
	slog.Info("moved", p.config.KCP.LogAttr(p.key), "id", spec.ID, "from", spec.Host)
	return p.take(ctx, 0)
}

// unpack takes step 4, or goes on after a move has been called off.
func (p *pass) unpack(ctx context.Context) error {
	if p.record == nil || p.record.Lifecycle != state.Moving {
		return nil
	} else if p.placement.Spec.Epoch <= p.record.Epoch {
		return p.take(ctx, p.record.Epoch) // kcp has gone back to a backup; the next pass goes on
	}
	next, err := p.localize(p.records.dir.Cluster(p.record.ID), *p.record)
	if err == nil {
		p.record, err = next, p.records.save(next)
	}
	return err
}

// localize returns the record of a cluster that has come from another host, with this host's paths and settings. It rewrites
// the keeper's Standing likewise. No keeper may be running.
func (p *pass) localize(dir state.ClusterDir, record state.Cluster) (*state.Cluster, error) {
	releases := []*state.Release{&record.Release}
	standing, _ := dir.KeeperState() // the next keeper goes on without it too
	if standing.LastKnownGood != nil {
		releases = append(releases, &standing.LastKnownGood.Release)
	}
	for _, release := range releases {
		if listed, ok := p.catalog.Load().Version(release.Version); ok {
			release.Binary = listed.Binary
		}
	}
	if record.Lifecycle != state.Deleting {
		record.Lifecycle = state.Active
	}
	if p.placement != nil {
		record.Epoch = p.placement.Spec.Epoch
	}
	if record.Nodes.Manifests != "" {
		record.Nodes.Manifests = p.config.Nodes.Manifests
	}
	if record.Secrets.Enabled {
		record.Secrets.ESO = p.eso.Load().ESO
	}
	record.Capacity = p.config.Capacity
	return &record, dir.SaveKeeperState(standing)
}
