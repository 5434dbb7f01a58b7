package userclient

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
)

// ClusterClient reads, changes and waits for Clusters.
type ClusterClient struct{ kindClient[v1alpha1.Cluster] }

// NotFoundError returns the error to show a user who names a Cluster that does not exist.
func (c ClusterClient) NotFoundError(name string) error {
	return fmt.Errorf("there is no Cluster %q in %s: see kubectl slipway list", name, c.workspace.Path)
}

// Purge deletes a Cluster together with its data, so that it cannot be undeleted.
func (c ClusterClient) Purge(ctx context.Context, cluster *v1alpha1.Cluster) error {
	if _, err := c.Patch(ctx, cluster.Name, annotationPatch(cluster, v1alpha1.PurgeAnnotation, "true")); err != nil {
		return err
	}

	err := c.Delete(ctx, cluster.Name, cluster.UID)
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}

	// If the annotation that was just added stayed, a later ordinary deletion could not be undone.
	if !cluster.PurgesOnDeletion() && c.removePurgeAnnotation(ctx, cluster) != nil {
		return fmt.Errorf("%w; remove the annotation %s from the Cluster, or its next deletion is final",
			err, v1alpha1.PurgeAnnotation)
	}
	return err
}

// removePurgeAnnotation lets a Cluster's deletion be undone again. It sends its patch even if ctx has ended.
func (c ClusterClient) removePurgeAnnotation(ctx context.Context, cluster *v1alpha1.Cluster) error {
	ctx, cancel := detachedContext(ctx)
	defer cancel()
	_, err := c.Patch(ctx, cluster.Name, annotationPatch(cluster, v1alpha1.PurgeAnnotation, nil))
	return err
}

// Roll requests a restart of the control plane on the other slot, and returns the updated Cluster.
func (c ClusterClient) Roll(ctx context.Context, name string) (*v1alpha1.Cluster, error) {
	return c.Patch(ctx, name, patch{"spec": patch{"restartedAt": time.Now().UTC().Format(time.RFC3339Nano)}})
}

// patchSpec applies a merge patch to a Cluster's spec. The patch includes the UID, which is immutable, so it fails on
// another Cluster of the same name.
func (c ClusterClient) patchSpec(
	ctx context.Context, cluster *v1alpha1.Cluster, spec patch,
) (*v1alpha1.Cluster, error) {
	return c.Patch(ctx, cluster.Name, patch{"metadata": patch{"uid": cluster.UID}, "spec": spec})
}
