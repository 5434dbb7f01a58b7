package baseline

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// Ref identifies an object.
type Ref struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

// RefOf returns an object's Ref.
func RefOf(o *unstructured.Unstructured) Ref {
	return Ref{o.GetAPIVersion(), o.GetKind(), o.GetNamespace(), o.GetName()}
}

func (r Ref) String() string { return r.Kind + " " + r.Name }

// forbiddenKinds are built-in kinds that cannot be add-ons. The scaler would count their pods as demand for a node in
// every cluster, or they would be applied and run again after each garbage collection.
var forbiddenKinds = []string{"Pod", "Job", "CronJob", "ReplicaSet", "ReplicationController"}

// objectList holds objects in the order in which they are applied.
type objectList []*unstructured.Unstructured

// addFile adds the objects of a manifest.
func (l *objectList) addFile(name, text string) error {
	documents := yaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096)
	for {
		var document runtime.RawExtension
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && len(document.Raw) > 0 {
			err = l.addDocument(document.Raw)
		}
		if err != nil {
			return fmt.Errorf("manifest %s: %w", name, err)
		}
	}
}

func (l *objectList) addDocument(raw []byte) error {
	var o unstructured.Unstructured
	if err := yaml.Unmarshal(raw, &o.Object); err != nil {
		return err
	}
	if o.IsList() {
		return o.EachListItem(l.add)
	}
	return l.add(&o)
}

// add appends an object, and drops any earlier object with the same Ref.
func (l *objectList) add(obj runtime.Object) error {
	o := obj.(*unstructured.Unstructured)
	ref := RefOf(o)
	if ref.APIVersion == "" || ref.Kind == "" || ref.Name == "" {
		return errors.New("an object has no apiVersion, kind or metadata.name")
	}
	builtIn := !strings.Contains(o.GroupVersionKind().Group, ".")
	if builtIn && slices.Contains(forbiddenKinds, ref.Kind) {
		return fmt.Errorf(
			"the %s would keep nodes alive: run pods with a Deployment, a StatefulSet or a DaemonSet", ref)
	}
	*l = append(slices.DeleteFunc(*l, func(other *unstructured.Unstructured) bool { return RefOf(other) == ref }), o)
	return nil
}
