package placement

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// multiHost is the Placer of a host that is one of several. A cluster's Placement names its host, and has an epoch that
// rises with each change of host.
type multiHost struct {
	Config
	registry *hosts.Multi

	// assigning makes choosing this host and reserving room on it one step, so that concurrent workers cannot exceed
	// the host's limits.
	assigning sync.Mutex
	// failedMoves, by key, and unreachableHosts, by name, hold the time at which a move may be tried again.
	failedMoves, unreachableHosts *utilcache.Expiring
}

func (p *multiHost) Get(uid types.UID) *v1alpha1.Placement { return p.registry.Placements.Get(uid) }

func (p *multiHost) Keys() (keys []kcpwatch.Key) {
	for _, placement := range p.registry.Placements.List() {
		keys = append(keys, hosts.KeyOf(placement))
	}
	return keys
}

func (p *multiHost) Holders(in logicalcluster.Name) map[string]policies.Holder {
	holders := map[string]policies.Holder{}
	for _, placement := range p.registry.Placements.List() {
		key := hosts.KeyOf(placement)
		if !in.Empty() && key.LogicalCluster != in {
			continue
		}
		holders[placement.Name] = policies.Holder{
			LogicalCluster: key.LogicalCluster,
			OnOtherHost:    !p.registry.OwnsCluster(key),
		}
	}
	return holders
}

func ownedIf(owned bool) error {
	if !owned {
		return ErrNotOwned
	}
	return nil
}

func (p *multiHost) Reconcile(ctx context.Context, s *scope.Scope) error {
	self := p.registry.Name()
	s.Placement = p.Get(s.Cluster.UID)
	switch {
	case s.Placement == nil && s.Record == nil:
		if !s.Provisioned() && !s.Deleting() {
			if chosen, err := p.registry.Choose(requirements(s)); err == nil {
				return ownedIf(chosen == self)
			}
		}
		return ownedIf(p.registry.OwnsKey(s.Key.String()))

	case s.Placement == nil: // the cluster is from when this host was alone, or kcp has lost the Placement
		err := p.update(ctx, s, func(spec *v1alpha1.PlacementSpec) {
			spec.ID, spec.Epoch = string(s.Record.ID), p.Host.Store.Databases.LocalEpoch(s.Record)+1
		})
		if err != nil {
			return err
		}

	case s.Placement.Spec.Host != self:
		if err := p.reconcileRemote(ctx, s); err != nil {
			return err
		}
		if host := s.Placement.Spec.Host; host != self {
			// By deleting a Host, the operator has given up its SQLite clusters. Some host has to report that.
			abandoned := p.registry.Phase(host) == "" && s.Record == nil && !canFailOver(s.Placement)
			return ownedIf(abandoned && p.registry.OwnsKey(s.Key.String()))
		}
	}
	if err := p.releaseSource(ctx, s); err != nil {
		return err
	}
	err := p.ensureDatabase(ctx, s, func(_ *state.DatabaseLogin, serverEpoch int64) (_ int64, err error) {
		if serverEpoch > s.Placement.Spec.Epoch {
			err = p.take(ctx, s, serverEpoch) // this fails unless the Placement is still this host's
		}
		return s.Placement.Spec.Epoch, err
	})
	return errors.Join(err, p.activateTarget(ctx, s))
}

func (p *multiHost) Assign(ctx context.Context, s *scope.Scope, create func() error) error {
	if s.Placement == nil {
		if err := p.updateIfChosen(ctx, s, func(*v1alpha1.PlacementSpec) {}); err != nil {
			return err
		}
	}
	// Any host may finalize a Cluster that has no Placement, and DeletePlacement first asks kcp whether there is one.
	// Here the Placement exists, and kcp is asked for the Cluster. So one of the two hosts sees the other's write, and
	// no cluster outlives its Cluster.
	now, err := s.Client().Get(ctx, s.Key.Name)
	if apierrors.IsNotFound(err) || (err == nil && (now.UID != s.Cluster.UID || now.DeletionTimestamp != nil)) {
		return reconcile.ErrRetry
	}
	if err != nil {
		return fmt.Errorf("read the Cluster: %w", err)
	}
	return create()
}

func (p *multiHost) RaiseEpoch(ctx context.Context, s *scope.Scope, epoch int64) error {
	if s.Placement.Spec.Epoch >= epoch {
		return nil
	}
	return p.take(ctx, s, epoch)
}

func (p *multiHost) PublishID(ctx context.Context, s *scope.Scope) error {
	if s.Placement.Spec.ID == "" { // replicate first: a claimed spare's database may still hold the spare's record
		if err := p.Host.Store.Databases.Replicate(ctx, s.Record); err != nil {
			return s.HostError("save the cluster's state", err)
		}
	}
	return p.update(ctx, s, func(spec *v1alpha1.PlacementSpec) {
		spec.ID, spec.Datastore = string(s.Record.ID), s.Datastore()
	})
}

func (p *multiHost) DeletePlacement(ctx context.Context, s *scope.Scope) error {
	if s.Placement != nil {
		return p.delete(ctx, s.Placement)
	}
	placed, err := p.registry.Placements.Exists(ctx, s.Cluster.UID)
	if err != nil {
		return fmt.Errorf("look for the Placement: %w", err)
	}
	if placed { // a host has just taken the cluster, and has to finish its deletion: see Assign
		return reconcile.ErrRetry
	}
	return nil
}

// update edits the cluster's Placement, or creates one that names this host.
func (p *multiHost) update(ctx context.Context, s *scope.Scope, edit func(*v1alpha1.PlacementSpec)) error {
	next := s.Placement.DeepCopy()
	if next == nil {
		next = &v1alpha1.Placement{
			ObjectMeta: metav1.ObjectMeta{Name: string(s.Cluster.UID)},
			Spec: v1alpha1.PlacementSpec{
				LogicalCluster: s.Key.LogicalCluster.String(), ClusterName: s.Key.Name,
				Datastore: s.Datastore(), Host: p.registry.Name(), Epoch: 1,
			},
		}
	}
	next.Spec.Workspace, next.Spec.Endpoint = s.Workspace.Path, s.Workspace.Endpoint
	edit(&next.Spec)
	if s.Placement != nil && next.Spec == s.Placement.Spec {
		return nil
	}
	saved, err := p.registry.Placements.Save(ctx, next)
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) { // another host has written it first
		return reconcile.ErrRetry
	}
	if err != nil {
		return fmt.Errorf("write the Placement: %w", err)
	}
	s.Placement = saved
	return nil
}

// updateIfChosen is update for an edit that adds a cluster to this host. It asks for a retry if another host is better.
func (p *multiHost) updateIfChosen(ctx context.Context, s *scope.Scope, edit func(*v1alpha1.PlacementSpec)) error {
	release := p.reserveIf(s, func() bool { return isChosen(s) }, hosts.Reservation{Host: p.registry.Name()})
	if release == nil {
		return reconcile.ErrRetry
	}
	defer release()
	return p.update(ctx, s, edit)
}

// reserveIf reserves room for the cluster if hasRoom is true, and otherwise returns nil.
func (p *multiHost) reserveIf(s *scope.Scope, hasRoom func() bool, reservation hosts.Reservation) (release func()) {
	p.assigning.Lock()
	defer p.assigning.Unlock()
	if !hasRoom() {
		return nil
	}
	return p.registry.Placements.Reserve(s.Cluster.UID, reservation)
}

// take places the cluster on this host, at an epoch that is higher than both the Placement's and the given one.
func (p *multiHost) take(ctx context.Context, s *scope.Scope, epoch int64) error {
	return p.update(ctx, s, assignTo(p.registry.Name(), epoch))
}

func assignTo(host string, epoch int64) func(*v1alpha1.PlacementSpec) {
	return func(spec *v1alpha1.PlacementSpec) {
		spec.Host, spec.MovingTo, spec.Epoch = host, "", max(spec.Epoch, epoch)+1
	}
}

// delete deletes a Placement, and gives up its cluster's names and port.
func (p *multiHost) delete(ctx context.Context, placement *v1alpha1.Placement) error {
	if err := p.registry.Unclaim(types.UID(placement.Name), func(hosts.Claim) bool { return true }); err != nil {
		return err
	}
	return p.registry.Placements.Delete(ctx, placement)
}
