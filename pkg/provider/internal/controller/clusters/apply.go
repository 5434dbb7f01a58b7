package clusters

import (
	"context"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// ensureRecord makes the host's state say what the spec does. It leaves p.record nil, and the
// reason in the conditions, if there is no cluster and none can be made.
func (p *pass) ensureRecord(ctx context.Context, release state.Release, refused *verdict) error {
	if p.record == nil && (p.provisioned() || (p.placement != nil && p.placement.Spec.ID != "")) {
		p.status.Phase = v1alpha1.ClusterUnavailable
		p.setCondition(v1alpha1.ConditionReady, dataMissing("the host has no data for this cluster"))
		if _, err := p.records.scan(); err != nil { // the operator may have put the folder back
			return err
		}
		return errWaiting
	}
	if p.record == nil {
		if err := p.create(ctx, release, refused); err != nil || p.record == nil {
			return err
		}
		release = p.record.Release
	}
	if err := p.announcePlace(ctx); err != nil {
		return err
	}

	next := p.desired(*p.record, release)
	var err error
	if next.ServerNames, err = p.serverNames(ctx, next.ID); err != nil {
		return p.hostError("save the cluster's names", err)
	} else if err := p.desireNodes(ctx, next); err != nil {
		return p.hostError("lease a node port", err)
	} else if err := p.update(ctx, next); err != nil {
		return p.hostError("save the cluster's state", err)
	}
	if err := p.records.dir.Names().Bind(objectName(p.key), p.record.ID); err != nil {
		return p.hostError("save the cluster's names", err)
	}
	if !p.provisioned() {
		if err := p.patchMetadata(ctx, objects.Metadata{Annotations: map[string]string{v1alpha1.ProvisionedAnnotation: string(p.object.UID)}}); err != nil {
			return err
		}
	}
	return p.finishUndelete(ctx)
}

// sameRecord compares two records as their files would: an empty list equals none.
var sameRecord = func() func(a, b any) bool {
	equalities := equality.Semantic.Copy()
	_ = equalities.AddFuncs(func(a, b netip.Prefix) bool { return a == b }, func(a, b netip.AddrPort) bool { return a == b }, time.Time.Equal) // it fails only on another signature
	return equalities.DeepEqual
}()

// update replaces the record. It returns once the keeper goes by it and, on PostgreSQL, the database has a copy for other
// hosts.
func (p *pass) update(ctx context.Context, next *state.Cluster) error {
	if err := p.apply(ctx, next); err != nil {
		return err
	}
	return p.records.databases.push(ctx, next)
}

// apply is update without the copy in the database.
func (p *pass) apply(ctx context.Context, next *state.Cluster) error {
	if !sameRecord(p.record, next) {
		p.keepers.current.Delete(next.ID)
		if err := p.records.save(next); err != nil {
			return err
		}
		p.record = next
	}
	return p.keepers.reload(ctx, next.ID)
}
