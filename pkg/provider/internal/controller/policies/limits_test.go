package policies

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/state"
)

var testDefaults = DefaultsFor(state.Capacity{Awake: 40, MemoryMB: 2048})

// limitsAt returns the Limits at a verified path, under Policies that are named p0, p1 and so on.
func limitsAt(t *testing.T, path string, specs ...string) Limits {
	t.Helper()
	var all []*v1alpha1.Policy
	for i, spec := range specs {
		p := &v1alpha1.Policy{}
		p.Name = fmt.Sprint("p", i)
		require.NoError(t, json.Unmarshal([]byte(spec), &p.Spec))
		all = append(all, p)
	}
	return Limits{path: path, verified: true, sources: sourcesCovering(all, path), defaults: testDefaults}
}

// summarize shows each limit as its value and the tree that shares it.
func summarize(limits []Limit) (summary []string) {
	for _, limit := range limits {
		summary = append(summary, fmt.Sprint(limit.Max, "@", limit.tree))
	}
	return summary
}

func TestWhichCountsApply(t *testing.T) {
	const (
		total     = `{"workspace": "root:org", "maxClusters": 500}`
		eachChild = `{"workspace": "root:org", "scope": "EachChild", "maxClusters": 200, "maxSnapshots": 7}`
		exception = `{"workspace": "root:org:a", "maxClusters": 300}`
	)
	for name, c := range map[string]struct {
		path  string
		specs []string
		want  []string
	}{
		"no Policy":             {"root:org", nil, []string{"100@"}},
		"a similar name":        {"root:orgs", []string{total, eachChild}, []string{"100@"}},
		"other limits":          {"root:org", []string{`{"workspace": "root:org"}`}, []string{"100@"}},
		"a total, at the top":   {"root:org", []string{total}, []string{"500@root:org"}},
		"a total, further down": {"root:org:a", []string{total}, []string{"500@root:org", "100@"}},
		"each child: parent":    {"root:org", []string{eachChild}, []string{"100@"}},
		"each child: child":     {"root:org:a", []string{eachChild}, []string{"200@root:org:a"}},
		"each child: below":     {"root:org:a:ci", []string{eachChild}, []string{"200@root:org:a"}},
		"an exception":          {"root:org:a", []string{eachChild, exception}, []string{"300@root:org:a"}},
		"below an exception":    {"root:org:a:ci", []string{eachChild, exception}, []string{"300@root:org:a"}},
		"beside an exception":   {"root:org:b", []string{eachChild, exception}, []string{"200@root:org:b"}},
		"two totals":            {"root:org:a", []string{total, exception}, []string{"500@root:org", "300@root:org:a"}},
	} {
		assert.Equal(t, c.want, summarize(limitsAt(t, c.path, c.specs...).forResource(Clusters)), name)
	}
	assert.Equal(t, []string{"7@root:org:a"},
		summarize(limitsAt(t, "root:org:a", eachChild, exception).forResource(Snapshots)),
		"an exception replaces only the limits that it sets")
}

func TestAClaimedPathRaisesNothing(t *testing.T) {
	limits := limitsAt(t, "root:rich",
		`{"workspace": "root:rich", "maxClusters": 500, "maxVaultMB": 900, "maxVaultSecrets": 3,
		"maxDatastoreMB": 900}`)
	limits.verified = false
	assert.Equal(t, []string{"500@root:rich", "100@"}, summarize(limits.forResource(Clusters)))
	sizeMB, secrets := limits.Vault()
	memoryMB, datastoreMB := limits.Cluster()
	assert.Equal(t, []int64{50, 3, 2048, int64(k3s.DatastoreMBFor(2048))},
		[]int64{sizeMB.Max, secrets.Max, memoryMB.Max, datastoreMB.Max})
}

func TestTheMemoryAlwaysHoldsAFullDatastore(t *testing.T) {
	for limits, want := range map[string]struct {
		memoryMB, datastoreMB int
		description           string
	}{
		`"setBy": "x"`:           {2048, k3s.DatastoreMBFor(2048), "(maxDatastoreMB, which the operator can raise"},
		`"maxDatastoreMB": 10`:   {2048, 10, "(maxDatastoreMB, set by"},
		`"maxDatastoreMB": 1000`: {k3s.MemoryMBFor(1000), 1000, "(maxDatastoreMB, set by"},
		`"maxMemoryMB": 8192`:    {8192, k3s.DatastoreMBFor(8192), "(maxMemoryMB, set by"},
		`"maxMemoryMB": 1024`:    {1024, k3s.DatastoreMBFor(1024), "(maxMemoryMB, set by"},

		`"maxMemoryMB": 1024, "maxDatastoreMB": 1000`: {1024, k3s.DatastoreMBFor(1024), "(maxMemoryMB, set by"},
		`"maxMemoryMB": 8192, "maxDatastoreMB": 10`:   {8192, 10, "(maxDatastoreMB, set by"},
	} {
		memoryMB, datastoreMB := limitsAt(t, "root:a:b", `{"workspace": "root", `+limits+`}`).Cluster()
		assert.EqualValues(t, want.memoryMB, memoryMB.Max, limits)
		assert.EqualValues(t, want.datastoreMB, datastoreMB.Max, limits)
		assert.Contains(t, datastoreMB.String(), want.description, limits)
	}
}

func TestTheStrictestPolicyCounts(t *testing.T) {
	limits := limitsAt(t, "root:team:lax",
		`{"workspace": "root:team", "maxDatastoreMB": 50, "maxTTL": "1h", "setBy": "Ann"}`,
		`{"workspace": "root:team:lax", "maxDatastoreMB": 90, "maxTTL": "2h"}`)
	_, datastoreMB := limits.Cluster()
	assert.Equal(t, "the Policy p0 allows root:team at most 50 MB of objects in a cluster (maxDatastoreMB, set by Ann)",
		datastoreMB.String())
	ttl, _ := limits.TTL()
	assert.Equal(t, time.Hour, ttl)
}

func TestAPolicyReplacesTheShareOfAwakeClusters(t *testing.T) {
	byPolicy, perHost := limitsAt(t, "root:a").Awake()
	assert.False(t, byPolicy)
	assert.EqualValues(t, 30, perHost.Max)
	byPolicy, perHost = limitsAt(t, "root:a", `{"workspace": "root:a", "maxAwakeClusters": 40}`).Awake()
	assert.True(t, byPolicy)
	assert.Zero(t, perHost.Max)
}

func TestEachLimitHasItsOwnFields(t *testing.T) {
	for name := range limitNouns {
		var spec v1alpha1.PolicySpec
		require.NoError(t, json.Unmarshal(fmt.Appendf(nil, `{%q:7}`, name), &spec))
		for other := range limitNouns {
			require.Equal(t, other == name, numberIn(&spec, other) != nil, "%s is read as %s", name, other)
		}
	}
	var used v1alpha1.Usage
	for i, r := range []Resource{Clusters, Awake, Nodes, Snapshots, Credentials, Disk} {
		*r.countIn(&used) = int64(i + 1)
	}
	require.Equal(t,
		v1alpha1.Usage{Clusters: 1, AwakeClusters: 2, Nodes: 3, Snapshots: 4, Credentials: 5, DiskMB: 6}, used)
}
