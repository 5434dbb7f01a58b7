package slipwaytest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/pkg/internal/files/yamlfile"
	"slipway.dev/slipway/pkg/internal/kube"
)

// A manifest is an object from a file.
type manifest struct {
	*unstructured.Unstructured
	file string
}

// readManifests returns the objects in a file, or in a folder's YAML and JSON files.
func readManifests(path string) ([]manifest, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return readFile(path)
	}

	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var all []manifest
	for _, entry := range entries {
		isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name())))
		// Editors and macOS leave hidden files beside the real ones.
		if !isManifest || entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		found, err := readFile(filepath.Join(path, entry.Name()))
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

func readFile(file string) (found []manifest, _ error) {
	raw, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	text, err := yamlfile.Text(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	documents := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for number := 1; ; number++ {
		var content any
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return found, nil
		}
		if err == nil {
			err = utilyaml.UnmarshalStrict(document, &content)
		}
		if err != nil {
			return nil, fmt.Errorf("%s, document %d: %w", file, number, err)
		}
		for _, object := range objectsIn(content) {
			found = append(found, manifest{object, file})
		}
	}
}

// objectsIn returns a document's object, or the items of its List. A document can also be neither, as a JSON patch is.
func objectsIn(content any) (objects []*unstructured.Unstructured) {
	fields, _ := content.(map[string]any)
	object := &unstructured.Unstructured{Object: fields}
	if object.GetKind() == "" {
		return nil
	}
	if !object.IsList() {
		return []*unstructured.Unstructured{object}
	}
	for _, item := range fields["items"].([]any) {
		objects = append(objects, objectsIn(item)...)
	}
	return objects
}

// decodeAll returns the manifests of one kind. It refuses an unknown field, as kubectl apply would.
func decodeAll[T any](kind kube.Kind[T], manifests []manifest) (objects []*T, _ error) {
	for _, m := range manifests {
		if m.GetKind() != kind.Name {
			continue
		}
		object := new(T)
		err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(m.Object, object, true)
		if want := kind.Resource.GroupVersion().String(); m.GetAPIVersion() != want {
			err = fmt.Errorf("its apiVersion is %q, and has to be %s", m.GetAPIVersion(), want)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %s %s: %w", m.file, kind.Name, m.GetName(), err)
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// install creates an object, or replaces the one that the cluster has from a snapshot. A server-side apply would keep
// that one's Service beside the new URL.
func install[T any, P interface {
	*T
	metav1.Object
}](ctx context.Context, cluster dynamic.Interface, kind kube.Kind[T], object P) error {
	client := kind.In(cluster, object.GetNamespace())
	// An object that was exported from another cluster has that cluster's values in these.
	object.SetUID("")
	object.SetResourceVersion("")
	_, err := client.Create(ctx, object)
	if apierrors.IsAlreadyExists(err) {
		err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			existing, err := client.Get(ctx, object.GetName())
			if err != nil {
				return err
			}
			object.SetResourceVersion(P(existing).GetResourceVersion())
			_, err = client.Update(ctx, object)
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("install the %s %s: %w", kind.Name, object.GetName(), err)
	}
	return nil
}
