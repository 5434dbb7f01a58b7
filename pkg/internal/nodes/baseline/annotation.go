package baseline

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Annotation marks an object that Slipway has applied. Its value is three hashes, joined by slashes:
//
//  1. the manifest that Slipway applied
//  2. the object's content, as the apiserver stored it
//  3. the owners of the object's fields
//
// The apply writes the first (AnnotationPrefix), and a patch then appends the others (AnnotationSuffix).
const Annotation = "slipway.dev/baseline"

// AnnotationPrefix returns the start of the Annotation for a manifest that is about to be applied.
func AnnotationPrefix(manifest *unstructured.Unstructured) string { return hash(manifest.Object) + "/" }

// AnnotationSuffix returns the rest of the Annotation, for the object that the apply has returned.
func AnnotationSuffix(applied *unstructured.Unstructured) string {
	return contentHash(applied) + "/" + ownersHash(applied)
}

// IsUnedited reports whether Slipway has applied an object, and nobody has edited it since. A change of content alone
// is not an edit, because a newer Kubernetes may add defaults. Those have no owner, while an edit changes the owners.
func IsUnedited(o *unstructured.Unstructured) bool {
	_, suffix, annotated := strings.Cut(o.GetAnnotations()[Annotation], "/")
	content, owners, complete := strings.Cut(suffix, "/")
	// An annotation without its suffix is from an apply that was interrupted before the patch.
	return annotated && (!complete || content == contentHash(o) || owners == ownersHash(o))
}

// contentHash covers all of an object but its metadata and status.
func contentHash(o *unstructured.Unstructured) string {
	content := maps.Clone(o.Object)
	delete(content, "metadata")
	delete(content, "status")
	if data, ok := content["data"].(map[string]any); ok && o.GetName() == "coredns" {
		data = maps.Clone(data)
		delete(data, "NodeHosts") // k3s writes this key
		content["data"] = data
	}
	return hash(content)
}

// ownersHash covers which field manager owns which fields, outside the metadata and status.
func ownersHash(o *unstructured.Unstructured) string {
	owned := map[string]map[string]json.RawMessage{}
	for _, entry := range o.GetManagedFields() {
		var fields map[string]json.RawMessage
		if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		delete(fields, "f:metadata")
		delete(fields, "f:status")
		if len(fields) > 0 {
			owned[entry.Manager+" "+string(entry.Operation)] = fields
		}
	}
	return hash(owned)
}

func hash(content any) string {
	raw, _ := json.Marshal(content) //nolint:errchkjson // it was decoded from JSON
	return fmt.Sprintf("%.8x", sha256.Sum256(raw))
}
