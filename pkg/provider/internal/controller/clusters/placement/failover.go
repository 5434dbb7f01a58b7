package placement

import (
	"context"
	"errors"
	"log/slog"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// reconcileRemote handles a cluster whose Placement names another host. It may take the cluster.
func (p *multiHost) reconcileRemote(ctx context.Context, s *scope.Scope) error {
	self, spec := p.registry.Name(), s.Placement.Spec
	if s.Record != nil && spec.ID != string(s.Record.ID) {
		if err := p.Teardown.Orphan(ctx, s.Record); err != nil {
			return err
		}
		s.Record = nil
	}
	if s.Record != nil {
		if epoch := p.Host.Store.Databases.LocalEpoch(s.Record); hasNewestCopy(ctx, s, epoch) {
			return p.take(ctx, s, epoch)
		}
		if kept, err := p.dropLocalCopy(ctx, s.Record, s.Placement); kept || err != nil {
			return err
		}
		s.Record = nil
	}

	if p.registry.Phase(spec.Host) != v1alpha1.HostReady {
		return p.failOver(ctx, s)
	}
	canMove := spec.MovingTo == "" && spec.ID != "" && !s.Deleting()
	if canMove && p.registry.CheckMayStay(spec.Host, hostSelector(s)) != nil {
		if err := p.requestMove(ctx, s); err != nil {
			return err
		}
	}
	if s.Placement.Spec.MovingTo == self {
		return p.fetchFolder(ctx, s)
	}
	return nil
}

// hasNewestCopy reports whether this host should have a cluster although the Placement names another.
func hasNewestCopy(ctx context.Context, s *scope.Scope, localEpoch int64) bool {
	spec := s.Placement.Spec
	if s.Record.Lifecycle == state.Moving { // this host has fetched the folder, and was interrupted before it said so
		return spec.MovingTo == s.Host.Registry.Name() && spec.Epoch == localEpoch
	}
	if s.Record.Lifecycle != state.Active {
		return false
	}
	if spec.Epoch <= localEpoch { // kcp was restored from a backup
		return true
	}
	// A backup of a database that is missing is the only copy.
	return s.Dir().HasBackup() && !s.Deleting() && s.Host.Store.Databases.IsMissing(ctx, s.Record.ID)
}

// canFailOver reports whether a cluster needs nothing that is on its host.
func canFailOver(placement *v1alpha1.Placement) bool {
	return placement.Spec.ID == "" || placement.Spec.Datastore == v1alpha1.DatastorePostgres
}

// failOver takes a lost host's cluster if this host is the best one for it. If no host can take it, one of them says
// why in its status.
func (p *multiHost) failOver(ctx context.Context, s *scope.Scope) error {
	self, lost := p.registry.Name(), s.Placement.Spec.Host
	if s.Placement.Spec.MovingTo == self {
		if err := p.cancelMove(ctx, s); err != nil {
			return err
		}
	}
	ownsStatus := p.registry.OwnsKey(s.Key.String())
	if !canFailOver(s.Placement) {
		if ownsStatus && p.registry.Phase(lost) != "" {
			reportHostLost(s, "the cluster's data is a SQLite file there: it serves again when the host is back")
		}
		return nil
	}
	chosen, err := p.registry.Choose(requirements(s))
	if err != nil && ownsStatus {
		reportHostLost(s, "there is "+err.Error())
	}
	if chosen != self {
		return nil
	}
	if err := checkDatabaseForFailover(ctx, s); err != nil {
		reportHostLost(s, err.Error())
		return reconcile.ErrRetry
	}
	if err := p.updateIfChosen(ctx, s, assignTo(self, 0)); err != nil {
		return err
	}
	slog.Info("taking a lost host's cluster", p.Host.KCP.LogAttr(s.Key), "from", lost)
	return nil
}

func reportHostLost(s *scope.Scope, detail string) {
	lost := conditions.New(v1alpha1.ReasonHostLost, "its host %s is lost, and %s", s.Placement.Spec.Host, detail)
	s.Status.Phase, s.StatusKnown = v1alpha1.ClusterUnavailable, true
	if s.Deleting() {
		s.Status.Phase = v1alpha1.ClusterDeleting
	}
	s.SetCondition(v1alpha1.ConditionReady, lost)
	s.SetCondition(v1alpha1.ConditionPlaced, lost)
}

// checkDatabaseForFailover returns an error for the tenant if the cluster is better left to its lost host, whose folder
// or backup may be all that is left of it.
func checkDatabaseForFailover(ctx context.Context, s *scope.Scope) error {
	spec := s.Placement.Spec
	if spec.ID == "" || s.Deleting() || s.Host.Registry.Phase(spec.Host) == "" {
		return nil
	}
	switch _, err := s.Host.Store.Databases.Server.Epoch(ctx, state.ID(spec.ID)); {
	case errors.Is(err, postgres.ErrMissing):
		return errors.New("the PostgreSQL server has no database for the cluster: " +
			"ask the operator to bring the host back, or to restore its backup")
	case err != nil:
		return errors.New(postgres.TenantMessage(err))
	}
	return nil
}
