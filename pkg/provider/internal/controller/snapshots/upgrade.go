package snapshots

import (
	"context"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// maxUpgradeSnapshotAge is how old the snapshot from before an upgrade may be.
const maxUpgradeSnapshotAge = 5 * time.Minute

// BeforeUpgrade has a snapshot taken of a cluster, for the current generation of its spec. It returns nil once that is
// in the store, and until then a waiting error with a reason for the UpToDate condition.
func (sc *Scheduler) BeforeUpgrade(
	ctx context.Context, workspace *kcpwatch.Workspace, cluster *v1alpha1.Cluster, id state.ID, to string,
) error {
	// A snapshot that has waited long for the store is taken again, but only once: a large one may never be fresh.
	for _, retaken := range []bool{false, true} {
		suffix := state.SnapshotID(string(cluster.UID), fmt.Sprint(cluster.Generation, retaken))
		name := fmt.Sprintf("%s-before-upgrade-%.6s", cluster.Name, suffix)
		object := sc.cache.Snapshot(logicalcluster.From(cluster), name)
		if object == nil {
			err := createObject(ctx, workspace, name, cluster.Name, v1alpha1.OwnerOf(cluster), v1alpha1.CauseUpgrade)
			return waitingForSnapshot(name, to, err)
		}
		record := sc.records.ForObject(object)
		if record == nil || !record.Stored || record.Damaged || record.Contents.Cluster != id {
			return waitingForSnapshot(name, to, checkProgress(object))
		}
		if time.Since(record.Contents.Taken) < maxUpgradeSnapshotAge {
			break
		}
	}
	return nil
}

func waitingForSnapshot(name, to string, failure error) error {
	if failure != nil {
		return reconcile.Waiting(v1alpha1.ReasonSnapshotFailed, "%s waits for a snapshot, and %v", to, failure)
	}
	return reconcile.Waiting(v1alpha1.ReasonUpdating, "taking the Snapshot %s, before %s", name, to)
}
