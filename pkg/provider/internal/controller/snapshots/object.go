package snapshots

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// wasTaken reports whether a Snapshot has had data. Like hasFailed, it compares an annotation with the object's own
// UID, so a copy of the manifest counts as a new request.
func wasTaken(object *v1alpha1.Snapshot) bool {
	return object.Annotations[v1alpha1.ProvisionedAnnotation] == string(object.UID)
}

// hasFailed reports whether a Snapshot has failed permanently.
func hasFailed(object *v1alpha1.Snapshot) bool {
	return object.Annotations[v1alpha1.NotTakenAnnotation] == string(object.UID)
}

// recordOwner returns a Snapshot as the owner of a record.
func recordOwner(workspace *kcpwatch.Workspace, object *v1alpha1.Snapshot) state.Owner {
	return state.Owner{
		LogicalCluster: logicalcluster.From(object).String(),
		UID:            string(object.UID),
		Name:           object.Name,
		Workspace:      workspace.Path,
		Endpoint:       workspace.Endpoint,
	}
}

// causeOf returns why the provider has created a Snapshot, or "" if a user has.
func causeOf(object *v1alpha1.Snapshot) string { return object.Labels[v1alpha1.CauseLabel] }

// readyOf returns a Snapshot's Ready condition, or the zero State.
func readyOf(object *v1alpha1.Snapshot) conditions.State {
	if ready := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
		return conditions.State{Reason: ready.Reason, Message: ready.Message}
	}
	return conditions.State{}
}

// targetsCluster reports whether a Snapshot is of a Cluster, which may be nil. A Snapshot that has not been bound yet
// is of the Cluster that had the name when the Snapshot was created.
func targetsCluster(object *v1alpha1.Snapshot, cluster *v1alpha1.Cluster) bool {
	if cluster == nil || cluster.Name != object.Spec.ClusterName {
		return false
	}
	if uid, bound := object.Annotations[v1alpha1.ClusterUIDAnnotation]; bound {
		return uid == string(cluster.UID)
	}
	return !cluster.CreationTimestamp.After(object.CreationTimestamp.Time)
}

// isPendingRestoreSource reports whether a Cluster is waiting to be cloned or restored from a Snapshot.
func isPendingRestoreSource(cache *kcpwatch.Cache, object *v1alpha1.Snapshot) bool {
	finalReasons := []string{v1alpha1.ReasonRestored, v1alpha1.ReasonRestoreSkipped, v1alpha1.ReasonRestoreFailed}
	return slices.ContainsFunc(cache.Clusters(logicalcluster.From(object)), func(c *v1alpha1.Cluster) bool {
		restored := meta.FindStatusCondition(c.Status.Conditions, v1alpha1.ConditionRestored)
		finished := restored != nil && restored.ObservedGeneration == c.Generation &&
			slices.Contains(finalReasons, restored.Reason)
		return cmp.Or(c.Spec.Restore.Snapshot, c.Spec.From.Snapshot) == object.Name && !finished
	})
}

// createObject creates a Snapshot for a cluster's owner, who may be "", unless one of that name exists. cluster is
// empty for data that was imported.
func createObject(ctx context.Context, workspace *kcpwatch.Workspace, name, cluster, owner, cause string) error {
	annotations := objects.OwnerAnnotations(owner)
	if owner != "" { // someone else's Cluster may have the name by the time that the snapshot is taken
		annotations[v1alpha1.SameOwnerAnnotation] = "true"
	}
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	_, err := kube.Snapshots.On(workspace.Client).Create(ctx, &v1alpha1.Snapshot{
		ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Labels:      map[string]string{v1alpha1.CauseLabel: cause},
			Annotations: annotations,
			Finalizers:  []string{v1alpha1.SnapshotFinalizer},
		},
		Spec: v1alpha1.SnapshotSpec{ClusterName: cluster, Imported: cluster == ""},
	})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("kcp refuses the Snapshot %s: %w", name, err)
	}
	return nil
}
