package snapshots

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// An undelete has three steps, each of which can be run again:
//
//  1. The record notes the name of the one Cluster that may take it.
//  2. That Cluster is created, with the last spec and an annotation that names the DeletedCluster.
//  3. The controller of Clusters loads the data, discards the record, and removes the annotation.

// undeleteRefusal is why an undelete cannot be done as it was asked. It is told to the user, and not tried again.
type undeleteRefusal struct{ error }

// isUndeletedFrom reports whether a Cluster, which may be nil, is to have a record's data.
func isUndeletedFrom(cluster *v1alpha1.Cluster, record *state.Snapshot) bool {
	return cluster != nil && cluster.Name == record.Undelete.Name && cluster.Annotations[v1alpha1.UndeletedFromAnnotation] == objectName(record)
}

// undelete takes the first two steps.
func (d *DeletedClusters) undelete(ctx context.Context, workspace *kcpwatch.Workspace, record *state.Snapshot, name string) error {
	if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
		return undeleteRefusal{fmt.Errorf("%.100q cannot be a Cluster's name: %s", name, problems[0])}
	}
	clusters := kube.Clusters.On(workspace.Client)
	if earlier := record.Undelete.Name; earlier != "" {
		cluster, err := clusters.Get(ctx, earlier)
		switch {
		case err != nil && !kube.IsObjectNotFound(err, earlier):
			return err
		case isUndeletedFrom(cluster, record) && earlier == name && cluster.DeletionTimestamp == nil:
			return nil
		case isUndeletedFrom(cluster, record):
			return undeleteRefusal{fmt.Errorf("it is being undeleted as the Cluster %s", earlier)}
		}
	}

	record, err := d.ledger.change(record, func(r *state.Snapshot) {
		// An epoch only counts changes of host, so the Unix time is above any that the cluster has had.
		r.Undelete = state.Undelete{Name: name, Epoch: time.Now().Unix()}
	})
	if err != nil {
		return err
	}
	if !record.IsDeletedCluster() {
		return undeleteRefusal{errors.New("it is no longer kept")}
	}
	cluster := &v1alpha1.Cluster{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{v1alpha1.UndeletedFromAnnotation: objectName(record)}},
		Spec:       *record.Spec.DeepCopy(),
	}
	cluster.Spec.TTL = nil
	cluster.Labels = record.Last.Labels
	switch _, err := clusters.Create(ctx, cluster); {
	case apierrors.IsAlreadyExists(err):
		return undeleteRefusal{fmt.Errorf("there is a Cluster %s: delete that, or undelete under another name, as with --name", name)}
	case apierrors.IsInvalid(err), apierrors.IsForbidden(err), apierrors.IsBadRequest(err):
		return undeleteRefusal{fmt.Errorf("kcp refuses the Cluster: %w", err)}
	default:
		return err
	}
}

// Find returns the record whose data a Cluster is to have, or nil if that is not kept, or is not for this Cluster.
func (d *DeletedClusters) Find(cluster *v1alpha1.Cluster) *state.Snapshot {
	name, undeleted := cluster.Annotations[v1alpha1.UndeletedFromAnnotation]
	if !undeleted {
		return nil
	}
	if record := d.records(logicalcluster.From(cluster))[name]; record != nil && isUndeletedFrom(cluster, record) {
		return record
	}
	return nil
}
