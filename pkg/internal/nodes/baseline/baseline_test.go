package baseline

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const deployment = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: dns}, spec: {replicas: 1}}"

func TestOnlyAnothersChangeToTheSpecIsAnEdit(t *testing.T) {
	var all objectList
	const manifest = "---\n# nothing\n---\n" + deployment + "\n---\n{kind: List, items: [" + deployment + "]}"
	require.NoError(t, all.addFile("file", manifest))
	require.Len(t, all, 1)
	o := all[0]
	require.False(t, IsUnedited(o))
	writtenBy := func(fields ...string) {
		var entries []metav1.ManagedFieldsEntry
		for i, text := range fields {
			entries = append(entries,
				metav1.ManagedFieldsEntry{Manager: fmt.Sprint(i), FieldsV1: metav1.NewFieldsV1(text)})
		}
		o.SetManagedFields(entries)
	}
	const own = `{"f:spec":{"f:replicas":{}}}`
	writtenBy(own)
	o.SetAnnotations(map[string]string{Annotation: AnnotationPrefix(o) + AnnotationSuffix(o)})
	require.NoError(t, unstructured.SetNestedField(o.Object, true, "spec", "paused"))
	writtenBy(own, `{"f:status":{}}`)
	require.True(t, IsUnedited(o), "a new default")
	writtenBy(own, `{"f:spec":{"f:paused":{}}}`)
	require.False(t, IsUnedited(o), "an addition")
	writtenBy(`{"f:spec":{}}`)
	require.False(t, IsUnedited(o), "a removal")
	unstructured.RemoveNestedField(o.Object, "spec", "paused")
	require.True(t, IsUnedited(o), "an edit that was taken back")
}

func TestABadManifestIsNamed(t *testing.T) {
	for _, text := range []string{
		"kind: ConfigMap", "a: [", "- a", "text", "{apiVersion: batch/v1, kind: Job, metadata: {name: j}}",
	} {
		require.ErrorContains(t, new(objectList).addFile("mine.yaml", text), "mine.yaml", text)
	}
}
