package kcpwatch

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Cluster returns a Cluster, the Credentials that name it, and their workspace. The Cluster is nil if it is not in the
// cache. The workspace is nil if there is no Credential either.
func (c *Cache) Cluster(key Key) (*v1alpha1.Cluster, []*v1alpha1.Credential, *Workspace) {
	for _, s := range c.syncedShards() {
		cluster, credentials := s.clusters.get(key.LogicalCluster, "", key.Name), forCluster(s.credentials, key)
		if cluster != nil || len(credentials) > 0 {
			return cluster, credentials, s.workspace(key.LogicalCluster)
		}
	}
	return nil, nil, nil
}

// Snapshots returns the Snapshots that name a Cluster, that Cluster, and their workspace. The last two can be nil, as
// for the method Cluster.
func (c *Cache) Snapshots(key Key) ([]*v1alpha1.Snapshot, *v1alpha1.Cluster, *Workspace) {
	for _, s := range c.syncedShards() {
		cluster, snapshots := s.clusters.get(key.LogicalCluster, "", key.Name), forCluster(s.snapshots, key)
		if cluster != nil || len(snapshots) > 0 {
			return snapshots, cluster, s.workspace(key.LogicalCluster)
		}
	}
	return nil, nil, nil
}

// NodeObjects are a Cluster and the objects that describe its nodes.
type NodeObjects struct {
	// Cluster is nil if it is not in the cache. Workspace is nil if none of the objects is.
	Cluster   *v1alpha1.Cluster
	Workspace *Workspace
	Pools     []*v1alpha1.NodePool
	Tokens    []*v1alpha1.JoinToken
	Claims    []*v1alpha1.NodeClaim
	// Claim returns the NodeClaim of a name, or nil, even if its status names another Cluster.
	Claim func(name string) *v1alpha1.NodeClaim
}

// Nodes returns a Cluster's NodeObjects.
func (c *Cache) Nodes(key Key) NodeObjects {
	in := key.LogicalCluster
	for _, s := range c.syncedShards() {
		found := NodeObjects{
			Cluster: s.clusters.get(in, "", key.Name),
			Pools:   forCluster(s.nodePools, key),
			Tokens:  forCluster(s.joinTokens, key),
			Claims:  forCluster(s.nodeClaims, key),
			Claim:   func(name string) *v1alpha1.NodeClaim { return s.nodeClaims.get(in, "", name) },
		}
		if found.Cluster != nil || len(found.Pools)+len(found.Tokens)+len(found.Claims) > 0 {
			found.Workspace = s.workspace(in)
			return found
		}
	}
	return NodeObjects{Claim: func(string) *v1alpha1.NodeClaim { return nil }}
}

// KeysWithNodes returns the keys that have a NodePool, a JoinToken or a NodeClaim, some of them more than once.
func (c *Cache) KeysWithNodes() (keys []Key) {
	for _, s := range c.syncedShards() {
		keys = slices.Concat(keys, clusterKeys(s.nodePools), clusterKeys(s.joinTokens), clusterKeys(s.nodeClaims))
	}
	return keys
}

// KeysWithSnapshots returns the keys that have a Snapshot or a schedule, some of them more than once.
func (c *Cache) KeysWithSnapshots() (keys []Key) {
	for _, s := range c.syncedShards() {
		keys = append(keys, clusterKeys(s.snapshots)...)
		for _, cluster := range s.clusters.list("") {
			if cluster.Spec.Snapshots.Schedule != "" {
				keys = append(keys, KeyOf(cluster))
			}
		}
	}
	return keys
}

type object[T any] interface {
	*T
	metav1.Object
}

// clusterKeyIndex finds the objects that name a Cluster by their ClusterOf.
const clusterKeyIndex = "clusterKey"

func indexByClusterKey(obj any) ([]string, error) {
	switch obj.(type) {
	case *v1alpha1.Credential, *v1alpha1.NodePool, *v1alpha1.JoinToken, *v1alpha1.Snapshot, *v1alpha1.NodeClaim:
		return []string{ClusterOf(obj.(metav1.Object)).String()}, nil
	}
	return nil, nil
}

// forCluster returns the objects that name a Cluster, sorted by their own names.
func forCluster[T any, P object[T]](l lister[T], key Key) []*T {
	var found []*T
	indexed, _ := l.informer.GetIndexer().ByIndex(clusterKeyIndex, key.String()) // the index exists
	for _, obj := range indexed {
		if typed, ok := obj.(*T); ok {
			found = append(found, typed)
		}
	}
	slices.SortFunc(found, func(a, b *T) int { return strings.Compare(P(a).GetName(), P(b).GetName()) })
	return found
}

func clusterKeys[T any, P object[T]](l lister[T]) (keys []Key) {
	for _, obj := range l.list("") {
		keys = append(keys, ClusterOf(P(obj)))
	}
	return keys
}
