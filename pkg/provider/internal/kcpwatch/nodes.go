package kcpwatch

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

// NodeObjects are the cached objects about one Cluster's nodes, in the order of their names. None may be changed.
type NodeObjects struct {
	// Cluster is nil if no shard's cache holds it, and so is Workspace if none holds any of these.
	Cluster   *v1alpha1.Cluster
	Workspace *Workspace
	Pools     []*v1alpha1.NodePool
	Tokens    []*v1alpha1.JoinToken
	Claims    []*v1alpha1.NodeClaim
	// Claim returns the NodeClaim of a name, or nil, even if its status names another Cluster.
	Claim func(name string) *v1alpha1.NodeClaim
}

func naming[T metav1.Object](all []T, key Key) []T {
	all = slices.DeleteFunc(all, func(obj T) bool { return ClusterOf(obj) != key })
	slices.SortFunc(all, func(a, b T) int { return strings.Compare(a.GetName(), b.GetName()) })
	return all
}

// Nodes returns the cached objects about a Cluster's nodes.
func (c *Cache) Nodes(key Key) NodeObjects {
	in := key.LogicalCluster
	for _, s := range c.syncedShards() {
		o := NodeObjects{
			Cluster: s.clusters.get(in, "", key.Name),
			Pools:   naming(s.pools.list(in), key), Tokens: naming(s.tokens.list(in), key), Claims: naming(s.claims.list(in), key),
			Claim: func(name string) *v1alpha1.NodeClaim { return s.claims.get(in, "", name) },
		}
		if o.Cluster != nil || len(o.Pools)+len(o.Tokens)+len(o.Claims) > 0 {
			o.Workspace = s.workspace(in)
			return o
		}
	}
	return NodeObjects{Claim: func(string) *v1alpha1.NodeClaim { return nil }}
}

func clustersOf[T metav1.Object](all []T) (keys []Key) {
	for _, obj := range all {
		keys = append(keys, ClusterOf(obj))
	}
	return keys
}

// KeysWithNodes returns the keys that have a NodePool, a JoinToken or a NodeClaim, some of them more than once.
func (c *Cache) KeysWithNodes() (keys []Key) {
	for _, s := range c.syncedShards() {
		keys = slices.Concat(keys, clustersOf(s.pools.list("")), clustersOf(s.tokens.list("")), clustersOf(s.claims.list("")))
	}
	return keys
}
