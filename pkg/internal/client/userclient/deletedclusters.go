package userclient

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

// DeletedClusterClient lists and undeletes the deleted Clusters whose data is still kept.
type DeletedClusterClient struct {
	kindClient[v1alpha1.DeletedCluster]
}

// ListRecoverable returns the DeletedClusters that can be undeleted, most recently deleted first.
func (c DeletedClusterClient) ListRecoverable(ctx context.Context) ([]*v1alpha1.DeletedCluster, error) {
	all, err := c.List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, errors.New("this installation has no DeletedClusters: " +
			"ask the operator to upgrade it, and to run slipway install again")
	}
	all = slices.DeleteFunc(all, func(d *v1alpha1.DeletedCluster) bool {
		return d.DeletionTimestamp != nil || d.Status.DeletedAt == nil
	})
	slices.SortFunc(all, func(a, b *v1alpha1.DeletedCluster) int {
		return b.Status.DeletedAt.Compare(a.Status.DeletedAt.Time)
	})
	return all, err
}

// Find is ListRecoverable for one name.
func (c DeletedClusterClient) Find(ctx context.Context, name string) ([]*v1alpha1.DeletedCluster, error) {
	all, err := c.ListRecoverable(ctx)
	return DeletedClustersNamed(all, name), err
}

// DeletedClustersNamed returns those that match a name, which is either a former Cluster's or a DeletedCluster's own.
func DeletedClustersNamed(all []*v1alpha1.DeletedCluster, name string) []*v1alpha1.DeletedCluster {
	return slices.DeleteFunc(slices.Clone(all), func(d *v1alpha1.DeletedCluster) bool {
		return d.Status.ClusterName != name && d.Name != name
	})
}

// Undelete asks the provider to bring a deleted cluster back under a name, and returns the new Cluster.
func (c DeletedClusterClient) Undelete(
	ctx context.Context, deleted *v1alpha1.DeletedCluster, name string,
) (*v1alpha1.Cluster, error) {
	if _, err := c.Patch(ctx, deleted.Name, annotationPatch(deleted, v1alpha1.UndeleteAsAnnotation, name)); err != nil {
		return nil, err
	}

	latest, err := c.WaitFor(ctx, deleted.Name, func(latest *v1alpha1.DeletedCluster) (bool, error) {
		return latest == nil || !metav1.HasAnnotation(latest.ObjectMeta, v1alpha1.UndeleteAsAnnotation), nil
	})
	switch {
	case timedOut(err):
		return nil, fmt.Errorf("%w; the request stays pending", errNoAnswer)
	case err != nil:
		return nil, err
	case latest != nil && latest.Status.UndeleteError != "":
		return nil, errors.New(latest.Status.UndeleteError)
	}

	cluster, err := c.workspace.Clusters.Get(ctx, name)
	if apierrors.IsNotFound(err) {
		return nil, errors.New("its data is no longer kept")
	}
	return cluster, err
}

// WaitForDeletion waits until the provider has purged a DeletedCluster that the user has deleted.
func (c DeletedClusterClient) WaitForDeletion(ctx context.Context, deleted *v1alpha1.DeletedCluster) error {
	_, err := c.waitUntilGone(ctx, deleted)
	if timedOut(err) {
		return fmt.Errorf("%s is still being purged: %w", deleted.Name, errNoAnswer)
	}
	return err
}
