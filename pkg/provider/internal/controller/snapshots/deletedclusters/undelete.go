package deletedclusters

import (
	"context"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// An undelete has three steps, each of which can be run again:
//
//  1. The record gets the name of the only Cluster that may take its data.
//  2. That Cluster is created, with the last spec and an annotation that names the DeletedCluster.
//  3. The reconciler of Clusters loads the data, discards the record, and removes the annotation.

// refuse returns an error that is shown in status.undeleteError, and is not retried. Its reason is shown nowhere.
func refuse(format string, args ...any) error { return reconcile.Stalled("Refused", format, args...) }

// undelete takes the first two steps.
func (c *Controller) undelete(ctx context.Context, s *scope, name string) error {
	if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
		return refuse("%.100q cannot be a Cluster's name: %s", name, problems[0])
	}
	clusters := kube.Clusters.On(s.workspace.Client)
	if earlier := s.record.Undelete.Name; earlier != "" {
		cluster, err := clusters.Get(ctx, earlier)
		if err != nil && !kube.IsObjectNotFound(err, earlier) {
			return err
		}
		if IsUndeletedFrom(cluster, s.record) {
			if earlier == name && cluster.DeletionTimestamp == nil {
				return nil
			}
			return refuse("it is being undeleted as the Cluster %s", earlier)
		}
	}

	record, err := c.data.Records.Update(s.record, func(r *state.Snapshot) {
		// A Placement's epoch only counts changes of host, so the Unix time is above any that the cluster has had.
		r.Undelete = state.Undelete{Name: name, Epoch: time.Now().Unix()}
	})
	if err != nil {
		return err
	}
	if !record.IsDeletedCluster() {
		return refuse("it is no longer kept")
	}

	cluster := &v1alpha1.Cluster{Spec: *record.Spec.DeepCopy()}
	cluster.Spec.TTL = nil
	cluster.Name = name
	cluster.Labels = record.Last.Labels
	cluster.Annotations = objects.OwnerAnnotations(v1alpha1.OwnerOf(s.object))
	cluster.Annotations[v1alpha1.UndeletedFromAnnotation] = objectName(record)
	_, err = clusters.Create(ctx, cluster)
	switch {
	case apierrors.IsAlreadyExists(err):
		return refuse("there is a Cluster %s: delete that, or undelete under another name, as with --name", name)
	case apierrors.IsInvalid(err), apierrors.IsForbidden(err), apierrors.IsBadRequest(err):
		return refuse("kcp refuses the Cluster: %v", err)
	}
	return err
}

// IsUndeletedFrom reports whether a Cluster, which may be nil, is to get a record's data.
func IsUndeletedFrom(cluster *v1alpha1.Cluster, record *state.Snapshot) bool {
	return cluster != nil && cluster.Name == record.Undelete.Name &&
		cluster.Annotations[v1alpha1.UndeletedFromAnnotation] == objectName(record)
}

// Find returns the record whose data a Cluster is to get. It returns nil if that record is no longer kept, or is meant
// for another Cluster.
func (c *Controller) Find(cluster *v1alpha1.Cluster) *state.Snapshot {
	name, undeleted := cluster.Annotations[v1alpha1.UndeletedFromAnnotation]
	if !undeleted {
		return nil
	}
	record := c.data.Records.ForDeletedCluster(kcpwatch.Key{LogicalCluster: logicalcluster.From(cluster), Name: name})
	if record == nil || !IsUndeletedFrom(cluster, record) {
		return nil
	}
	return record
}
