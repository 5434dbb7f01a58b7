package snapshots

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
)

// reserve is Policies.Reserve for a Snapshot.
func (r *reconciler) reserve(ctx context.Context, s *snapshotScope) (done func(), err error) {
	if s.refusal != nil {
		return func() {}, s.refusal
	}
	done, err = r.Policies.Reserve(ctx, policies.Snapshots, s.key, string(s.object.UID))
	if policies.IsRefusal(err) {
		s.refusal = err
	}
	return done, err
}

// checkDisk is Policies.CheckDisk for a Snapshot.
func (r *reconciler) checkDisk(ctx context.Context, s *snapshotScope) error {
	if s.diskRefusal != nil {
		return s.diskRefusal
	}
	err := r.Policies.CheckDisk(ctx, s.key)
	if policies.IsRefusal(err) {
		s.diskRefusal = err
	}
	return err
}

// snapshotHolders lists the snapshots that count toward maxSnapshots. Undo snapshots and deleted clusters do not.
func (r *reconciler) snapshotHolders(in logicalcluster.Name) map[string]policies.Holder {
	holders := map[string]policies.Holder{}
	for _, record := range r.recordsIn(in) {
		if !record.MarkedForDeletion && !record.Recoverable() && !isUndo(record) {
			holders[record.Owner.UID] = r.holderFor(record)
		}
	}
	return holders
}

// diskHolders lists the snapshots that count toward maxDiskMB, which are all that are kept, in whichever store.
func (r *reconciler) diskHolders(in logicalcluster.Name) map[string]policies.Holder {
	holders := map[string]policies.Holder{}
	for _, record := range r.recordsIn(in) {
		if !record.MarkedForDeletion {
			holders["snapshot/"+string(record.ID)] = r.holderFor(record)
		}
	}
	return holders
}

func (r *reconciler) recordsIn(workspace logicalcluster.Name) []*state.Snapshot {
	if workspace.Empty() {
		return r.records.All()
	}
	return r.records.InWorkspace(workspace)
}

func (r *reconciler) holderFor(record *state.Snapshot) policies.Holder {
	key := records.KeyOf(record)
	return policies.Holder{
		LogicalCluster: key.LogicalCluster, OnOtherHost: !r.Hosts.OwnsCluster(key), Bytes: record.Size,
	}
}
