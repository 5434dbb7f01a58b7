package kcpwatch

import (
	"slices"

	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// Snapshots returns the cached Snapshots that name a Cluster, that Cluster or nil, and their workspace,
// which is nil if there is neither. None may be changed.
func (w *Watcher) Snapshots(key Key) ([]*v1alpha1.Snapshot, *v1alpha1.Cluster, *Workspace) {
	for _, s := range w.synced() {
		snapshots, cluster := naming(s.snapshots.list(key.LogicalCluster), key), s.clusters.get(key.LogicalCluster, "", key.Name)
		if cluster != nil || len(snapshots) > 0 {
			return snapshots, cluster, s.workspace(key.LogicalCluster)
		}
	}
	return nil, nil, nil
}

// Snapshot returns a cached Snapshot, or nil. It may not be changed.
func (w *Watcher) Snapshot(in logicalcluster.Name, name string) *v1alpha1.Snapshot {
	for _, s := range w.synced() {
		if found := s.snapshots.get(in, "", name); found != nil {
			return found
		}
	}
	return nil
}

// WithSnapshots returns the keys that have Snapshots or a schedule, some of them more than once.
func (w *Watcher) WithSnapshots() (keys []Key) {
	for _, s := range w.synced() {
		scheduled := slices.DeleteFunc(s.clusters.list(""), func(c *v1alpha1.Cluster) bool { return c.Spec.Snapshots.Schedule == "" })
		keys = slices.Concat(keys, clustersOf(s.snapshots.list("")), clustersOf(scheduled))
	}
	return keys
}

// SnapshotsSettled is Settled for the Snapshots.
func (w *Watcher) SnapshotsSettled(endpoint string) bool {
	return w.settled(endpoint, func(s *shard) bool { return s.synced.Load() && s.snapshots.filled() })
}

// Leaving reports whether a workspace, or its binding, is being deleted.
func (w *Watcher) Leaving(in logicalcluster.Name) bool {
	return !slices.ContainsFunc(w.synced(), func(s *shard) bool {
		binding, self := s.bindingOf(in, kube.Snapshots.Resource), s.logicalClusters.get(in, "", corev1alpha1.LogicalClusterName)
		return binding != nil && binding.DeletionTimestamp == nil && (self == nil || self.DeletionTimestamp == nil)
	})
}

// Find returns the workspace of a path or a logical cluster's name, or nil if none is bound and can have Snapshots.
func (w *Watcher) Find(pathOrName string) (logicalcluster.Name, *Workspace) {
	for _, s := range w.synced() {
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
