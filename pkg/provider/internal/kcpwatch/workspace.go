package kcpwatch

import (
	"context"
	"slices"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/kcp/sdk/apis/core"
	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// Workspace is a tenant's workspace, as the virtual workspace shows it.
type Workspace struct {
	// Endpoint is the URL of the virtual workspace.
	Endpoint string
	// Path is empty if the claim on logicalclusters is not accepted.
	Path string
	// Client reads and writes in the workspace.
	Client dynamic.Interface
	// Accepted are the claims that the workspace's binding accepts.
	Accepted []schema.GroupResource

	name  logicalcluster.Name
	shard *shard
}

// CachedSecret returns nil for a Secret that the cache does not hold. Only Slipway's have data.
func (w *Workspace) CachedSecret(ref v1alpha1.SecretReference) *corev1.Secret {
	return w.shard.secrets.get(w.name, ref.Namespace, ref.Name)
}

// CachedChild returns nil for a Workspace object that the cache does not hold.
func (w *Workspace) CachedChild(name string) *Child { return w.shard.children.get(w.name, "", name) }

// Accepts reports whether the provider may touch a claimed resource. kcp v0.26 does not enforce that.
func (w *Workspace) Accepts(resource schema.GroupVersionResource) bool {
	return slices.Contains(w.Accepted, resource.GroupResource())
}

func (s *shard) workspace(name logicalcluster.Name) *Workspace {
	w := &Workspace{Endpoint: s.url, Client: s.client.Cluster(name.Path()), name: name, shard: s}
	if self := s.logicalClusters.get(name, "", corev1alpha1.LogicalClusterName); self != nil {
		w.Path = self.Annotations[core.LogicalClusterPathAnnotationKey]
	}
	for _, binding := range s.bindings.list(name) {
		// A second binding of the same export serves nothing, and so accepts nothing.
		if len(binding.Status.BoundResources) == 0 {
			continue
		}
		for _, claim := range binding.Spec.PermissionClaims {
			if claim.State == apisv1alpha1.ClaimAccepted {
				w.Accepted = append(w.Accepted, schema.GroupResource{Group: claim.Group, Resource: claim.Resource})
			}
		}
	}
	return w
}

// Exists asks kcp, and not the cache, whether an object still exists at the endpoint that last served it. An error
// means that nothing is known.
func (w *Watcher) Exists(
	ctx context.Context,
	endpoint string,
	resource schema.GroupVersionResource,
	key Key,
	uid types.UID,
) (bool, error) {
	client, err := w.clientFor(endpoint)
	if err != nil {
		return false, err
	}
	obj, err := client.Cluster(key.LogicalCluster.Path()).Resource(resource).Get(ctx, key.Name, metav1.GetOptions{})
	switch {
	case err == nil:
		return obj.GetUID() == uid, nil
	case kube.IsObjectNotFound(err, key.Name):
		return false, nil
	case !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err):
		return false, err
	}
	// A workspace that is gone, or no longer bound, gives the same errors as a broken installation.
	// A list across the whole shard tells the two apart.
	named, err := client.Resource(resource).List(ctx, kube.Named(key.Name))
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(named.Items, func(u unstructured.Unstructured) bool { return u.GetUID() == uid }), nil
}
