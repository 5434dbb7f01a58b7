package kube

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestAStoredNumberAboveItsBoundIsReadAsTheBound(t *testing.T) {
	stored := &unstructured.Unstructured{}
	require.NoError(t, stored.UnmarshalJSON([]byte(`{"apiVersion": "slipway.dev/v1alpha1", "kind": "Cluster", "spec": {
		"apiServer": {"audit": {"maxSizeMB": 2147483648, "maxAgeDays": 4294967297, "maxBackups": 3}}}}`)))
	before := stored.DeepCopy()
	cluster, err := Clusters.Decode(stored, nil)
	require.NoError(t, err)
	require.Equal(t, v1alpha1.AuditRetention{MaxSizeMB: math.MaxInt32, MaxAgeDays: 36500, MaxBackups: 3},
		cluster.Spec.APIServer.Audit.AuditRetention)
	require.Equal(t, before, stored, "a cache may share the object")
}

func TestAStatusIsWrittenWithinItsBounds(t *testing.T) {
	cluster := &v1alpha1.Cluster{}
	cluster.Spec.Version = strings.Repeat("v", 65)
	cluster.Status.LastUsed = &v1alpha1.Use{User: strings.Repeat("é", 2000)}
	for i := range 40 { // a tenant can write conditions
		cluster.Status.Conditions = append(cluster.Status.Conditions, metav1.Condition{Type: fmt.Sprint("Own", i)})
	}
	cluster.Status.Conditions = append(cluster.Status.Conditions, metav1.Condition{Type: v1alpha1.ConditionReady})

	written, err := Clusters.Decode(Clusters.encode(cluster))
	require.NoError(t, err)
	require.Equal(t, strings.Repeat("é", 1024), written.Status.LastUsed.User)
	require.Len(t, written.Status.Conditions, 32)
	require.Equal(t, v1alpha1.ConditionReady, written.Status.Conditions[31].Type)
	require.Equal(t, cluster.Spec, written.Spec, "kcp has to refuse a spec that is too long")
}
