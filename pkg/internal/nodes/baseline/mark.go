package baseline

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/pkg/internal/kube"
)

// Annotation holds the hash of what Slipway applied, a slash, and the hash of what the apiserver made of it.
const Annotation = "slipway.dev/baseline"

// Hash covers all of an object but its metadata and status.
func Hash(o *unstructured.Unstructured) string {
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

// Mark returns the Annotation of an object that is about to be applied. Its Hash goes after that.
func Mark(wanted *unstructured.Unstructured) string { return digest(wanted.Object) + "/" }

// Intact reports whether an object is Slipway's, and not edited.
func Intact(o *unstructured.Unstructured) bool {
	_, applied, ours := strings.Cut(o.GetAnnotations()[Annotation], "/")
	// A newer Kubernetes may give it more defaults, and that is nobody's edit.
	return ours && (applied == Hash(o) || !slices.ContainsFunc(o.GetManagedFields(), isEdit))
}

func isEdit(entry metav1.ManagedFieldsEntry) bool {
	var fields map[string]json.RawMessage
	if entry.Manager == kube.FieldManager || entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
		return false
	}
	delete(fields, "f:metadata")
	delete(fields, "f:status")
	return len(fields) > 0
}
