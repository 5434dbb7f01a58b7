package managed

import (
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/pkg/internal/kube"
)

// sameContent reports whether two objects of one kind agree in all but their metadata and status.
func sameContent(have, want *unstructured.Unstructured) bool {
	if want.GetKind() == kube.Namespaces.Name { // its spec holds only finalizers, which an update leaves alone
		return true
	}
	return reflect.DeepEqual(contentOf(have), contentOf(want))
}

func contentOf(o *unstructured.Unstructured) any {
	fields := maps.Clone(o.Object)
	delete(fields, "metadata")
	delete(fields, "status")
	return withoutEmpty(fields)
}

// withoutEmpty drops the fields that are null or an empty list, because the apiserver stores those as absent. An empty
// object stays: an empty selector, for example, selects everything.
func withoutEmpty(value any) any {
	switch value := value.(type) {
	case map[string]any:
		result := map[string]any{}
		for field, child := range value {
			if child = withoutEmpty(child); child != nil {
				result[field] = child
			}
		}
		return result
	case []any:
		if len(value) == 0 {
			return nil
		}
		result := make([]any, len(value))
		for i, child := range value {
			result[i] = withoutEmpty(child)
		}
		return result
	}
	return value
}
