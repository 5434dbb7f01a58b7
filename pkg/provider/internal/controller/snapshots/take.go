package snapshots

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// take gives a Snapshot its record, by copying the cluster that it was asked of.
func (p *pass) take(ctx context.Context, o *one) error {
	if o.DeletionTimestamp != nil {
		return nil
	}
	if !slices.Contains(o.Finalizers, v1alpha1.SnapshotFinalizer) {
		if err := p.patch(ctx, o, objects.Metadata{Finalizers: objects.WithFinalizer(o, v1alpha1.SnapshotFinalizer)}); err != nil {
			return err
		}
	}
	record := &state.Snapshot{ID: state.SnapshotID(p.key.LogicalCluster.String(), string(o.UID)), Owner: p.ownerOf(o), ClusterName: p.key.Name}
	switch {
	case o.record != nil:
		return nil
	case wasTaken(o.Snapshot):
		return p.rediscover(ctx, o, record)
	case hasFailed(o.Snapshot):
		return p.failPermanently(ctx, o, "it could not be taken")
	case p.config.Hosts.MultiHost() && isForExistingCopy(o.Snapshot) && time.Since(o.CreationTimestamp.Time) < kcpTimeout:
		return errWaiting // for its record, from the host that has created it
	}
	if bound, err := p.bind(ctx, o); !bound {
		return err
	}

	obstacle, err := p.copyCluster(ctx, o, record)
	switch {
	case obstacle.Reason == "":
		return err
	case ctx.Err() == nil && p.Barriers.isWaitingFor(p.key, o.UID):
		return errors.Join(err, p.failPermanently(ctx, o, "it could not be taken before its Cluster was deleted or restored: "+obstacle.Message))
	case obstacle.Reason == v1alpha1.ReasonPolicyLimit:
		obstacle.Message += "; it is taken when that allows it"
	}
	return errors.Join(err, p.report(ctx, o, obstacle))
}

// isForExistingCopy reports whether the provider has created a Snapshot for a copy that it has already.
func isForExistingCopy(object *v1alpha1.Snapshot) bool {
	cause := object.Labels[v1alpha1.CauseLabel]
	return cause == v1alpha1.CauseRecovery || cause == v1alpha1.CauseRestore
}

// targetsCluster reports whether a Snapshot is of a Cluster, which may be nil. One that has not been bound yet is of the
// Cluster that had the name when it was created.
func targetsCluster(object *v1alpha1.Snapshot, cluster *v1alpha1.Cluster) bool {
	if cluster == nil || cluster.Name != object.Spec.ClusterName {
		return false
	}
	if uid, bound := object.Annotations[v1alpha1.ClusterUIDAnnotation]; bound {
		return uid == string(cluster.UID)
	}
	return !cluster.CreationTimestamp.After(object.CreationTimestamp.Time)
}

// bind ties a Snapshot to the UID of its Cluster, and reports whether that is the pass's. If the Cluster has gone,
// or there was none, the Snapshot fails for good.
func (p *pass) bind(ctx context.Context, o *one) (bound bool, err error) {
	if o.Annotations[v1alpha1.ClusterUIDAnnotation] != "" && targetsCluster(o.Snapshot, p.cluster) {
		return true, nil
	}
	// Ask kcp: the cached Cluster can be older than the cached Snapshot.
	reading, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	cluster, err := kube.Clusters.On(p.workspace.Client).Get(reading, p.key.Name)
	if err != nil && !kube.IsObjectNotFound(err, p.key.Name) {
		return false, fmt.Errorf("read the Cluster: %w", err)
	}
	if !targetsCluster(o.Snapshot, cluster) {
		return false, p.failPermanently(ctx, o, fmt.Sprintf("the Cluster %s did not exist when this Snapshot was created, or has been deleted since", p.key.Name))
	}
	if err := p.patch(ctx, o, objects.Metadata{Annotations: map[string]string{v1alpha1.ClusterUIDAnnotation: string(cluster.UID)}}); err != nil {
		return false, err
	}
	if !targetsCluster(o.Snapshot, p.cluster) {
		return false, errWaiting // for the cache
	}
	return true, nil
}

// copyCluster takes the snapshot. If it cannot, it returns what is in the way. An error alone is a failure to
// talk to kcp.
func (p *pass) copyCluster(ctx context.Context, o *one, record *state.Snapshot) (obstacle conditions.State, err error) {
	if p.source == nil {
		p.source = p.sourceOf(p.cluster) // it may have served since the pass began
	}
	if p.source == nil {
		return verdict(v1alpha1.ReasonWaitingForCluster, fmt.Sprintf("Cluster %s has no data to copy yet: see its Ready condition", p.key.Name)), nil
	}
	done, err := p.config.Policies.Reserve(ctx, policies.Snapshots, p.key, string(o.UID))
	defer done()
	if policies.IsRefusal(err) {
		return reconcile.StateOf(err), nil
	}
	if err != nil {
		return obstacle, err
	}
	ready := meta.FindStatusCondition(o.Status.Conditions, v1alpha1.ConditionReady)
	if ready == nil || ready.Reason == v1alpha1.ReasonWaitingForCluster || ready.Reason == v1alpha1.ReasonPolicyLimit {
		if err := p.report(ctx, o, verdict(v1alpha1.ReasonTaking, "copying the cluster's data")); err != nil {
			return obstacle, err
		}
	}
	if err := p.write(ctx, record, p.copyOf(ctx, p.source)); err != nil {
		return Explain(err), fmt.Errorf("take %s: %w", o.Name, err)
	}
	slog.Info("took a snapshot", p.config.KCP.LogAttr(p.key), "snapshot", o.Name, "id", record.ID, "bytes", record.Size)
	o.record = record
	if record.Stored {
		return obstacle, nil
	}
	return obstacle, p.report(ctx, o, verdict(v1alpha1.ReasonTaking, "moving the copy to the store"))
}

// hasFailed reports whether a Snapshot has failed for good.
func hasFailed(object *v1alpha1.Snapshot) bool {
	return object.Annotations[v1alpha1.NotTakenAnnotation] == string(object.UID)
}

// failPermanently has a Snapshot fail for good. One that has failed already keeps its first message.
func (p *pass) failPermanently(ctx context.Context, o *one, why string) error {
	if ready := meta.FindStatusCondition(o.Status.Conditions, v1alpha1.ConditionReady); ready == nil || ready.Reason != v1alpha1.ReasonNotTaken {
		if err := p.report(ctx, o, verdict(v1alpha1.ReasonNotTaken, why+"; delete this Snapshot, and create another")); err != nil {
			return err
		}
	}
	if hasFailed(o.Snapshot) {
		return nil
	}
	return p.patch(ctx, o, objects.Metadata{Annotations: map[string]string{v1alpha1.NotTakenAnnotation: string(o.UID)}})
}
