// Package kube gives Go types to a dynamic Kubernetes client, which is the one kind of client that
// works the same in a workspace, in a virtual workspace and in a cluster.
package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube/bounds"
)

// FieldManager is the name under which Slipway writes.
const FieldManager = "slipway"

// Kind ties the Go type T to its resource.
type Kind[T any] struct {
	Resource schema.GroupVersionResource
	Name     string
}

// On returns a client for a cluster-scoped kind, or for all namespaces.
func (k Kind[T]) On(client dynamic.Interface) Client[T] { return k.In(client, "") }

// In returns a client for one namespace.
func (k Kind[T]) In(client dynamic.Interface, namespace string) Client[T] {
	return Client[T]{kind: k, raw: client.Resource(k.Resource).Namespace(namespace)}
}

// Decode converts what a dynamic client returned. A status that T cannot hold is left out: a tenant
// can write one, such as with a time that the schema allows and Go does not. A number that was
// stored outside its present bounds is read as the nearest bound.
func (k Kind[T]) Decode(u *unstructured.Unstructured, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	limits, err := k.bounds()
	if err != nil {
		return nil, err
	}
	content := limits.ClampNumbers(u.Object)
	var obj T
	if runtime.DefaultUnstructuredConverter.FromUnstructured(content, &obj) == nil {
		return &obj, nil
	}
	obj, content = *new(T), maps.Clone(content)
	delete(content, "status")
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, &obj); err != nil {
		return nil, fmt.Errorf("decode %s %s: %w", k.Name, u.GetName(), err)
	}
	return &obj, nil
}

// bounds returns nil for a kind that is not Slipway's.
func (k Kind[T]) bounds() (*bounds.Schema, error) {
	if k.Resource.Group != v1alpha1.GroupName {
		return nil, nil
	}
	return bounds.Of(k.Resource.Resource)
}

// encode cuts a status to its bounds, as kcp would refuse all of it for one value that is outside them.
func (k Kind[T]) encode(obj *T) (*unstructured.Unstructured, error) {
	limits, err := k.bounds()
	if err != nil {
		return nil, err
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", k.Name, err)
	}
	u := &unstructured.Unstructured{Object: limits.ClampStatus(content)}
	u.SetGroupVersionKind(k.Resource.GroupVersion().WithKind(k.Name))
	return u, nil
}

// Client reads and writes objects of one kind.
type Client[T any] struct {
	kind       Kind[T]
	raw        dynamic.ResourceInterface
	validation string
}

// Strict returns a client whose Create fails, where the server would drop a field that it does not know.
func (c Client[T]) Strict() Client[T] {
	c.validation = metav1.FieldValidationStrict
	return c
}

// Kind returns the name of the kind.
func (c Client[T]) Kind() string { return c.kind.Name }

// Get reads an object from the server.
func (c Client[T]) Get(ctx context.Context, name string) (*T, error) {
	return c.kind.Decode(c.raw.Get(ctx, name, metav1.GetOptions{}))
}

// List reads all the objects that options select.
func (c Client[T]) List(ctx context.Context, options metav1.ListOptions) ([]*T, error) {
	list, err := c.raw.List(ctx, options)
	if err != nil {
		return nil, err
	}
	objects := make([]*T, len(list.Items))
	for i := range list.Items {
		if objects[i], err = c.kind.Decode(&list.Items[i], nil); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

// Create creates an object.
func (c Client[T]) Create(ctx context.Context, obj *T) (*T, error) { return c.create(ctx, obj, nil) }

// DryRun returns what Create would, and creates nothing.
func (c Client[T]) DryRun(ctx context.Context, obj *T) (*T, error) {
	return c.create(ctx, obj, []string{metav1.DryRunAll})
}

func (c Client[T]) create(ctx context.Context, obj *T, dryRun []string) (*T, error) {
	u, err := c.kind.encode(obj)
	if err != nil {
		return nil, err
	}
	return c.kind.Decode(c.raw.Create(ctx, u, metav1.CreateOptions{FieldManager: FieldManager, DryRun: dryRun, FieldValidation: c.validation}))
}

// Update replaces an object, or the named subresource of it.
func (c Client[T]) Update(ctx context.Context, obj *T, subresource ...string) (*T, error) {
	u, err := c.kind.encode(obj)
	if err != nil {
		return nil, err
	}
	return c.kind.Decode(c.raw.Update(ctx, u, metav1.UpdateOptions{FieldManager: FieldManager}, subresource...))
}

// Patch applies a JSON merge patch. Unlike Update, it keeps the fields that T does not know.
func (c Client[T]) Patch(ctx context.Context, name string, patch any, subresource ...string) (*T, error) {
	data, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return c.kind.Decode(c.raw.Patch(ctx, name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: FieldManager}, subresource...))
}

// Delete deletes an object. With a uid, it deletes no other object of that name.
func (c Client[T]) Delete(ctx context.Context, name string, uid types.UID) error {
	var options metav1.DeleteOptions
	if uid != "" {
		options.Preconditions = &metav1.Preconditions{UID: &uid}
	}
	return c.raw.Delete(ctx, name, options)
}

// DeleteUnchanged deletes an object, unless that has changed since it was read.
func (c Client[T]) DeleteUnchanged(ctx context.Context, obj metav1.Object) error {
	return c.raw.Delete(ctx, obj.GetName(), metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())},
	})
}
