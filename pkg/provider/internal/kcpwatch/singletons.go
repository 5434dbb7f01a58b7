package kcpwatch

import (
	"slices"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// bindingOf returns the workspace's binding that serves a kind, or nil.
func (s *shard) bindingOf(in logicalcluster.Name, kind schema.GroupVersionResource) *apisv1alpha1.APIBinding {
	for _, binding := range s.bindings.list(in) {
		if slices.ContainsFunc(binding.Status.BoundResources, func(r apisv1alpha1.BoundAPIResource) bool {
			return r.Group == kind.Group && r.Resource == kind.Resource
		}) {
			return binding
		}
	}
	return nil
}

// Catalog returns a workspace's cached Catalog, or nil, and the workspace if its binding can have one.
func (c *Cache) Catalog(in logicalcluster.Name) (*v1alpha1.Catalog, *Workspace) {
	for _, s := range c.syncedShards() {
		if binding := s.bindingOf(in, kube.Catalogs.Resource); binding != nil && binding.DeletionTimestamp == nil {
			return s.catalogs.get(in, "", v1alpha1.CatalogName), s.workspace(in)
		}
	}
	return nil, nil
}

// Vault returns a workspace's cached Vault, the binding that serves that kind, and the workspace.
// None may be changed. Either of the first two can be nil, and the last is if both are.
func (c *Cache) Vault(in logicalcluster.Name) (*v1alpha1.Vault, *apisv1alpha1.APIBinding, *Workspace) {
	for _, s := range c.syncedShards() {
		if vault, binding := s.vaults.get(in, "", v1alpha1.VaultName), s.bindingOf(in, kube.Vaults.Resource); vault != nil || binding != nil {
			return vault, binding, s.workspace(in)
		}
	}
	return nil, nil, nil
}

// Workspace returns a workspace, or nil if the cache has no binding in it.
func (c *Cache) Workspace(in logicalcluster.Name) *Workspace {
	for _, s := range c.syncedShards() {
		if len(s.bindings.list(in)) > 0 {
			return s.workspace(in)
		}
	}
	return nil
}

// BoundWorkspaces returns the workspaces that have a binding in the cache.
func (c *Cache) BoundWorkspaces() []logicalcluster.Name {
	var all []logicalcluster.Name
	for _, s := range c.syncedShards() {
		for _, binding := range s.bindings.list("") {
			all = append(all, logicalcluster.From(binding))
		}
	}
	return all
}

// BindingsSynced is Settled for the bindings alone. Once the last of them has gone, kcp serves none of
// the export's kinds, and the rest of a new cache never fills.
func (c *Cache) BindingsSynced(endpoint string) bool {
	return c.shardSatisfies(endpoint, func(s *shard) bool { return s.bindings.hasSynced() })
}

// IsUnbound reports whether a workspace, which endpoint has served, has no binding now. It is false until that can be
// told.
func (c *Cache) IsUnbound(endpoint string, in logicalcluster.Name) bool {
	return c.shardSatisfies(endpoint, func(s *shard) bool { return s.bindings.hasSynced() && len(s.bindings.list(in)) == 0 })
}
