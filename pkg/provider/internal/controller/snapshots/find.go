package snapshots

import (
	"errors"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// Find returns a Snapshot's record. If that cannot be used, the error is stalled with the reason RestoreFailed if it
// never can be, and otherwise waiting.
func (c *Controller) Find(object *v1alpha1.Snapshot) (*state.Snapshot, error) {
	name := object.Name
	if record := c.ledger.of(object); record != nil && !record.MarkedForDeletion && !c.elsewhere(record) {
		return record, nil
	}
	if hasFailed(object) {
		return nil, reconcile.Stalled(v1alpha1.ReasonRestoreFailed, "the Snapshot %s has not been taken, and will not be", name)
	}
	var detail string
	if ready := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
		detail = fmt.Sprintf(": %.300s", ready.Message)
	}
	return nil, reconcile.Waiting(v1alpha1.ReasonSnapshotNotReady, "waiting for the Snapshot %s%s", name, detail)
}

// AccessOf returns what a clone of a snapshot inherits. If the snapshot does not say, that is the access of its
// source as it is now. It is nil if the source has gone too.
func (c *Controller) AccessOf(record *state.Snapshot) *v1alpha1.Access {
	if record.Contents.Access != nil {
		return record.Contents.Access
	}
	if source, _, _ := c.config.KCP.Cache.Cluster(keyOf(record)); source != nil && !source.CreationTimestamp.After(record.Contents.Taken) {
		return source.Spec.EffectiveAccess(nil)
	}
	for _, kept := range c.ledger.under(keyOf(record)) {
		if kept.Spec != nil && kept.Contents.Cluster == record.Contents.Cluster {
			return kept.Spec.EffectiveAccess(nil)
		}
	}
	return nil
}

// BackfillAccess notes a cluster's access in those of its snapshots that have none, before its Cluster goes.
func (c *Controller) BackfillAccess(in logicalcluster.Name, cluster state.ID, access *v1alpha1.Access) (err error) {
	for _, record := range c.ledger.in(in) {
		if record.Contents.Cluster == cluster && record.Contents.Access == nil {
			_, failure := c.ledger.change(record, func(r *state.Snapshot) { r.Contents.Access = access })
			err = errors.Join(err, failure)
		}
	}
	return err
}
