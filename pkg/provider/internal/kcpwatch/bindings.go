package kcpwatch

import (
	"context"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/pkg/internal/kube"
)

// bindingFor returns the workspace's binding that serves a resource, or nil.
func (s *shard) bindingFor(in logicalcluster.Name, resource schema.GroupVersionResource) *apisv1alpha1.APIBinding {
	for _, binding := range s.bindings.list(in) {
		for _, bound := range binding.Status.BoundResources {
			if bound.Group == resource.Group && bound.Resource == resource.Resource {
				return binding
			}
		}
	}
	return nil
}

// Workspace returns a workspace, or nil if it has no binding.
func (c *Cache) Workspace(in logicalcluster.Name) *Workspace {
	for _, s := range c.syncedShards() {
		if len(s.bindings.list(in)) > 0 {
			return s.workspace(in)
		}
	}
	return nil
}

// BoundWorkspaces returns the workspaces that have a binding.
func (c *Cache) BoundWorkspaces() (all []logicalcluster.Name) {
	for _, s := range c.syncedShards() {
		for _, binding := range s.bindings.list("") {
			all = append(all, logicalcluster.From(binding))
		}
	}
	return all
}

// FindWorkspace takes a path or a logical cluster's name. It returns nil unless that workspace is bound, and can have
// Snapshots.
func (c *Cache) FindWorkspace(pathOrName string) (logicalcluster.Name, *Workspace) {
	for _, s := range c.syncedShards() {
		for _, binding := range s.bindings.list("") {
			name := logicalcluster.From(binding)
			workspace := s.workspace(name)
			usable := binding.DeletionTimestamp == nil && s.bindingFor(name, kube.Snapshots.Resource) == binding
			if usable && (name.String() == pathOrName || workspace.Path == pathOrName) {
				return name, workspace
			}
		}
	}
	return "", nil
}

// BindingsSynced is HasSynced for the bindings alone. Once the last binding has gone, kcp serves none of the export's
// kinds, and a new provider's other informers never sync.
func (c *Cache) BindingsSynced(endpoint string) bool {
	return c.shardSatisfies(endpoint, func(s *shard) bool { return s.bindings.hasSynced() })
}

// IsUnbound reports whether a workspace that was served at endpoint has no binding now. It is false until the bindings
// there have synced.
func (c *Cache) IsUnbound(endpoint string, in logicalcluster.Name) bool {
	return c.shardSatisfies(endpoint, func(s *shard) bool {
		return s.bindings.hasSynced() && len(s.bindings.list(in)) == 0
	})
}

// IsUnbinding reports whether a workspace, or its binding, is being deleted. It asks kcp before it says no, because the
// cache can show an object's deletion before that of the binding that has caused it.
func (c *Cache) IsUnbinding(ctx context.Context, in logicalcluster.Name) (bool, error) {
	for _, s := range c.syncedShards() {
		binding := s.bindingFor(in, kube.Snapshots.Resource)
		if binding == nil {
			continue
		}
		client := s.workspace(in).Client
		deleting, err := isDeletedOrDeleting(kube.APIBindings.On(client).Get(ctx, binding.Name))
		if deleting || err != nil || s.logicalClusters.get(in, "", corev1alpha1.LogicalClusterName) == nil {
			return deleting, err
		}
		return isDeletedOrDeleting(kube.LogicalClusters.On(client).Get(ctx, corev1alpha1.LogicalClusterName))
	}
	return true, nil
}

// isDeletedOrDeleting takes the result of a Get. An object whose workspace has gone is Forbidden.
func isDeletedOrDeleting(obj metav1.Object, err error) (bool, error) {
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return true, nil
	}
	return err == nil && obj.GetDeletionTimestamp() != nil, err
}
