package kube

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
)

// lister answers every list with the same.
type lister struct {
	dynamic.ResourceInterface
	list unstructured.UnstructuredList
}

func (l *lister) List(context.Context, metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	return &l.list, nil
}

func TestAMirrorGoesBackOnlyWithItsServer(t *testing.T) {
	server := &lister{}
	m := NewMirror(Client[corev1.ConfigMap]{kind: ConfigMaps, raw: server}, func(_, _ *corev1.ConfigMap) {})
	// after returns the Mirror's versions, by name, once it has had a list.
	after := func(version string, objects map[string]string) map[string]string {
		server.list = unstructured.UnstructuredList{}
		server.list.SetResourceVersion(version)
		for name, at := range objects {
			var u unstructured.Unstructured
			u.SetName(name)
			u.SetResourceVersion(at)
			server.list.Items = append(server.list.Items, u)
		}
		require.NoError(t, m.Refresh(t.Context()))
		has := map[string]string{}
		for _, o := range m.All() {
			has[o.Name] = o.ResourceVersion
		}
		return has
	}
	require.Equal(t, map[string]string{"a": "5", "b": "6"}, after("10", map[string]string{"a": "5", "b": "6"}))
	for name, at := range map[string]string{"a": "13", "c": "14"} {
		_, err := m.Wrote(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: at}}, nil)
		require.NoError(t, err)
	}
	require.Equal(t, map[string]string{"a": "13", "c": "14"}, after("12", map[string]string{"a": "11"}), "a list from before its own writes")
	require.Equal(t, map[string]string{"a": "13"}, after("20", map[string]string{"a": "13"}))
	require.Equal(t, map[string]string{"a": "5", "b": "6"}, after("10", map[string]string{"a": "5", "b": "6"}), "a backup")
}
