// Package objects has the writes that every reconciler makes to a tenant's objects: finalizers, owner references,
// status and Events.
package objects

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// errGone means that a write has found no object, although the cache still has it. That is as routine as a conflict.
var errGone = fmt.Errorf("the object has gone: %w", reconcile.ErrRetry)

// Metadata is a merge patch of an object's metadata.
type Metadata struct {
	// ResourceVersion makes the patch fail on an object that has changed, or been replaced. Patch sets it.
	ResourceVersion string                  `json:"resourceVersion"`
	Finalizers      *[]string               `json:"finalizers,omitempty"`
	Labels          map[string]string       `json:"labels,omitempty"`
	Annotations     map[string]string       `json:"annotations,omitempty"`
	OwnerReferences []metav1.OwnerReference `json:"ownerReferences,omitempty"`
}

type pointer[T any] interface {
	*T
	metav1.Object
}

// Patch patches an object's metadata. It returns the patched object, or obj after a failure.
func Patch[T any, P pointer[T]](ctx context.Context, client kube.Client[T], obj P, patch Metadata) (P, error) {
	patch.ResourceVersion = obj.GetResourceVersion()
	return patchMetadata(ctx, client, obj, patch)
}

func patchMetadata[T any, P pointer[T]](ctx context.Context, client kube.Client[T], obj P, metadata any) (P, error) {
	patched, err := client.Patch(ctx, obj.GetName(), map[string]any{"metadata": metadata})
	if apierrors.IsNotFound(err) {
		return obj, errGone
	}
	if err != nil {
		return obj, err
	}
	return patched, nil
}

// WithFinalizer returns an object's finalizers, and one more.
func WithFinalizer(obj metav1.Object, finalizer string) *[]string {
	return new(append(slices.Clone(obj.GetFinalizers()), finalizer))
}

// RemoveFinalizer removes a finalizer, if the object still exists and has it.
func RemoveFinalizer[T any, P pointer[T]](ctx context.Context, client kube.Client[T], obj P, finalizer string) error {
	if !slices.Contains(obj.GetFinalizers(), finalizer) {
		return nil
	}
	rest := slices.DeleteFunc(slices.Clone(obj.GetFinalizers()), func(f string) bool { return f == finalizer })
	if _, err := Patch(ctx, client, obj, Metadata{Finalizers: &rest}); !errors.Is(err, errGone) {
		return err
	}
	return nil
}

// ControllerRef returns a controller reference to one of Slipway's objects.
func ControllerRef(kind string, owner metav1.Object) metav1.OwnerReference {
	return metav1.OwnerReference{
		APIVersion: v1alpha1.SchemeGroupVersion.String(),
		Kind:       kind,
		Name:       owner.GetName(),
		UID:        owner.GetUID(),
		Controller: new(true),
	}
}

// RemoveAnnotation removes an annotation, if the object has it, and returns the object as Patch does.
func RemoveAnnotation[T any, P pointer[T]](ctx context.Context, client kube.Client[T], obj P, key string) (P, error) {
	if _, found := obj.GetAnnotations()[key]; !found {
		return obj, nil
	}
	return PatchAnnotations(ctx, client, obj, map[string]*string{key: nil})
}

// PatchAnnotations sets annotations, and removes those whose value is nil. It returns the object as Patch does.
func PatchAnnotations[T any, P pointer[T]](
	ctx context.Context, client kube.Client[T], obj P, changes map[string]*string,
) (P, error) {
	return patchMetadata(ctx, client, obj, map[string]any{
		"resourceVersion": obj.GetResourceVersion(), "annotations": changes,
	})
}
