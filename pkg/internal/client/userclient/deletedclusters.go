package userclient

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// DeletedClusters returns the client for what the workspace keeps of deleted Clusters.
func (w *Workspace) DeletedClusters() kube.Client[v1alpha1.DeletedCluster] {
	return kube.DeletedClusters.On(w.Client)
}

// ListDeleted returns the DeletedClusters, with the most recent deletion first.
func (w *Workspace) ListDeleted(ctx context.Context) ([]*v1alpha1.DeletedCluster, error) {
	all, err := w.DeletedClusters().List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, errors.New("this installation has no DeletedClusters: ask the operator to upgrade it, and to run slipway install again")
	}
	all = slices.DeleteFunc(all, func(d *v1alpha1.DeletedCluster) bool { return d.DeletionTimestamp != nil || d.Status.DeletedAt == nil })
	slices.SortFunc(all, func(a, b *v1alpha1.DeletedCluster) int { return b.Status.DeletedAt.Compare(a.Status.DeletedAt.Time) })
	return all, err
}

// FindDeleted returns what is kept of the Clusters that have had a name, with the most recent deletion first. The name
// of a DeletedCluster picks that one.
func (w *Workspace) FindDeleted(ctx context.Context, name string) ([]*v1alpha1.DeletedCluster, error) {
	all, err := w.ListDeleted(ctx)
	return slices.DeleteFunc(all, func(d *v1alpha1.DeletedCluster) bool { return d.Status.ClusterName != name && d.Name != name }), err
}

// Undelete has a deleted cluster brought back under a name, and returns its new Cluster.
func (w *Workspace) Undelete(ctx context.Context, kept *v1alpha1.DeletedCluster, name string) (*v1alpha1.Cluster, error) {
	if _, err := w.DeletedClusters().Patch(ctx, kept.Name, annotationPatch(kept, v1alpha1.UndeleteAsAnnotation, &name)); err != nil {
		return nil, err
	}
	answer, err := w.DeletedClusters().Until(ctx, kept.Name, func(d *v1alpha1.DeletedCluster) (bool, error) {
		return d == nil || !metav1.HasAnnotation(d.ObjectMeta, v1alpha1.UndeleteAsAnnotation), nil
	})
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return nil, errors.New(noAnswer + "; the request stands")
	case err != nil:
		return nil, err
	case answer != nil && answer.Status.UndeleteError != "":
		return nil, errors.New(answer.Status.UndeleteError)
	}
	cluster, err := w.Clusters.Get(ctx, name)
	if apierrors.IsNotFound(err) {
		return nil, errors.New("it is no longer kept")
	}
	return cluster, err
}

// Purge deletes a Cluster, and has nothing kept of it.
func (w *Workspace) Purge(ctx context.Context, cluster *v1alpha1.Cluster) error {
	if _, err := w.Clusters.Patch(ctx, cluster.Name, annotationPatch(cluster, v1alpha1.PurgeAnnotation, new("true"))); err != nil {
		return err
	}
	err := w.Clusters.Delete(ctx, cluster.Name, cluster.UID)
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	if cluster.PurgesOnDeletion() {
		return err
	}
	// Otherwise a later, ordinary deletion could not be undone.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	if _, undoErr := w.Clusters.Patch(ctx, cluster.Name, annotationPatch(cluster, v1alpha1.PurgeAnnotation, nil)); undoErr != nil {
		return fmt.Errorf("%w; remove the annotation %s from the Cluster, or its next deletion is final", err, v1alpha1.PurgeAnnotation)
	}
	return err
}

// AwaitPurged returns when a DeletedCluster that has been deleted has gone.
func (w *Workspace) AwaitPurged(ctx context.Context, kept *v1alpha1.DeletedCluster) error {
	_, err := w.DeletedClusters().Until(ctx, kept.Name, func(d *v1alpha1.DeletedCluster) (bool, error) { return d == nil || d.UID != kept.UID, nil })
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s is still being purged: %s", kept.Name, noAnswer)
	}
	return err
}

// annotationPatch returns a merge patch that sets an annotation, or removes it for a nil value. The patch fails on
// another object of that name.
func annotationPatch(obj metav1.Object, key string, value *string) map[string]any {
	return map[string]any{"metadata": map[string]any{"uid": obj.GetUID(), "annotations": map[string]*string{key: value}}}
}
