package kcpwatch

import (
	"context"
	"slices"

	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// Snapshots returns the cached Snapshots that name a Cluster, that Cluster or nil, and their workspace,
// which is nil if there is neither. None may be changed.
func (c *Cache) Snapshots(key Key) ([]*v1alpha1.Snapshot, *v1alpha1.Cluster, *Workspace) {
	for _, s := range c.syncedShards() {
		snapshots, cluster := naming(s.snapshots.list(key.LogicalCluster), key), s.clusters.get(key.LogicalCluster, "", key.Name)
		if cluster != nil || len(snapshots) > 0 {
			return snapshots, cluster, s.workspace(key.LogicalCluster)
		}
	}
	return nil, nil, nil
}

// Snapshot returns a cached Snapshot, or nil. It may not be changed.
func (c *Cache) Snapshot(in logicalcluster.Name, name string) *v1alpha1.Snapshot {
	for _, s := range c.syncedShards() {
		if found := s.snapshots.get(in, "", name); found != nil {
			return found
		}
	}
	return nil
}

// KeysWithSnapshots returns the keys that have Snapshots or a schedule, some of them more than once.
func (c *Cache) KeysWithSnapshots() (keys []Key) {
	for _, s := range c.syncedShards() {
		scheduled := slices.DeleteFunc(s.clusters.list(""), func(c *v1alpha1.Cluster) bool { return c.Spec.Snapshots.Schedule == "" })
		keys = slices.Concat(keys, clustersOf(s.snapshots.list("")), clustersOf(scheduled))
	}
	return keys
}

// DeletedClusters returns a workspace's cached DeletedClusters, which may not be changed. The workspace is nil until
// that cache has filled.
func (c *Cache) DeletedClusters(in logicalcluster.Name) ([]*v1alpha1.DeletedCluster, *Workspace) {
	for _, s := range c.syncedShards() {
		if found := s.deleted.list(in); s.deleted.hasSynced() && (len(found) > 0 || s.bindingOf(in, kube.DeletedClusters.Resource) != nil) {
			return found, s.workspace(in)
		}
	}
	return nil, nil
}

// IsUnbinding reports whether a workspace, or its binding, is being deleted. Before it says no, it asks kcp: the cache
// can show the deletion of an object before that of the binding that has caused it.
func (c *Cache) IsUnbinding(ctx context.Context, in logicalcluster.Name) (bool, error) {
	for _, s := range c.syncedShards() {
		cached := s.bindingOf(in, kube.Snapshots.Resource)
		if cached == nil {
			continue
		}
		workspace := s.workspace(in)
		leaving, err := isDeletedOrDeleting(kube.APIBindings.On(workspace.Client).Get(ctx, cached.Name))
		if leaving || err != nil || s.logicalClusters.get(in, "", corev1alpha1.LogicalClusterName) == nil {
			return leaving, err
		}
		return isDeletedOrDeleting(kube.LogicalClusters.On(workspace.Client).Get(ctx, corev1alpha1.LogicalClusterName))
	}
	return true, nil
}

// isDeletedOrDeleting reports whether a read has found an object being deleted, or gone with its workspace.
func isDeletedOrDeleting(obj metav1.Object, err error) (bool, error) {
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return true, nil
	}
	return err == nil && obj.GetDeletionTimestamp() != nil, err
}

// FindWorkspace returns the workspace of a path or a logical cluster's name, or nil if none is bound and can have
// Snapshots.
func (c *Cache) FindWorkspace(pathOrName string) (logicalcluster.Name, *Workspace) {
	for _, s := range c.syncedShards() {
		for _, binding := range s.bindings.list("") {
			name := logicalcluster.From(binding)
			if found := s.workspace(name); (name.String() == pathOrName || found.Path == pathOrName) &&
				binding.DeletionTimestamp == nil && s.bindingOf(name, kube.Snapshots.Resource) == binding {
				return name, found
			}
		}
	}
	return "", nil
}
