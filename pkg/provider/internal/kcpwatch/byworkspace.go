package kcpwatch

import (
	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// Clusters returns the Clusters of a workspace, or of all workspaces if the name is empty.
func (c *Cache) Clusters(in logicalcluster.Name) (all []*v1alpha1.Cluster) {
	for _, s := range c.syncedShards() {
		all = append(all, s.clusters.list(in)...)
	}
	return all
}

// Credentials returns the Credentials of a workspace, or of all workspaces if the name is empty.
func (c *Cache) Credentials(in logicalcluster.Name) (all []*v1alpha1.Credential) {
	for _, s := range c.syncedShards() {
		all = append(all, s.credentials.list(in)...)
	}
	return all
}

// Snapshot returns a Snapshot, or nil.
func (c *Cache) Snapshot(in logicalcluster.Name, name string) *v1alpha1.Snapshot {
	for _, s := range c.syncedShards() {
		if found := s.snapshots.get(in, "", name); found != nil {
			return found
		}
	}
	return nil
}

// Catalog returns a workspace's Catalog, or nil. It returns the workspace too, unless that cannot have a Catalog.
func (c *Cache) Catalog(in logicalcluster.Name) (*v1alpha1.Catalog, *Workspace) {
	for _, s := range c.syncedShards() {
		if binding := s.bindingFor(in, kube.Catalogs.Resource); binding != nil && binding.DeletionTimestamp == nil {
			return s.catalogs.get(in, "", v1alpha1.CatalogName), s.workspace(in)
		}
	}
	return nil, nil
}

// Quota is like Catalog. The workspace is also nil until the informer of WorkspaceQuotas has synced.
func (c *Cache) Quota(in logicalcluster.Name) (*v1alpha1.WorkspaceQuota, *Workspace) {
	for _, s := range c.syncedShards() {
		binding := s.bindingFor(in, kube.WorkspaceQuotas.Resource)
		if binding != nil && binding.DeletionTimestamp == nil && s.quotas.hasSynced() {
			return s.quotas.get(in, "", v1alpha1.WorkspaceQuotaName), s.workspace(in)
		}
	}
	return nil, nil
}

// Vault returns a workspace's Vault, the binding that serves that kind, and the workspace. Either of the first two can
// be nil, and the workspace is nil if both are.
func (c *Cache) Vault(in logicalcluster.Name) (*v1alpha1.Vault, *apisv1alpha1.APIBinding, *Workspace) {
	for _, s := range c.syncedShards() {
		vault, binding := s.vaults.get(in, "", v1alpha1.VaultName), s.bindingFor(in, kube.Vaults.Resource)
		if vault != nil || binding != nil {
			return vault, binding, s.workspace(in)
		}
	}
	return nil, nil, nil
}

// DeletedClusters returns a workspace's DeletedClusters.
func (c *Cache) DeletedClusters(in logicalcluster.Name) (all []*v1alpha1.DeletedCluster) {
	for _, s := range c.syncedShards() {
		all = append(all, s.deletedClusters.list(in)...)
	}
	return all
}

// DeletedCluster returns a DeletedCluster, or nil. The workspace is nil until their informer has synced.
func (c *Cache) DeletedCluster(key Key) (*v1alpha1.DeletedCluster, *Workspace) {
	in := key.LogicalCluster
	for _, s := range c.syncedShards() {
		if !s.deletedClusters.hasSynced() {
			continue
		}
		found := s.deletedClusters.get(in, "", key.Name)
		if found != nil || s.bindingFor(in, kube.DeletedClusters.Resource) != nil {
			return found, s.workspace(in)
		}
	}
	return nil, nil
}
