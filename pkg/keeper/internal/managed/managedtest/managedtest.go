// Package managedtest is a cluster in memory, whose dynamic and metadata clients see the same objects.
package managedtest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/yaml"
)

// New returns the clients of a cluster that has the objects of these YAML manifests. A resource of which it has no
// object can be listed only if it is in listed.
func New(t *testing.T, listed []schema.GroupVersionResource, manifests ...string,
) (*fake.FakeDynamicClient, metadata.Interface) {
	t.Helper()
	listKinds := map[schema.GroupVersionResource]string{}
	for _, resource := range listed {
		listKinds[resource] = resource.Resource + "List"
	}
	var objects []runtime.Object
	for _, manifest := range manifests {
		object := Object(t, manifest)
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		listKinds[resource] = object.GetKind() + "List"
		objects = append(objects, object)
	}
	client := fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), listKinds, objects...)
	return client, metadataClient{client}
}

// Object decodes YAML.
func Object(t *testing.T, manifest string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(manifest), object))
	return object
}

// Writes returns "verb resource" for each write that a client has been asked for.
func Writes(client *fake.FakeDynamicClient) (writes []string) {
	for _, action := range client.Actions() {
		if verb := action.GetVerb(); verb != "get" && verb != "list" && verb != "watch" {
			writes = append(writes, verb+" "+action.GetResource().Resource)
		}
	}
	return writes
}

// metadataClient serves the objects of a dynamic client as metadata.
type metadataClient struct{ client dynamic.Interface }

func (c metadataClient) Resource(resource schema.GroupVersionResource) metadata.Getter {
	all := c.client.Resource(resource)
	return metadataResource{all, all}
}

type metadataResource struct {
	dynamic.ResourceInterface
	all dynamic.NamespaceableResourceInterface
}

func (r metadataResource) Namespace(namespace string) metadata.ResourceInterface {
	return metadataResource{r.all.Namespace(namespace), r.all}
}

func (r metadataResource) Get(ctx context.Context, name string, options metav1.GetOptions, subresources ...string,
) (*metav1.PartialObjectMetadata, error) {
	return convert[metav1.PartialObjectMetadata](r.ResourceInterface.Get(ctx, name, options, subresources...))
}

func (r metadataResource) List(ctx context.Context, options metav1.ListOptions,
) (*metav1.PartialObjectMetadataList, error) {
	return convert[metav1.PartialObjectMetadataList](r.ResourceInterface.List(ctx, options))
}

func (r metadataResource) Patch(ctx context.Context, name string, kind types.PatchType, patch []byte,
	options metav1.PatchOptions, subresources ...string,
) (*metav1.PartialObjectMetadata, error) {
	patched, err := r.ResourceInterface.Patch(ctx, name, kind, patch, options, subresources...)
	return convert[metav1.PartialObjectMetadata](patched, err)
}

func convert[T any](object runtime.Unstructured, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	var converted T
	return &converted, runtime.DefaultUnstructuredConverter.FromUnstructured(object.UnstructuredContent(), &converted)
}
