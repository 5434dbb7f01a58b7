package install

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// fakeKCP has two shards, unlike the kcp of the e2e tests, and can inject failures.
type fakeKCP struct {
	url string
	mu  sync.Mutex
	// objects holds the fields after metadata, by PLACE/RESOURCE/NAME. A place is a workspace, or a shard's endpoint.
	objects map[string]string
	// broken holds a status code by PLACE/RESOURCE.
	broken map[string]int
	// deletions is how many more deletions succeed.
	deletions int
}

const (
	boundStatus = `"status": {"boundResources": [{"group": "slipway.dev", "resource": "clusters"}]}`
	hostsSpec   = `"spec": {"group": "slipway.dev", "names": {"plural": "hosts"}}`
)

func newFakeKCP(t *testing.T) *fakeKCP {
	t.Helper()
	k := &fakeKCP{broken: map[string]int{}, deletions: 1000}
	server := httptest.NewServer(k)
	t.Cleanup(server.Close)
	k.url = server.URL
	endpoints := fmt.Sprintf(`"status": {"endpoints": [{"url": "%s/one"}, {"url": "%[1]s/two"}]}`, k.url)
	shard := fmt.Sprintf(`"spec": {"virtualWorkspaceURL": "%s/two"}`, k.url)
	k.objects = map[string]string{
		"home/apiexports/slipway.dev":                      "",
		"home/apiexportendpointslices/slipway.dev":         endpoints,
		"home/apiresourceschemas/h1.clusters.slipway.dev":  `"spec": {"group": "slipway.dev"}`,
		"home/apiresourceschemas/other":                    `"spec": {"group": "example.com"}`,
		"home/customresourcedefinitions/hosts.slipway.dev": hostsSpec,
		"home/clusterroles/slipway-provider":               "",
		"home/clusterrolebindings/slipway-bind-1":          `"roleRef": {"name": "slipway-bind"}`,
		"home/clusterrolebindings/other":                   `"roleRef": {"name": "cluster-admin"}`,
		"home/workspacetypes/slipway":                      "",
		"home/namespaces/slipway-system":                   "",
		"root/shards/two":                                  shard,
	}
	return k
}

func (k *fakeKCP) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	k.mu.Lock()
	defer k.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	place, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/clusters")[1:], "/")
	_, rest, _ := strings.Cut(strings.Replace(r.URL.Path, "/v1alpha1/", "/v1/", 1), "/v1/")
	key := place + "/" + rest
	render := func(key string) string {
		return `{"apiVersion": "v1", "kind": "Any", ` + strings.TrimPrefix(k.objects[key]+", ", ", ") +
			fmt.Sprintf(`"metadata": {"name": %q, "annotations": {"kcp.io/cluster": "team"}}}`, path.Base(key))
	}
	switch _, exists := k.objects[key]; {
	case k.broken[key] != 0:
		w.WriteHeader(k.broken[key])
	case !strings.Contains(rest, "/"):
		var items []string
		only := strings.TrimPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name=")
		for other := range k.objects {
			if path.Dir(other) == key && (only == "" || only == path.Base(other)) {
				items = append(items, render(other))
			}
		}
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "List", "items": [%s]}`, strings.Join(items, ","))
	case !exists:
		status := apierrors.NewNotFound(schema.GroupResource{}, path.Base(key)).Status()
		status.APIVersion, status.Kind = "v1", "Status"
		w.WriteHeader(http.StatusNotFound)
		_ = json.NewEncoder(w).Encode(status) //nolint:errchkjson // the client would say so
	case r.Method == http.MethodDelete && k.deletions == 0:
		w.WriteHeader(http.StatusBadGateway)
	case r.Method == http.MethodDelete:
		k.deletions--
		delete(k.objects, key)
	default:
		fmt.Fprint(w, render(key))
	}
}

func (k *fakeKCP) remove(t *testing.T) (found bool, err error) {
	t.Helper()
	return Remove(t.Context(), RemoveConfig{
		KCP:       &rest.Config{Host: k.url, QPS: -1},
		Workspace: logicalcluster.NewPath("home"),
		Unbind:    true,
		Progress:  io.Discard,
	})
}

func TestRemoveChangesNothingUnlessItSeesNoCluster(t *testing.T) {
	const unknown, slice = "cannot tell whether any Cluster exists", "home/apiexportendpointslices/slipway.dev"
	for name, c := range map[string]struct {
		arrange func(*fakeKCP)
		want    string
	}{
		"one on the second shard": {func(k *fakeKCP) { k.objects["two/clusters/dev"] = "" }, "delete dev in team"},
		"an empty slice": {func(k *fakeKCP) {
			k.objects[slice] = ""
			k.objects["two/clusters/dev"] = ""
		}, "delete dev in team"},
		"one made meanwhile": {func(k *fakeKCP) {
			k.objects["one/apibindings/b"] = boundStatus
			k.objects["team/apibindings/b"] = boundStatus
			k.objects["team/clusters/new"] = ""
		}, "the Cluster new was made meanwhile"},
		"no slice and no shards": {func(k *fakeKCP) {
			delete(k.objects, slice)
			delete(k.objects, "root/shards/two")
		}, unknown},
		"a shard that is away": {func(k *fakeKCP) { k.broken["two/apibindings"] = http.StatusNotFound }, unknown},
		"no right to list":     {func(k *fakeKCP) { k.broken["one/clusters"] = http.StatusForbidden }, unknown},
		"a bound kind not served": {func(k *fakeKCP) {
			k.objects["one/apibindings/b"] = boundStatus
			k.broken["one/clusters"] = http.StatusNotFound
		}, unknown},
		"an export deleted by hand": {func(k *fakeKCP) { delete(k.objects, "home/apiexports/slipway.dev") }, unknown},
		"a proxy's 404": {func(k *fakeKCP) {
			k.broken["home/apiexports/slipway.dev"] = http.StatusNotFound
		}, "read the export"},
	} {
		t.Run(name, func(t *testing.T) {
			k := newFakeKCP(t)
			c.arrange(k)
			before := maps.Clone(k.objects)
			_, err := k.remove(t)
			require.ErrorContains(t, err, c.want)
			require.Equal(t, before, k.objects)
		})
	}
}

func TestRemoveResumesAfterAnyStep(t *testing.T) {
	others := []string{"home/apiresourceschemas/other", "home/clusterrolebindings/other", "root/shards/two"}
	for steps := range len(newFakeKCP(t).objects) - len(others) {
		k := newFakeKCP(t)
		k.deletions = steps
		k.broken["one/clusters"] = http.StatusNotFound
		_, err := k.remove(t)
		require.Error(t, err)

		k.deletions = 1000
		for _, wantFound := range []bool{true, false} {
			found, err := k.remove(t)
			require.NoError(t, err)
			require.Equal(t, wantFound, found)
			require.Equal(t, others, slices.Sorted(maps.Keys(k.objects)))
		}
	}
}

func TestRemoveClosesTheDefaultWorkspaceUnlessItIsInUse(t *testing.T) {
	const grant = "root:slipway/clusterrolebindings/slipway-public"
	for _, installed := range []bool{false, true} {
		k := newFakeKCP(t)
		k.objects[grant] = `"roleRef": {"name": "slipway-public"}`
		if installed {
			k.objects["root:slipway/apiexports/slipway.dev"] = ""
		}
		_, err := k.remove(t)
		require.NoError(t, err)
		_, open := k.objects[grant]
		require.Equal(t, installed, open)
	}
}
