//go:build e2e

package e2e

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// listAll returns a command line of "kubectl slipway list -A".
func listAll(w stack.Workspace, flags ...string) stack.Command {
	return w.Plugin(append([]string{"list", "-A"}, flags...)...)
}

// assertListing checks the first two words of each line, and all of standard error.
func assertListing(t *testing.T, command stack.Command, stderr string, want ...string) {
	t.Helper()
	result := command.Try(t.Context())
	require.NoError(t, result.Err())
	var got []string
	for line := range strings.Lines(result.Stdout) {
		got = append(got, strings.Join(strings.Fields(line)[:2], " "))
	}
	assert.Equal(t, want, got)
	assert.Equal(t, stderr, result.Stderr)
}

// controlCharacters is an annotation that a terminal would act on.
const controlCharacters = "a\x1b[2J\a\u009b\x7f\uffffz"

func TestListAllWorkspaces(t *testing.T) {
	parallel(t, 15*time.Second)
	top := shared.Workspace(t, stack.Unbound, "alice")
	team := shared.NewChildWorkspace(t, top.Path, "team", stack.Bound, "alice")
	bobs := shared.NewChildWorkspace(t, top.Path, "bobs", stack.Bound, "bob")
	plain := shared.NewChildWorkspace(t, team.Path, "plain", stack.Unbound, "alice")
	deep := shared.NewChildWorkspace(t, plain.Path, "deep", stack.Bound, "alice")
	createOff := func(w stack.Workspace, name string, flags ...string) {
		t.Helper()
		w.Plugin(append([]string{"create", name, "--power=Off", "--secrets=false"}, flags...)...).Run(t)
		w.WaitForReady(t, name, v1alpha1.ReasonPoweredOff)
	}
	createOff(team, "web")
	createOff(team, "db", "--datastore=SQLite", "--mount=false")
	createOff(deep, "web", "--mount=false")
	createOff(bobs, "private", "--mount=false")
	team.Wait(t, "create", "workspace", "web")
	deep.Kubectl("label", "cluster", "web", "tier=gold").Run(t)
	deep.Kubectl("annotate", "cluster", "web", "kcp.io/path=root:elsewhere", "note="+controlCharacters).Run(t)

	alices := []string{team.Path + " db", team.Path + " web", deep.Path + " web"}
	admin := shared.Admin(t, top.Path)

	t.Run("each sees what they may", func(t *testing.T) {
		assertListing(t, listAll(admin, "--no-headers"), "", append([]string{bobs.Path + " private"}, alices...)...)
		assertListing(t, listAll(top, "--no-headers"),
			"warning: you may not list the Clusters, or the child workspaces, in 1 of the 5 workspaces found\n",
			alices...)
		assertListing(t, listAll(team, "--no-headers"), "", alices...)
		// Other tests' workspaces come and go under root, so the command may fail for some of them.
		stack.Contains(t, listAll(shared.Admin(t, "root")).Try(t.Context()).Stdout, deep.Path, bobs.Path)
		listAll(top.As(t, "bob")).Fails(t, "you may list neither", top.Path)
		listAll(stack.Workspace{Login: top.WithToken(t, "wrong")}).Fails(t, "does not accept your credentials")
	})

	t.Run("output formats", func(t *testing.T) { testListFormats(t, team, deep, alices) })
	t.Run("control characters are escaped", func(t *testing.T) { testListEscaping(t, deep) })
	t.Run("a mount is not entered", func(t *testing.T) {
		server, authority, requests := startFakeFront(t)
		shared.TrustFront(t, server.Listener.Addr().String(), authority)
		mount := shared.NewChildWorkspace(t, team.Path, "mount", stack.Unbound, "alice")
		pointMount(t, team, "mount", server.URL+"/services/slipway/x")
		stack.Eventually(t, "the mount to lead to the test's server", func() error {
			mount.Kubectl("get", "--raw", "/clusters/"+mount.Path+"/version").Try(t.Context())
			return stack.Expect(requests.Swap(0) > 0, "it has had no request")
		})
		assertListing(t, listAll(team, "--no-headers"), "", alices...)
		assert.Zero(t, requests.Load())
	})
}

func testListFormats(t *testing.T, team, deep stack.Workspace, alices []string) {
	const narrow = "WORKSPACE NAME PHASE VERSION POWER HOST LAST USE AGE OWNER"
	const wide = "NAME PHASE REASON VERSION AGE OWNER ID ENDPOINT LAST USE MESSAGE HOST DATASTORE EXPIRES"
	for want, command := range map[string]stack.Command{
		narrow:                           listAll(team),
		narrow + " DATASTORE ID MESSAGE": listAll(team, "-o", "wide"),
		wide:                             team.Plugin("list", "-o", "wide"),
	} {
		table := command.Run(t)
		if header, _, _ := strings.Cut(table, "\n"); strings.Join(strings.Fields(header), " ") != want {
			t.Errorf("want the columns %s, got:\n%s", want, table)
		}
	}
	assertListing(t, listAll(team, "--no-headers", "-l", "tier=gold"), "", deep.Path+" web")
	assertListing(t, listAll(team, "-l", "tier=lead"), "No Clusters found in or under "+team.Path+".\n")
	const pathAndName = `jsonpath={range .items[*]}{.metadata.annotations.kcp\.io/path} {.metadata.name}{"\n"}{end}`
	assertListing(t, listAll(team, "-o", pathAndName), "", alices...)
	stack.Contains(t, listAll(team, "-o", "yaml").Run(t), "kcp.io/path: "+deep.Path)
	stack.Contains(t, listAll(team, "-o", "name").Run(t),
		"cluster.slipway.dev/db\ncluster.slipway.dev/web\ncluster.slipway.dev/web\n")
	listAll(team, "-l", "a b").Fails(t, "--selector")
	listAll(team, "-o", "csv").Fails(t, "csv")
}

func testListEscaping(t *testing.T, deep stack.Workspace) {
	for _, format := range []string{"json", "yaml", "kyaml", "jsonpath={..note}", "go-template={{.items}}"} {
		text := strings.ReplaceAll(listAll(deep, "-o", format).Run(t), "\n", "")
		assert.False(t, strings.ContainsFunc(text, unicode.IsControl), "-o %s printed %q", format, text)
	}
	for format, decode := range map[string]func([]byte, any) error{
		"json": json.Unmarshal,
		"yaml": func(text []byte, into any) error { return yaml.Unmarshal(text, into) },
	} {
		var clusters v1alpha1.ClusterList
		require.NoError(t, decode([]byte(listAll(deep, "-o", format).Run(t)), &clusters))
		if got := clusters.Items[0].Annotations["note"]; got != controlCharacters || clusters.Kind != "ClusterList" {
			t.Errorf("-o %s holds %q in a %s", format, got, clusters.Kind)
		}
	}
}

func TestPlacementFlags(t *testing.T) {
	parallel(t, 5*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	create := func(name string, flags ...string) stack.Command {
		return w.Plugin(append([]string{"create", name, "--power=Off", "--secrets=false"}, flags...)...)
	}
	create("plain", "--mount=false").Run(t)
	create("placed", "--datastore=Postgres", "--host-selector=zone=a,example.com/disk=ssd",
		"--host-selector=rack=1").Run(t)
	for name, want := range map[string]string{
		"plain":  "",
		"placed": `Postgres{"example.com/disk":"ssd","rack":"1","zone":"a"}`,
	} {
		assert.Equal(t, want, jsonPath(t, w.Login, "{.spec.datastore}{.spec.hostSelector}", "cluster", name))
	}
	for flag, want := range map[string]string{
		"--datastore=etcd":              "give SQLite or Postgres",
		"--host-selector=":              "is not key=value",
		"--host-selector=zone=a,b":      `"b" is not key=value`,
		"--host-selector=zone!=a":       "is not a label's key",
		"--host-selector=zone=a b":      "is not a label's value",
		"--host-selector=zone=a,zone=b": "cannot be both",
	} {
		create("bad", flag).Fails(t, want)
	}
}
