package objects

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

func clusterOwner(obj metav1.Object, name string) *metav1.OwnerReference {
	for _, o := range obj.GetOwnerReferences() {
		if o.APIVersion == v1alpha1.SchemeGroupVersion.String() && o.Kind == kube.Clusters.Name && o.Name == name {
			return &o
		}
	}
	return nil
}

// BoundUID returns the UID of the Cluster that an object has been bound to, or "" if there is none yet. name is the
// Cluster's name in the object's spec. The annotation outlasts a deletion with --cascade=orphan, which removes the
// owner reference.
func BoundUID(obj metav1.Object, name string) types.UID {
	if owner := clusterOwner(obj, name); owner != nil {
		return owner.UID
	}
	return types.UID(obj.GetAnnotations()[v1alpha1.ClusterUIDAnnotation])
}

// CheckOwner returns nil if an object that names a Cluster belongs to cluster. cluster is the present Cluster of that
// name, and may be nil. An object stays bound to the first Cluster that adopted it.
func CheckOwner(obj metav1.Object, name string, cluster *v1alpha1.Cluster) error {
	alive := cluster != nil && cluster.DeletionTimestamp == nil
	if uid := BoundUID(obj, name); uid != "" && (!alive || uid != cluster.UID) {
		return reconcile.Stalled(v1alpha1.ReasonClusterDeleted,
			"its Cluster %s has been deleted: delete this, and create another", name)
	}
	if !alive {
		return reconcile.Waiting(v1alpha1.ReasonWaitingForCluster,
			"there is no Cluster %s in this workspace: create it", name)
	}
	// An object that has been adopted stays with its Cluster when that is handed over.
	if clusterOwner(obj, name) == nil && !v1alpha1.MayUse(obj, cluster) {
		return reconcile.Stalled(v1alpha1.ReasonNotOwner, "the Cluster %s has another owner: delete this object", name)
	}
	return nil
}

// Adopt makes a cluster the owner of an object that passes CheckOwner, and adds a finalizer unless that is "".
func Adopt[T any, P pointer[T]](
	ctx context.Context,
	client kube.Client[T],
	obj P,
	cluster *v1alpha1.Cluster,
	finalizer string,
) (P, error) {
	var patch Metadata
	if finalizer != "" && !slices.Contains(obj.GetFinalizers(), finalizer) {
		patch.Finalizers = WithFinalizer(obj, finalizer)
	}
	if clusterOwner(obj, cluster.Name) == nil {
		owner := ControllerRef(kube.Clusters.Name, cluster)
		owner.Controller = nil // whatever made the object may be its controller
		patch.OwnerReferences = append(slices.Clone(obj.GetOwnerReferences()), owner)
	}
	if obj.GetAnnotations()[v1alpha1.ClusterUIDAnnotation] != string(cluster.UID) {
		patch.Annotations = map[string]string{v1alpha1.ClusterUIDAnnotation: string(cluster.UID)}
	}
	if patch.Finalizers == nil && patch.OwnerReferences == nil && patch.Annotations == nil {
		return obj, nil
	}
	return Patch(ctx, client, obj, patch)
}

// AdoptUnbound is for a Cluster that is being deleted. It adopts the objects of a kind that named the Cluster before
// its deletion, and that have not been adopted yet. Otherwise they would serve the next Cluster of that name.
func AdoptUnbound[T any, P pointer[T]](ctx context.Context, client kube.Client[T], cluster *v1alpha1.Cluster) error {
	all, err := ListLive(ctx, client)
	for _, item := range all {
		obj := P(item)
		if kcpwatch.ClusterOf(obj).Name != cluster.Name || BoundUID(obj, cluster.Name) != "" ||
			obj.GetCreationTimestamp().After(cluster.DeletionTimestamp.Time) || !v1alpha1.MayUse(obj, cluster) {
			continue
		}
		if _, failure := Adopt(ctx, client, obj, cluster, ""); !errors.Is(failure, errGone) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// ListLive asks kcp, and not the cache, for a workspace's objects of a kind. A workspace that is being deleted or
// unbound may refuse, and then counts as having none.
func ListLive[T any](ctx context.Context, client kube.Client[T]) ([]*T, error) {
	all, err := client.List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("list the %ss: %w", client.Kind(), err)
	}
	return all, nil
}

// OwnerAnnotations returns the annotations of an object that Slipway creates for a kcp user, who may be "".
func OwnerAnnotations(user string) map[string]string {
	if user == "" {
		return map[string]string{}
	}
	return map[string]string{v1alpha1.OwnerAnnotation: user}
}
