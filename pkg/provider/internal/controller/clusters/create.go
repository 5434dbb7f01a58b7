package clusters

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// create makes a cluster, or leaves in the conditions why there can be none yet.
func (p *pass) create(ctx context.Context, release state.Release, refused *verdict) (err error) {
	build := func() error { return p.createRecord(ctx, p.fresh(state.Cluster{}, release)) }
	var loadVerdict verdict
	began, loadsSnapshot := time.Now(), true
	switch {
	case p.undeletedFrom() != "":
		build = func() (err error) { loadVerdict, err = p.undelete(ctx); return err }
		refused = nil // it comes back with the version that it had
	case p.startsFrom() != "":
		build = func() error { loadVerdict = p.clone(ctx); return nil }
		refused = p.refuseChannel() // the snapshot has a say in the rest
	default:
		loadsSnapshot = false
		p.fetches.drop(p.key)
		meta.RemoveStatusCondition(&p.status.Conditions, v1alpha1.ConditionRestored)
	}
	if refused == nil {
		if refused, err = p.admit(ctx, build); isWaiting(err) {
			return err
		} else if err != nil {
			return p.hostError("make the cluster's data", err)
		}
	}
	if p.record != nil {
		if loadsSnapshot {
			p.meter.beginCreation(p.key, creation{fromSnapshot, began})
			p.describeRestore()
		}
		return nil
	}
	p.setCondition(v1alpha1.ConditionRestored, loadVerdict)
	refused = cmp.Or(refused, &loadVerdict)
	p.status = v1alpha1.ClusterStatus{Phase: v1alpha1.ClusterPending, ExpiresAt: p.status.ExpiresAt, Conditions: p.status.Conditions}
	p.setCondition(v1alpha1.ConditionReady, *refused)
	p.setCondition(v1alpha1.ConditionUpToDate, *refused)
	for kind, reason := range map[string]string{v1alpha1.ConditionPlaced: v1alpha1.ReasonNoHost, v1alpha1.ConditionWithinPolicy: v1alpha1.ReasonPolicyLimit} {
		if refused.Reason == reason {
			p.setCondition(kind, *refused)
		} else {
			meta.RemoveStatusCondition(&p.status.Conditions, kind)
		}
	}
	return nil
}

// fresh completes the record of a cluster that is about to be made.
func (p *pass) fresh(record state.Cluster, release state.Release) *state.Cluster {
	record.Datastore = p.datastore()
	if p.placement != nil {
		record.Epoch = p.placement.Spec.Epoch
	}
	return p.desired(record, release)
}

// createRecord claims a spare, or else makes a new cluster.
func (p *pass) createRecord(ctx context.Context, record *state.Cluster) (err error) {
	var claimed bool
	made := creation{fromSpare, time.Now()}
	// A spare may be awake already, and would not ask.
	if !record.Policy.AskToWake || (p.spares.has(record) && p.reserveWake(record) == "") {
		record.ID, claimed = p.spares.claim(record)
	}
	store := p.records.save
	if !claimed {
		made.from = fromNothing
		record.ID, store = state.NewID(), func(record *state.Cluster) error { return p.records.create(ctx, record) }
	}
	record.ServerNames, err = p.serverNames(ctx, record.ID)
	if err = errors.Join(err, store(record)); err != nil {
		if claimed {
			p.spares.unclaim(p.key, record.ID)
		}
		return err
	}
	p.meter.beginCreation(p.key, made)
	slog.Info("created", record.LogAttr(), "spare", claimed)
	p.record = record
	if !claimed {
		return nil
	}
	if err := p.update(ctx, record); err != nil {
		return err
	}
	return p.keepers.Wake(ctx, record.ID)
}
