package snapshots

import (
	"errors"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// Sources tells clones and restores about the snapshots that they start from.
type Sources struct {
	cache   *kcpwatch.Cache
	records *records.Store
}

// Find returns a Snapshot's record. If the snapshot can never be used, the error is stalled with the reason
// RestoreFailed. If it cannot be used yet, the error is waiting.
func (s *Sources) Find(object *v1alpha1.Snapshot) (*state.Snapshot, error) {
	record := s.records.ForObject(object)
	if record != nil && !record.MarkedForDeletion && !s.records.IsOnOtherHost(record) {
		return record, nil
	}
	if hasFailed(object) {
		return nil, reconcile.Stalled(v1alpha1.ReasonRestoreFailed,
			"the Snapshot %s has not been taken, and will not be", object.Name)
	}
	var detail string
	if ready := readyOf(object); ready.Reason != "" {
		detail = fmt.Sprintf(": %.300s", ready.Message)
	}
	return nil, reconcile.Waiting(v1alpha1.ReasonSnapshotNotReady, "waiting for the Snapshot %s%s", object.Name, detail)
}

// AccessOf returns the access that a clone of a snapshot inherits. A snapshot from the first release records none, so
// its source's current access is used. AccessOf returns nil if that source has gone too.
func (s *Sources) AccessOf(record *state.Snapshot) *v1alpha1.Access {
	if record.Contents.Access != nil {
		return record.Contents.Access
	}
	key := records.KeyOf(record)
	if source, _, _ := s.cache.Cluster(key); source != nil && !source.CreationTimestamp.After(record.Contents.Taken) {
		return source.Spec.EffectiveAccess(nil)
	}
	for _, deleted := range s.records.ForCluster(key) {
		if deleted.Spec != nil && deleted.Contents.Cluster == record.Contents.Cluster {
			return deleted.Spec.EffectiveAccess(nil)
		}
	}
	return nil
}

// BackfillAccess records a cluster's access in those of its snapshots that have none, before its Cluster goes.
func (s *Sources) BackfillAccess(workspace logicalcluster.Name, cluster state.ID, access *v1alpha1.Access) (all error) {
	for _, record := range s.records.InWorkspace(workspace) {
		if record.Contents.Cluster == cluster && record.Contents.Access == nil {
			_, err := s.records.Update(record, func(r *state.Snapshot) { r.Contents.Access = access })
			all = errors.Join(all, err)
		}
	}
	return all
}
