package plugin

import (
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/printers"

	"slipway.dev/slipway/apis/v1alpha1"
)

// The provider soon puts a status back, so no e2e test can hold one still.
func TestATenantsStatusCannotDriveTheTerminal(t *testing.T) {
	cluster := &v1alpha1.Cluster{Status: v1alpha1.ClusterStatus{Host: "a\x1b[2J\a\b\t\n\u009b\u202eé"}}
	for _, columns := range [][]column{clusterView.workspaceColumns, clusterView.surveyColumns} {
		var out strings.Builder
		if err := clusterView.printTable(&out, []*v1alpha1.Cluster{cluster}, columns, printers.PrintOptions{Wide: true}); err != nil {
			t.Fatal(err)
		}
		if want := `a\u001b[2J\u0007\u0008\u0009\u000a\u009b\u202eé`; !strings.Contains(out.String(), want) {
			t.Errorf("want %s in %q", want, &out)
		}
	}
}
