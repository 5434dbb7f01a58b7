package clusters

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// locateElsewhere handles a cluster that another host has, and may take it.
func (p *pass) locateElsewhere(ctx context.Context) error {
	registry, spec := p.config.Hosts, p.placement.Spec
	if p.record != nil && spec.ID != string(p.record.ID) {
		if err := p.retire(ctx, p.record, state.Orphaned); err != nil {
			return err
		}
		p.record = nil
	}
	if p.record != nil {
		switch epoch := p.epochOf(p.record); {
		case p.record.Lifecycle == state.Moving && spec.MovingTo == registry.Name() && spec.Epoch == epoch:
			return p.take(ctx, 0)
		case p.record.Lifecycle == state.Active && spec.Epoch <= epoch: // kcp has gone back to a backup
			return p.take(ctx, epoch)
		case p.record.Lifecycle == state.Active && p.records.dir.Cluster(p.record.ID).HasBackup() && p.object.DeletionTimestamp == nil && p.records.databases.isGone(ctx, p.record.ID):
			return p.take(ctx, epoch) // this host has the only copy
		}
		if kept, err := p.giveUp(ctx, p.record, p.placement); kept || err != nil {
			return err
		}
		p.record = nil
	}
	switch {
	case registry.Phase(spec.Host) != v1alpha1.HostReady:
		return p.failOver(ctx)
	case spec.MovingTo == "" && spec.ID != "" && p.object.DeletionTimestamp == nil && registry.MustLeave(spec.Host, p.selector()) != "":
		if err := p.askFor(ctx); err != nil {
			return err
		}
	}
	if p.placement.Spec.MovingTo == registry.Name() {
		return p.fetchFolder(ctx)
	}
	return nil
}

// failOver takes a lost host's cluster, or has one host say why none does.
func (p *pass) failOver(ctx context.Context) (err error) {
	registry, lost := p.config.Hosts, p.placement.Spec.Host
	if p.placement.Spec.MovingTo == registry.Name() {
		if err := p.callOffMove(ctx); err != nil {
			return err
		}
	}
	why := "the cluster's data is a SQLite file there: it serves again when the host is back"
	if p.failsOver() {
		var chosen string
		if chosen, why = registry.Choose(p.need()); chosen == registry.Name() {
			if why = p.refuseDatabase(ctx); why == "" {
				return p.takeOver(ctx)
			}
			err = errWaiting
		}
	} else if registry.Phase(lost) == "" {
		return nil
	}
	if why == "" || (err == nil && !registry.OwnsKey(p.key.String())) {
		return nil
	}
	v := verdict{v1alpha1.ReasonHostLost, fmt.Sprintf("its host %s is lost, and %s", lost, why)}
	p.status.Phase = v1alpha1.ClusterUnavailable
	if p.object.DeletionTimestamp != nil {
		p.status.Phase = v1alpha1.ClusterDeleting
	}
	p.setCondition(v1alpha1.ConditionReady, v)
	p.setCondition(v1alpha1.ConditionPlaced, v)
	return errors.Join(err, p.writeStatus(ctx))
}

// refuseDatabase says why a cluster is better left to its lost host, whose folder or backup may be all that there is of it.
func (p *pass) refuseDatabase(ctx context.Context) string {
	spec := p.placement.Spec
	if spec.ID == "" || p.object.DeletionTimestamp != nil || p.config.Hosts.Phase(spec.Host) == "" {
		return ""
	}
	switch _, err := p.records.databases.server.Epoch(ctx, state.ID(spec.ID)); {
	case errors.Is(err, postgres.ErrMissing):
		return "the PostgreSQL server has no database for the cluster: ask the operator to bring the host back, or to restore its backup"
	case err != nil:
		return postgres.Explain(err)
	}
	return ""
}

func (p *pass) takeOver(ctx context.Context) error {
	lost := p.placement.Spec.Host
	chosen, err := p.config.Hosts.IfChosen(p.need(), func() error { return p.take(ctx, 0) })
	if chosen && err == nil {
		slog.Info("taking a lost host's cluster", p.config.KCP.LogAttr(p.key), "from", lost)
	}
	return err
}

// giveUp removes this host's folder of a cluster that another has taken since, unless that may be the only copy
// of something: a SQLite file that has not been handed over, the keys of a database that is missing, or a
// backup that was being loaded.
func (c *Controller) giveUp(ctx context.Context, record *state.Cluster, now *v1alpha1.Placement) (kept bool, err error) {
	dir := c.records.dir.Cluster(record.ID)
	switch login, _ := dir.DatabaseLogin(); {
	case now.Spec.Epoch <= c.epochOf(record):
		return true, nil
	case record.Lifecycle == state.Moving:
	case !record.OnPostgres() || (login != nil && dir.HasBackup()):
		return true, c.retire(ctx, record, state.Orphaned)
	default:
		if _, err := c.records.databases.server.Epoch(ctx, record.ID); err != nil {
			return true, errWaiting
		}
	}
	slog.Info("another host has the cluster now", record.LogAttr(), "host", now.Spec.Host)
	return false, c.removeFolder(ctx, record)
}

// removeFolder leaves a cluster's database, and its login to the vault.
func (c *Controller) removeFolder(ctx context.Context, record *state.Cluster) error {
	lock, err := c.keepers.halt(ctx, record.ID)
	if err != nil {
		return err
	}
	defer lock.Close()
	defer c.config.Vaults.WorkspaceChanged(keyOf(record).LogicalCluster)
	return c.records.remove(record)
}
