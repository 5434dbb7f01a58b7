package snapshots

import (
	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
)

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
	return policies.Holder{LogicalCluster: key.LogicalCluster, OnOtherHost: !r.Hosts.OwnsCluster(key), Bytes: record.Size}
}
