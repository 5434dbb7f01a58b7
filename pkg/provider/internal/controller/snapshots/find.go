package snapshots

import (
	"errors"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
)

// Find returns a Snapshot's record, or else why that cannot be used. The reason RestoreFailed means that it never can be.
func (c *Controller) Find(object *v1alpha1.Snapshot) (*state.Snapshot, conditions.State) {
	name := object.Name
	if record := c.ledger.of(object); record != nil && !record.MarkedForDeletion && !c.elsewhere(record) {
		return record, conditions.State{}
	}
	if hasFailed(object) {
		return nil, verdict(v1alpha1.ReasonRestoreFailed, fmt.Sprintf("the Snapshot %s has not been taken, and will not be", name))
	}
	message := fmt.Sprintf("waiting for the Snapshot %s", name)
	if ready := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
		message += fmt.Sprintf(": %.300s", ready.Message)
	}
	return nil, verdict(v1alpha1.ReasonSnapshotNotReady, message)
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
