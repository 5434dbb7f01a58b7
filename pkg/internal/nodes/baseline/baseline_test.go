package baseline

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const deployment = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: dns}, spec: {replicas: 1}}"

func TestOnlyAnothersChangeToTheSpecIsAnEdit(t *testing.T) {
	all, err := decode(nil, "file", "---\n# nothing\n---\n"+deployment+"\n---\n{kind: List, items: ["+deployment+"]}")
	require.NoError(t, err)
	require.Len(t, all, 1)
	o := all[0]
	require.False(t, Intact(o))
	o.SetAnnotations(map[string]string{Annotation: Mark(o) + Hash(o)})
	touchedBy := func(manager, field string) {
		o.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: manager, FieldsV1: metav1.NewFieldsV1(`{"` + field + `":{}}`)}})
	}
	touchedBy("kubectl", "f:spec")
	require.True(t, Intact(o))
	require.NoError(t, unstructured.SetNestedField(o.Object, int64(2), "spec", "replicas"))
	require.False(t, Intact(o))
	touchedBy("k3s", "f:status")
	require.True(t, Intact(o), "a new default")
}

func TestABadManifestIsNamed(t *testing.T) {
	for _, text := range []string{"kind: ConfigMap", "a: [", "- a", "text"} {
		_, err := decode(nil, "mine.yaml", text)
		require.ErrorContains(t, err, "mine.yaml", text)
	}
}
