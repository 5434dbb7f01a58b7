// Package finalizers keeps a deletion from waiting for ever on a controller that Slipway has switched off, or whose
// access it has withdrawn. It leaves a finalizer alone where a controller of the tenant's has taken over.
package finalizers

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
)

// matcher reports whether a finalizer belongs to a certain controller.
type matcher func(finalizer string) bool

// listWithFinalizer returns the objects that have a matching finalizer. A resource that is not served has none.
func listWithFinalizer(ctx context.Context, c managed.Clients, resource schema.GroupVersionResource, matches matcher,
) ([]metav1.PartialObjectMetadata, error) {
	list, err := c.Metadata.Resource(resource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, managed.IgnoreNotFound(err)
	}
	return slices.DeleteFunc(list.Items, func(object metav1.PartialObjectMetadata) bool {
		return !slices.ContainsFunc(object.Finalizers, matches)
	}), nil
}

// removeFinalizers removes the matching finalizers. It fails with a conflict if the object has changed since it was
// read.
func removeFinalizers(ctx context.Context, c managed.Clients, resource schema.GroupVersionResource,
	object metav1.Object, matches matcher,
) error {
	rest := slices.DeleteFunc(slices.Clone(object.GetFinalizers()), matches)
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": object.GetResourceVersion(), "finalizers": rest},
	})
	if err == nil {
		options := metav1.PatchOptions{FieldManager: kube.FieldManager}
		_, err = c.Metadata.Resource(resource).Namespace(object.GetNamespace()).
			Patch(ctx, object.GetName(), types.MergePatchType, patch, options)
	}
	if managed.IgnoreNotFound(err) != nil {
		return fmt.Errorf("remove the finalizer of %s %s/%s: %w",
			resource.Resource, object.GetNamespace(), object.GetName(), err)
	}
	return nil
}
