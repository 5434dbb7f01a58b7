package plugin

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/pkg/internal/kube"
)

// fakeKCP serves at most one object of each resource, which never changes, except that a deletion removes it. It
// records every write.
type fakeKCP struct {
	mu sync.Mutex
	// objects maps a resource to the JSON of an object's spec and status. Every object is called dev.
	objects map[string]string
	writes  []string
}

var (
	resourcePath = regexp.MustCompile(`/v1alpha1/(\w+)(?:/([\w-]+))?$`)
	timestamp    = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`)
)

func (f *fakeKCP) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.FormValue("watch") != "" {
		<-r.Context().Done()
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")

	match := resourcePath.FindStringSubmatch(r.URL.Path)
	if match == nil {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	resource, name := match[1], match[2]
	var object string
	if fields, exists := f.objects[resource]; exists {
		kind := map[string]string{"clusters": "Cluster", "snapshots": "Snapshot"}[resource]
		object = fmt.Sprintf(`{"apiVersion":"slipway.dev/v1alpha1","kind":%q,"metadata":{"name":"dev","uid":"u"},%s}`,
			cmp.Or(kind, "Other"), fields)
	}
	if r.Method != http.MethodGet {
		body, _ := io.ReadAll(r.Body)
		write := fmt.Sprintf("%s %s %s", r.Method, resource, strings.TrimSpace(string(body)))
		f.writes = append(f.writes, timestamp.ReplaceAllString(write, "TIME"))
	}

	switch {
	case r.Method == http.MethodGet && name == "":
		fmt.Fprintf(w, `{"apiVersion":"v1","kind":"List","items":[%s]}`, object)
	case object == "":
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":404,"reason":"NotFound",
			"details":{"name":%q}}`, name)
	case r.Method == http.MethodDelete:
		delete(f.objects, resource)
		fmt.Fprint(w, object)
	default:
		fmt.Fprint(w, object)
	}
}

// runPlugin runs a command line against kcp, and returns its standard output.
func runPlugin(t *testing.T, kcp http.Handler, line string) (string, error) {
	t.Helper()
	server := httptest.NewServer(kcp)
	defer server.Close()
	kubeconfig, err := kube.Kubeconfig("kcp",
		&clientcmdapi.Cluster{Server: server.URL + "/clusters/root:team"}, &clientcmdapi.AuthInfo{})
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(file, kubeconfig, 0o600))

	var stdout strings.Builder
	root := newRootCommand()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetArgs(append([]string{"--kubeconfig", file}, strings.Fields(line)...))
	root.SetOut(&stdout)
	root.SetErr(io.Discard)
	err = root.ExecuteContext(t.Context())
	return stdout.String(), err
}

// withCondition returns the fields of a provisioned object that is Ready, unless the condition replaces that.
func withCondition(spec, conditionType, status, reason string) string {
	return fmt.Sprintf(`"spec":{%s},"status":{"id":"id","conditions":[
		{"type":%q,"status":%q,"reason":%q,"message":"the provider's message"},{"type":"Ready","status":"True"}]}`,
		spec, conditionType, status, reason)
}

type commandTest struct {
	line                       string
	cluster, snapshot, catalog string

	wantOut, wantErr string
	// wantWrites has a regular expression for each write, in order.
	wantWrites []string
}

func (c commandTest) run(t *testing.T) {
	kcp := &fakeKCP{objects: map[string]string{}}
	objects := map[string]string{"clusters": c.cluster, "snapshots": c.snapshot, "catalogs": c.catalog}
	for resource, fields := range objects {
		if fields != "" {
			kcp.objects[resource] = fields
		}
	}

	out, err := runPlugin(t, kcp, c.line)
	if c.wantErr == "" {
		require.NoError(t, err)
	} else {
		require.ErrorContains(t, err, c.wantErr)
	}
	require.Equal(t, c.wantOut, out)
	require.Len(t, kcp.writes, len(c.wantWrites))
	for i, want := range c.wantWrites {
		require.Regexp(t, want, kcp.writes[i])
	}
}

func runCommandTests(t *testing.T, tests map[string]commandTest) {
	t.Helper()
	for name, test := range tests {
		t.Run(name, test.run)
	}
}

var (
	readyCluster   = withCondition("", "Ready", "True", "Serving")
	storedSnapshot = withCondition("", "Ready", "True", "Stored")
)

const (
	created  = "cluster.slipway.dev/dev created\n"
	uidPatch = `^PATCH clusters \{"metadata":\{"uid":"u"\},`
)

func TestCreate(t *testing.T) {
	runCommandTests(t, map[string]commandTest{
		"only the given flags are sent": {
			line: "create dev", cluster: readyCluster,
			wantOut: created, wantWrites: []string{`"spec":\{"mount":true\}`},
		},
		"an empty path is sent for kcp to reject": {
			line: "create dev --secrets-paths= --secrets=false --host-selector zone=a", cluster: readyCluster,
			wantOut:    created,
			wantWrites: []string{`"hostSelector":\{"zone":"a"\}.*"secrets":\{"enabled":false,"paths":\[""\]\}`},
		},
		"a stalled cluster fails at once, and stays": {
			line: "create dev", cluster: withCondition("", "Ready", "False", "UnknownVersion"),
			wantOut: created, wantErr: "the provider's message; the Cluster stays", wantWrites: []string{"^POST"},
		},
		"a powered-off cluster is not waited for": {
			line: "create dev", cluster: withCondition(`"power":"Off"`, "Ready", "False", "PoweredOff"),
			wantOut: created, wantWrites: []string{"^POST"},
		},
		"-o prints the cluster once": {
			line: "create dev -o jsonpath={.status.id}", cluster: readyCluster,
			wantOut: "id", wantWrites: []string{"^POST"},
		},
		"a bad -o changes nothing":        {line: "create dev -o nonsense", wantErr: "nonsense"},
		"a bad --timeout changes nothing": {line: "create dev --timeout=-1s", wantErr: "cannot be negative"},
		"a bad --ttl changes nothing":     {line: "create dev --ttl=0", wantErr: "too short"},
	})
}

func TestClone(t *testing.T) {
	clone := withCondition("", "Restored", "True", "Restored")
	runCommandTests(t, map[string]commandTest{
		"a Snapshot that existed is kept": {
			line: "clone snapshot/dev dev", cluster: clone, snapshot: storedSnapshot,
			wantOut: created, wantWrites: []string{"^POST clusters", `^POST clusters.*"from":\{"snapshot":"dev"\}`},
		},
		"a temporary Snapshot is deleted": {
			line: "clone cluster/dev dev", cluster: clone, snapshot: storedSnapshot,
			wantOut:    created,
			wantWrites: []string{"^POST clusters", "^POST snapshots", "^POST clusters", "^DELETE snapshots"},
		},
		"without a wait, a temporary Snapshot stays": {
			line: "clone cluster/dev dev --wait=false", cluster: clone, snapshot: storedSnapshot,
			wantOut: created, wantWrites: []string{"^POST clusters", "^POST snapshots", "^POST clusters"},
		},
	})
}

func TestDelete(t *testing.T) {
	const deleted = "cluster.slipway.dev/dev deleted\n"
	runCommandTests(t, map[string]commandTest{
		"by UID": {
			line: "delete dev", cluster: readyCluster,
			wantOut: deleted, wantWrites: []string{`^DELETE clusters.*"preconditions":\{"uid":"u"\}`},
		},
		"a purge annotates first": {
			line: "delete dev --purge", cluster: readyCluster,
			wantOut: deleted, wantWrites: []string{`^PATCH.*purge":"true"\},"uid":"u"`, "^DELETE"},
		},
		"a missing cluster":          {line: "delete dev", wantErr: `there is no Cluster "dev"`},
		"a missing cluster, ignored": {line: "delete dev --purge --ignore-not-found"},
	})
}

func TestAPurgeListsOnceForAllNames(t *testing.T) {
	kcp := &fakeKCP{objects: map[string]string{
		"deletedclusters": `"status":{"clusterName":"old","deletedAt":"2026-01-01T00:00:00.000000Z"}`,
	}}
	var lists atomic.Int32
	counting := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/deletedclusters") {
			lists.Add(1)
		}
		kcp.ServeHTTP(w, r)
	})

	_, err := runPlugin(t, counting, "delete --purge --ignore-not-found --wait=false a dev b")
	require.NoError(t, err)
	require.Len(t, kcp.writes, 1)
	require.Regexp(t, "^DELETE deletedclusters", kcp.writes[0])
	require.EqualValues(t, 1, lists.Load())
}

func TestRestore(t *testing.T) {
	const request = uidPatch + `"spec":\{"restore":\{"snapshot":"dev","requestedAt":"TIME"\}`
	runCommandTests(t, map[string]commandTest{
		"it succeeds": {
			line: "restore dev dev", cluster: withCondition("", "Restored", "True", "Restored"),
			snapshot: storedSnapshot,
			wantOut:  "cluster.slipway.dev/dev restored\n", wantWrites: []string{request + `\}\}$`},
		},
		"a failure is canceled, and unpins the version": {
			line: "restore dev dev --version v1", cluster: withCondition("", "Restored", "False", "WrongKey"),
			snapshot:   storedSnapshot,
			wantErr:    "has not been restored: the provider's message",
			wantWrites: []string{request + `,"version":"v1"`, uidPatch + `"spec":\{"restore":null,"version":null\}`},
		},
		"a failure restores the earlier pin": {
			line:       "restore dev dev --version v1",
			cluster:    withCondition(`"version":"v2"`, "Restored", "False", "HostError"),
			snapshot:   storedSnapshot,
			wantErr:    "has not been restored",
			wantWrites: []string{request, `"restore":null,"version":"v2"`},
		},
		"a missing Snapshot changes nothing": {
			line: "restore dev dev", cluster: readyCluster, wantErr: `there is no Snapshot "dev"`,
		},
	})
}

func TestRollAndSnapshot(t *testing.T) {
	roll := []string{`^PATCH clusters \{"spec":\{"restartedAt":"TIME"\}\}$`}
	runCommandTests(t, map[string]commandTest{
		"a roll succeeds": {
			line: "roll dev", cluster: withCondition("", "UpToDate", "True", "Current"),
			wantOut: "cluster.slipway.dev/dev rolled\n", wantWrites: roll,
		},
		"a roll fails": {
			line: "roll dev", cluster: withCondition("", "UpToDate", "False", "RollFailed"),
			wantErr: "is not up to date: the provider's message", wantWrites: roll,
		},
		"a snapshot is bound to its cluster's UID": {
			line: "snapshot dev", cluster: readyCluster, snapshot: storedSnapshot,
			wantOut: "snapshot.slipway.dev/dev created\n", wantWrites: []string{`uid":"u"\},"generateName":"dev-"`},
		},
		"a snapshot that the provider retries": {
			line: "snapshot dev", cluster: readyCluster, snapshot: withCondition("", "Ready", "False", "DiskFull"),
			wantErr: "kubectl delete snapshot dev", wantWrites: []string{"^POST snapshots"},
		},
	})
}

func TestCatalogAndNodeClasses(t *testing.T) {
	const catalog = `"status":{"versions":["v1","v2"],"nodeClasses":[{"name":"small","maxMachines":2},{"name":"large"}],
		"channels":[{"name":"stable","version":"v1"},{"name":"old","version":"v1","paused":"why"}]}`
	run := func(flags string) string { return "run " + flags + " -- " + os.Args[0] }
	runCommandTests(t, map[string]commandTest{
		"the table": {line: "catalog", catalog: catalog, wantOut: `VERSION   CHANNELS
v1        stable, old (moves no cluster: why)
v2        <none>

NODE CLASS   CPU   MEMORY   ZONES    MAX MACHINES
small                       <none>   2
large                       <none>   0
`},
		"the default class is the first": {line: run("--nodes 3"), catalog: catalog, wantErr: "above the 2 machines"},
		"an unknown class": {
			line: run("--nodes 1 --node-class huge"), catalog: catalog, wantErr: "choose from small, large",
		},
		"no classes": {line: run("--nodes 1"), catalog: `"status":{}`, wantErr: "no node classes"},
	})
}

func TestListAndCompletion(t *testing.T) {
	runCommandTests(t, map[string]commandTest{
		"names": {line: "list -o name", cluster: readyCluster, wantOut: "cluster.slipway.dev/dev\n"},
		"an empty list is not null": {
			line:    "list -o yaml",
			wantOut: "apiVersion: slipway.dev/v1alpha1\nitems: []\nkind: ClusterList\n",
		},
		"clone completes both kinds": {
			line: "__complete clone d", cluster: readyCluster, snapshot: storedSnapshot, wantOut: "dev\ndev\n:4\n",
		},
		"delete completes no name twice": {line: "__complete delete dev d", cluster: readyCluster, wantOut: ":4\n"},
	})
}
