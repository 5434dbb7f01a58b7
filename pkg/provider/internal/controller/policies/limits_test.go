package policies

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestAPolicyCoversWholePartsOfAPathAndTheStrictestCounts(t *testing.T) {
	policy := func(workspace string, megabytes int32) *v1alpha1.Policy {
		p := &v1alpha1.Policy{Spec: v1alpha1.PolicySpec{Workspace: workspace, MaxDatastoreMB: megabytes}}
		p.Name = fmt.Sprint("p", megabytes)
		return p
	}
	all := []*v1alpha1.Policy{policy("root", 0), policy("root:team", 50), policy("root:team:lax", 90), policy("root:team:strict", 10)}
	for path, want := range map[string]int32{"root": 0, "root:teams": 0, "root:team": 50, "root:team:lax:a": 50, "root:team:strict": 10, "": 0} {
		got, text := Limits{policies: covering(all, path)}.DatastoreMB()
		require.Equal(t, want, got, path)
		require.Equal(t, want > 0, strings.Contains(text, fmt.Sprintf("the Policy p%d ", want)), text)
	}
}

func TestWhatGoesBetweenHostsIsStillCounted(t *testing.T) {
	c := &Controller{hosts: loneHost, paths: &paths{known: map[logicalcluster.Name]*knownPath{
		"a": {proved: "root:team"}, "b": {proved: "root:team:below"}, "c": {proved: "root:teams"},
	}}}
	team := &v1alpha1.Policy{Spec: v1alpha1.PolicySpec{Workspace: "root:team", MaxNodes: new(int64(3))}}
	held := map[string]Holder{"1": {In: "a"}, "2": {In: "b"}, "3": {In: "c"}}
	refusal := func() error {
		counted := tally{}
		c.tally(counted, Nodes, held)
		require.Equal(t, v1alpha1.Usage{Nodes: 2}, counted.of(team).own)
		return c.full(Nodes, []*v1alpha1.Policy{team}, counted)
	}
	require.NoError(t, refusal())
	held["4"] = Holder{In: "b", Elsewhere: true}
	require.ErrorContains(t, refusal(), "at most 3 nodes")
}
