package kcpwatch

import (
	"log/slog"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// Cluster returns a cached Cluster, the Credentials that name it, and their workspace. None may be
// changed. The Cluster is nil if no shard's cache holds it, and so is the workspace if it has neither.
func (c *Cache) Cluster(key Key) (*v1alpha1.Cluster, []*v1alpha1.Credential, *Workspace) {
	for _, s := range c.syncedShards() {
		cluster := s.clusters.get(key.LogicalCluster, "", key.Name)
		credentials := slices.DeleteFunc(s.credentials.list(key.LogicalCluster), func(c *v1alpha1.Credential) bool { return ClusterOf(c) != key })
		if cluster != nil || len(credentials) > 0 {
			return cluster, credentials, s.workspace(key.LogicalCluster)
		}
	}
	return nil, nil, nil
}

// Credentials returns the cached Credentials of a workspace, or of all when that is empty.
func (c *Cache) Credentials(in logicalcluster.Name) []*v1alpha1.Credential {
	var all []*v1alpha1.Credential
	for _, s := range c.syncedShards() {
		all = append(all, s.credentials.list(in)...)
	}
	return all
}

// Clusters returns the cached Clusters of a workspace, or of all when that is empty.
func (c *Cache) Clusters(in logicalcluster.Name) []*v1alpha1.Cluster {
	var all []*v1alpha1.Cluster
	for _, s := range c.syncedShards() {
		all = append(all, s.clusters.list(in)...)
	}
	return all
}

// LogAttr names a Cluster in a log line, whether or not that exists.
func (w *Watcher) LogAttr(key Key) slog.Attr {
	owner := state.Owner{LogicalCluster: key.LogicalCluster.String(), Name: key.Name}
	for _, s := range w.Cache.syncedShards() {
		if path := s.workspace(key.LogicalCluster).Path; path != "" {
			owner.Workspace = path
		}
	}
	return slog.Group("", owner.LogAttr(), "logicalCluster", owner.LogicalCluster)
}
