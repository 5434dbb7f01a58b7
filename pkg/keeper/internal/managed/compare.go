package managed

import (
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/pkg/internal/kube"
)

// sameContent reports whether two objects of one kind agree in all that an update could change, metadata aside.
func sameContent(have, want *unstructured.Unstructured) bool {
	if want.GetKind() == kube.Namespaces.Name { // its spec holds only finalizers, which an update leaves alone
		return true
	}
	return reflect.DeepEqual(contentOf(have), contentOf(want))
}

func contentOf(o *unstructured.Unstructured) any {
	content := map[string]any{}
	for field, value := range o.Object {
		if field != "metadata" && field != "status" {
			content[field] = value
		}
	}
	return withoutEmpty(content)
}

// withoutEmpty drops the fields that are null or an empty list, because the apiserver stores those as absent. An empty
// object stays: an empty selector, for one, selects everything.
func withoutEmpty(value any) any {
	switch value := value.(type) {
	case map[string]any:
		kept := map[string]any{}
		for field, child := range value {
			if child = withoutEmpty(child); child != nil {
				kept[field] = child
			}
		}
		return kept
	case []any:
		if len(value) == 0 {
			return nil
		}
		kept := make([]any, len(value))
		for i, child := range value {
			kept[i] = withoutEmpty(child)
		}
		return kept
	}
	return value
}
