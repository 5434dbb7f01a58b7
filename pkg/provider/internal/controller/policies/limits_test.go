package policies

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestAPolicyCoversWholeSegmentsOfAPathAndTheStrictestCounts(t *testing.T) {
	policy := func(workspace string, megabytes int32) *v1alpha1.Policy {
		p := &v1alpha1.Policy{Spec: v1alpha1.PolicySpec{Workspace: workspace, MaxDatastoreMB: megabytes}}
		p.Name = fmt.Sprint("p", megabytes)
		return p
	}
	all := []*v1alpha1.Policy{
		policy("root", 0), policy("root:team", 50), policy("root:team:lax", 90), policy("root:team:strict", 10),
	}
	for path, want := range map[string]int32{
		"root": 0, "root:teams": 0, "root:team": 50, "root:team:lax:a": 50, "root:team:strict": 10, "": 0,
	} {
		got, description := Limits{policies: policiesCovering(all, path)}.DatastoreMB()
		require.Equal(t, want, got, path)
		require.Equal(t, want > 0, strings.Contains(description, fmt.Sprintf("the Policy p%d ", want)), description)
	}
}

func TestEachResourceHasItsOwnFields(t *testing.T) {
	for r := range resourceCount {
		var p v1alpha1.Policy
		require.NoError(t, json.Unmarshal(fmt.Appendf(nil, `{%q:7}`, resourceNames[r].field), &p.Spec))
		require.Equal(t, new(int64(7)), r.limitIn(&p))
	}
	var used v1alpha1.Usage
	for i, r := range []Resource{Clusters, Awake, Nodes, Snapshots} {
		*r.countIn(&used) = int64(i + 1)
	}
	require.Equal(t, v1alpha1.Usage{Clusters: 1, AwakeClusters: 2, Nodes: 3, Snapshots: 4}, used)
}
