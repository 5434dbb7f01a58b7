package baseline

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Annotation holds the hash of what Slipway applied, a slash, and the Seal of what the apiserver made of it.
const Annotation = "slipway.dev/baseline"

// hash covers all of an object but its metadata and status.
func hash(o *unstructured.Unstructured) string {
	content := maps.Clone(o.Object)
	delete(content, "metadata")
	delete(content, "status")
	if data, ok := content["data"].(map[string]any); ok && o.GetName() == "coredns" {
		data = maps.Clone(data)
		delete(data, "NodeHosts") // k3s keeps this
		content["data"] = data
	}
	return digest(content)
}

func digest(content any) string {
	raw, _ := json.Marshal(content) //nolint:errchkjson // it came from JSON
	return fmt.Sprintf("%.8x", sha256.Sum256(raw))
}

// Mark returns the Annotation of an object that is about to be applied. Its Seal goes after that.
func Mark(wanted *unstructured.Unstructured) string { return digest(wanted.Object) + "/" }

// Seal returns the hashes of an object's content, and of who has written which of it.
func Seal(applied *unstructured.Unstructured) string { return hash(applied) + "/" + writers(applied) }

// Intact reports whether an object is Slipway's, and not edited. A newer Kubernetes may give it more defaults,
// which changes its content and has no writer.
func Intact(o *unstructured.Unstructured) bool {
	_, seal, ours := strings.Cut(o.GetAnnotations()[Annotation], "/")
	content, written, sealed := strings.Cut(seal, "/")
	return ours && (!sealed || content == hash(o) || written == writers(o))
}

func writers(o *unstructured.Unstructured) string {
	written := map[string]map[string]json.RawMessage{}
	for _, entry := range o.GetManagedFields() {
		var fields map[string]json.RawMessage
		if entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil {
			delete(fields, "f:metadata")
			delete(fields, "f:status")
			if len(fields) > 0 {
				written[entry.Manager+" "+string(entry.Operation)] = fields
			}
		}
	}
	return digest(written)
}
