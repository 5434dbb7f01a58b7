package plugin

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/printers"

	"slipway.dev/slipway/apis/v1alpha1"
)

// No e2e test can cover this, because the provider soon overwrites a status that a tenant has written.
func TestATenantsStatusCannotDriveTheTerminal(t *testing.T) {
	cluster := &v1alpha1.Cluster{Status: v1alpha1.ClusterStatus{Host: "a\x1b[2J\a\b\t\n\u009b\u202eé"}}
	for _, columns := range [][]column{clusterView.columns, clusterView.allWorkspacesColumns} {
		var out strings.Builder
		options := printers.PrintOptions{Wide: true}
		require.NoError(t, clusterView.printTable(&out, []*v1alpha1.Cluster{cluster}, columns, options))
		require.Contains(t, out.String(), `a\u001b[2J\u0007\u0008\u0009\u000a\u009b\u202eé`)
	}
}

func TestAReadyClusterShowsWhyItIsStalled(t *testing.T) {
	cluster := &v1alpha1.Cluster{Status: v1alpha1.ClusterStatus{Conditions: []metav1.Condition{
		{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonServing},
		{Type: v1alpha1.ConditionStalled, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonUnknownVersion},
	}}}
	require.Equal(t, v1alpha1.ReasonUnknownVersion, clusterCells(cluster)["Reason"])
}
