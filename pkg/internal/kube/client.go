// Package kube gives Go types to client-go's dynamic client, which works the same in a workspace, in a virtual
// workspace and in a cluster. A [Kind] ties a Go type to its resource, a [Client] reads and writes one kind, and a
// [Cache] keeps one kind in memory. The package starts no goroutines.
//
// The usual libraries do not fit, for these reasons:
//
//   - controller-runtime's client decodes a typed object straight from the response, so one status that a tenant has
//     malformed fails a whole list. With unstructured objects it would need all the conversion in Kind, and would add
//     a RESTMapper, whose discovery requests the dynamic client does without.
//   - client-go's Reflector, which is inside every informer, resumes a broken watch from its last resource version
//     without a list, and asks for a list that is no older than that version. Both are wrong after kcp has been
//     restored from a backup. MutationCache prefers the higher version, which is wrong for the same reason.
//   - watch.UntilWithSync runs an informer with the default backoff of up to 30 seconds, and logs the server's errors
//     instead of returning them, so it would retry a 401 until its timeout.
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

// FieldManager is the field manager of all of Slipway's writes.
const FieldManager = "slipway"

// Kind ties the Go type T to its resource.
type Kind[T any] struct {
	Resource schema.GroupVersionResource
	Name     string
}

// On returns a client for a cluster-scoped kind, or for a namespaced kind in all namespaces.
func (k Kind[T]) On(client dynamic.Interface) Client[T] { return k.In(client, "") }

// In returns a client for one namespace.
func (k Kind[T]) In(client dynamic.Interface, namespace string) Client[T] {
	return Client[T]{kind: k, raw: client.Resource(k.Resource).Namespace(namespace)}
}

// Decode converts the result of a dynamic client's call, and passes its error through.
//
// A status that does not fit T is dropped. A tenant can write such a status, for example with a time that the schema
// allows and Go cannot parse. A number that was stored outside its current bounds is read as the nearest bound.
func (k Kind[T]) Decode(u *unstructured.Unstructured, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	content := k.bounds().ClampNumbers(u.Object)
	obj := new(T)
	if runtime.DefaultUnstructuredConverter.FromUnstructured(content, obj) == nil {
		return obj, nil
	}

	content = maps.Clone(content) // A cache may share the map.
	delete(content, "status")
	obj = new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, obj); err != nil {
		return nil, fmt.Errorf("decode %s %s: %w", k.Name, u.GetName(), err)
	}
	return obj, nil
}

// bounds returns the kind's schema, or nil for a kind that is not Slipway's.
func (k Kind[T]) bounds() *bounds.Schema {
	if k.Resource.Group != v1alpha1.GroupName {
		return nil
	}
	return bounds.Of(k.Resource.Resource)
}

// encode converts obj and clamps its status, because kcp refuses a whole status for one value that is out of bounds.
func (k Kind[T]) encode(obj *T) (*unstructured.Unstructured, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", k.Name, err)
	}
	u := &unstructured.Unstructured{Object: k.bounds().ClampStatus(content)}
	u.SetGroupVersionKind(k.Resource.GroupVersion().WithKind(k.Name))
	return u, nil
}

// Client reads and writes objects of one kind.
type Client[T any] struct {
	kind       Kind[T]
	raw        dynamic.ResourceInterface
	validation string
}

// Strict returns a client whose Create uses strict field validation, so that the server rejects an unknown field.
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
	options := metav1.CreateOptions{FieldManager: FieldManager, DryRun: dryRun, FieldValidation: c.validation}
	return c.kind.Decode(c.raw.Create(ctx, u, options))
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
	options := metav1.PatchOptions{FieldManager: FieldManager}
	return c.kind.Decode(c.raw.Patch(ctx, name, types.MergePatchType, data, options, subresource...))
}

// Delete deletes an object. A uid that is not empty is a precondition.
func (c Client[T]) Delete(ctx context.Context, name string, uid types.UID) error {
	var options metav1.DeleteOptions
	if uid != "" {
		options.Preconditions = &metav1.Preconditions{UID: &uid}
	}
	return c.raw.Delete(ctx, name, options)
}

// DeleteUnchanged deletes an object, unless it has changed since it was read.
func (c Client[T]) DeleteUnchanged(ctx context.Context, obj metav1.Object) error {
	unchanged := metav1.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())}
	return c.raw.Delete(ctx, obj.GetName(), metav1.DeleteOptions{Preconditions: &unchanged})
}
