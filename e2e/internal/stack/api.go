package stack

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
)

// The methods in this file call the API from the test's own process. A run of kubectl costs the client 70 ms of
// processor time, and kubectl apply costs kcp a further 180 ms for the OpenAPI documents.

// APIPath is the path of Slipway's API group in a workspace.
const APIPath = "/apis/slipway.dev/v1alpha1"

// restClient returns a client with its own connection, which the caller must close.
func (l Login) restClient(t *testing.T) (client rest.Interface, closeConnection func()) {
	t.Helper()
	config := l.Config(t)
	config.Timeout = Timeout
	httpClient, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	discoveryClient, err := discovery.NewDiscoveryClientForConfigAndClient(config, httpClient)
	require.NoError(t, err)
	return discoveryClient.RESTClient(), func() { utilnet.CloseIdleConnectionsFor(httpClient.Transport) }
}

// do sends a request, and decodes the JSON response into out unless out is nil. It also works during a cleanup.
func do(t *testing.T, request *rest.Request, out any) error {
	result := request.Do(context.WithoutCancel(t.Context()))
	if err := result.Error(); err != nil || out == nil {
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, out)
}

// GetJSON reads a path, and decodes the response into out unless out is nil.
func (l Login) GetJSON(t *testing.T, path string, out any) error {
	t.Helper()
	client, closeConnection := l.restClient(t)
	defer closeConnection()
	return do(t, client.Get().AbsPath(path), out)
}

// mergePatch applies a JSON merge patch to the object at a path.
func (l Login) mergePatch(t *testing.T, path, patch string) error {
	t.Helper()
	client, closeConnection := l.restClient(t)
	defer closeConnection()
	request := client.Patch(types.MergePatchType).AbsPath(path).Param("fieldValidation", "Strict")
	return do(t, request.Body([]byte(patch)), nil)
}

// Apply creates the objects of YAML documents. If an object exists, Apply replaces all of it but its metadata.
func (l Login) Apply(t *testing.T, manifests ...string) {
	t.Helper()
	require.NoError(t, l.TryApply(t, manifests...))
}

// TryApply is Apply for objects that the server may refuse. It stops at the first error.
func (l Login) TryApply(t *testing.T, manifests ...string) error {
	t.Helper()
	client, closeConnection := l.restClient(t)
	defer closeConnection()

	documents := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(strings.Join(manifests, "\n---\n"))))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		require.NoError(t, err)

		var object unstructured.Unstructured
		require.NoError(t, utilyaml.Unmarshal(document, &object.Object))
		if len(object.Object) == 0 {
			continue
		}
		if err := createOrReplace(t, client, &object); err != nil {
			return fmt.Errorf("apply %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
}

func createOrReplace(t *testing.T, client rest.Interface, object *unstructured.Unstructured) error {
	t.Helper()
	collection := collectionPath(t, client, object)
	write := func(request *rest.Request) error {
		body, err := object.MarshalJSON()
		require.NoError(t, err)
		request = request.SetHeader("Content-Type", "application/json").Param("fieldValidation", "Strict")
		return do(t, request.Body(body), nil)
	}

	if err := write(client.Post().AbsPath(collection)); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		var existing struct{ Metadata map[string]any }
		if err := do(t, client.Get().AbsPath(collection, object.GetName()), &existing); err != nil {
			return err
		}
		object.Object["metadata"] = existing.Metadata
		return write(client.Put().AbsPath(collection, object.GetName()))
	})
}

// collectionPath finds an object's resource by discovery. It waits for a kind that has only just been added.
func collectionPath(t *testing.T, client rest.Interface, object *unstructured.Unstructured) string {
	t.Helper()
	group := "/apis/" + object.GetAPIVersion()
	if object.GetAPIVersion() == "v1" {
		group = "/api/v1"
	}
	isResource := func(resource metav1.APIResource) bool {
		return resource.Kind == object.GetKind() && !strings.Contains(resource.Name, "/")
	}

	var list metav1.APIResourceList
	Eventually(t, "the kind "+object.GetKind(), func() error {
		err := do(t, client.Get().AbsPath(group), &list)
		return cmp.Or(err, Expect(slices.ContainsFunc(list.APIResources, isResource), "%s lacks it", group))
	})

	resource := list.APIResources[slices.IndexFunc(list.APIResources, isResource)]
	if resource.Namespaced {
		return path.Join(group, "namespaces", cmp.Or(object.GetNamespace(), "default"), resource.Name)
	}
	return path.Join(group, resource.Name)
}

// watchUntil watches the object of a name in a collection until check returns nil for it. The object need not exist
// yet. A watch that ends or fails is started again, because some tests restart kcp.
func watchUntil[T any](t *testing.T, l Login, collection, name string, check func(*T) error) *T {
	t.Helper()
	client, closeConnection := l.restClient(t)
	defer closeConnection()

	var object *T
	Eventually(t, path.Join(path.Base(collection), name), func() error {
		request := client.Get().AbsPath(collection).Param("watch", "true").Param("timeoutSeconds", "20")
		stream, err := request.Param("fieldSelector", "metadata.name="+name).Stream(t.Context())
		if err != nil {
			return err
		}
		defer stream.Close()

		mismatch := errors.New("it does not exist")
		for events := json.NewDecoder(stream); mismatch != nil; {
			var event struct {
				Type   watch.EventType
				Object *T
			}
			if err := events.Decode(&event); err != nil {
				return fmt.Errorf("%w (the watch ended with: %w)", mismatch, err)
			}
			if event.Type == watch.Added || event.Type == watch.Modified {
				object, mismatch = event.Object, check(event.Object)
			}
		}
		return mismatch
	})
	return object
}
