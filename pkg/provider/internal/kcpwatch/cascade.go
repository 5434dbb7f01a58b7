package kcpwatch

import (
	"cmp"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"slipway.dev/slipway/apis/v1alpha1"
)

// With foreground deletion, the garbage collector deletes a Cluster's kubeconfig Secret while the Cluster still exists.
// Unlike a user's deletion of that Secret, this revokes nothing. Only the order of the two deletions tells them apart.
// A workspace's objects are all in one etcd, so their resource versions give that order.

// Cascades remembers the watch events that tell why a Cluster's Secret has gone. The zero value is ready.
type Cascades struct {
	mu        sync.Mutex
	byCluster map[types.UID]*cascade
}

type cascade struct {
	// deletion is the first version of the Cluster that was seen with a deletionTimestamp.
	deletion *v1alpha1.Cluster
	// secret is the last version of its Secret that was seen.
	secret        *corev1.Secret
	secretDeleted bool
}

// Collected returns a deleted Cluster's Secret, if it was the garbage collector that deleted the Secret. known is false
// until the watches have reported both deletions.
func (c *Cascades) Collected(cluster types.UID) (secret *corev1.Secret, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	seen := c.byCluster[cluster]
	switch {
	case seen == nil || seen.deletion == nil:
		return nil, false
	case seen.secret == nil || !slices.Contains(seen.deletion.Finalizers, metav1.FinalizerDeleteDependents):
		return nil, true
	case !seen.secretDeleted:
		return nil, false
	}
	order, err := resourceversion.CompareResourceVersion(seen.secret.ResourceVersion, seen.deletion.ResourceVersion)
	if err != nil || order < 0 {
		return nil, true
	}
	return seen.secret, true
}

func (c *Cascades) update(cluster types.UID, edit func(*cascade)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byCluster == nil {
		c.byCluster = map[types.UID]*cascade{}
	}
	seen := cmp.Or(c.byCluster[cluster], &cascade{})
	edit(seen)
	c.byCluster[cluster] = seen
}

func (c *Cascades) observeCluster(cluster *v1alpha1.Cluster, gone bool) {
	switch {
	case gone:
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.byCluster, cluster.UID)
	case cluster.DeletionTimestamp != nil:
		c.update(cluster.UID, func(seen *cascade) { seen.deletion = cmp.Or(seen.deletion, cluster) })
	}
}

func (c *Cascades) observeSecret(owner *v1alpha1.Cluster, secret *corev1.Secret, gone bool) {
	ref := v1alpha1.SecretReference{Namespace: secret.Namespace, Name: secret.Name}
	if owner != nil && metav1.IsControlledBy(secret, owner) && owner.KubeconfigSecret() == ref {
		c.update(owner.UID, func(seen *cascade) { seen.secret, seen.secretDeleted = secret, gone })
	}
}
