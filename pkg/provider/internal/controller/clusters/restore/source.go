package restore

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// snapshotGracePeriod is how long a restore or a clone waits for a Snapshot that does not exist, because a set of
// manifests can create the two in either order. A Snapshot that gets the name later is not the one that was meant.
const snapshotGracePeriod = time.Minute

// SourceName returns the name of the Snapshot that a Cluster's spec asks for, if any.
func SourceName(s *scope.Scope) string {
	return cmp.Or(s.Cluster.Spec.Restore.Snapshot, s.Cluster.Spec.From.Snapshot)
}

// snapshotRef identifies the Snapshot that a request means.
type snapshotRef struct {
	name string
	// uid is empty until the Snapshot has been found. While it is empty, the Snapshot has to be created by deadline.
	uid      types.UID
	deadline time.Time
}

// matches reports whether a Snapshot of that name, which may be nil, is the one that is meant.
func (ref snapshotRef) matches(object *v1alpha1.Snapshot, now time.Time) bool {
	switch {
	case object == nil || object.DeletionTimestamp != nil:
		return false
	case ref.uid != "":
		return object.UID == ref.uid
	}
	return now.Before(ref.deadline) || !object.CreationTimestamp.After(ref.deadline)
}

// findSnapshot returns the Snapshot that ref means. Its error has the reason RestoreFailed if there will never be one.
func findSnapshot(ctx context.Context, s *scope.Scope, ref snapshotRef) (*v1alpha1.Snapshot, error) {
	now := time.Now()
	if object := s.Host.KCP.Cache.Snapshot(s.Key.LogicalCluster, ref.name); ref.matches(object, now) {
		if !v1alpha1.MayUse(s.Cluster, object) {
			return nil, reconcile.Stalled(v1alpha1.ReasonRestoreFailed, "the Snapshot %s has another owner", ref.name)
		}
		return object, nil
	}
	if ref.uid == "" && now.Before(ref.deadline) {
		s.RequeueAfter(ref.deadline.Sub(now))
		return nil, reconcile.Waiting(v1alpha1.ReasonSnapshotNotFound,
			"there is no Snapshot %s in this workspace: see kubectl get snapshots", ref.name)
	}
	// Only kcp itself can say that it does not exist.
	object, err := kube.Snapshots.On(s.Workspace.Client).Get(ctx, ref.name)
	switch {
	case ref.matches(object, now), err != nil && !kube.IsObjectNotFound(err, ref.name):
		s.RequeueAfter(retryDelay)
		return nil, reconcile.Waiting(v1alpha1.ReasonSnapshotNotReady, "waiting for the Snapshot %s", ref.name)
	case ref.uid != "":
		return nil, reconcile.Stalled(v1alpha1.ReasonRestoreFailed, "the Snapshot %s has been deleted", ref.name)
	}
	return nil, reconcile.Stalled(v1alpha1.ReasonRestoreFailed,
		"the Snapshot %s does not exist, or was not created within a minute of the request", ref.name)
}

// usableRecord returns the record of a Snapshot that has been taken, and has the cluster's address ranges.
func (r *Restorer) usableRecord(s *scope.Scope, object *v1alpha1.Snapshot) (*state.Snapshot, error) {
	record, err := r.snapshots.Sources.Find(object)
	if err != nil {
		return nil, err
	}
	if n := record.Contents.Networking(); n != s.Cluster.Spec.Networking {
		return nil, reconcile.Stalled(v1alpha1.ReasonNetworkingMismatch,
			"the Snapshot %s needs a Cluster that is created with "+
				"spec.networking {podCIDR: %s, serviceCIDR: %s, dnsDomain: %s, cni: %s}",
			object.Name, n.PodCIDR, n.ServiceCIDR, n.DNSDomain, n.CNI)
	}
	return record, nil
}
