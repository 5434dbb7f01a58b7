//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"

	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestListAllWorkspaces(t *testing.T) {
	t.Parallel()
	top := shared.Workspace(t, stack.Unbound, "alice")
	under := func(parent stack.Workspace, name, kind, owner string) stack.Workspace {
		t.Helper()
		admin := shared.Admin(t, parent.Path)
		admin.Apply(t, fmt.Sprintf("{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: %s}, spec: {type: %s}}", name, kind))
		admin.Await(t, "jsonpath={.status.phase}=Ready", "workspace", name)
		admin = admin.In(t, parent.Path+":"+name)
		admin.Kubectl("create", "clusterrolebinding", "owner", "--clusterrole=cluster-admin", "--user="+owner).Run(t)
		w, resource := admin.As(t, owner), map[string]string{stack.Bound: "clusters", stack.Unbound: "workspaces"}[kind]
		stack.Eventually(t, "the owner's rights", func() error { return w.Kubectl("get", resource).Try(t.Context()).Err() })
		return w
	}
	team, bobs := under(top, "team", stack.Bound, "alice"), under(top, "bobs", stack.Bound, "bob")
	deep := under(under(team, "plain", stack.Unbound, "alice"), "deep", stack.Bound, "alice")
	off := func(w stack.Workspace, name string, flags ...string) {
		t.Helper()
		w.Kubectl(append([]string{"slipway", "create", name, "--power=Off"}, flags...)...).Run(t)
		w.AwaitReason(t, name, v1alpha1.ConditionReady, v1alpha1.ReasonPoweredOff)
	}
	off(team, "web")
	off(team, "db", "--datastore=SQLite")
	off(deep, "web")
	off(bobs, "private")
	team.Await(t, "create", "workspace", "web")
	deep.Kubectl("label", "cluster", "web", "tier=gold").Run(t)
	const note = "a\x1b[2J\a\u009b\x7f\uffffz"
	deep.Kubectl("annotate", "cluster", "web", "kcp.io/path=root:elsewhere", "note="+note).Run(t)

	list := func(w stack.Workspace, flags ...string) stack.Command {
		return w.Kubectl(append([]string{"slipway", "list", "-A"}, flags...)...)
	}
	// lists checks the first two words of each line, and all of standard error.
	lists := func(t *testing.T, command stack.Command, notes string, want ...string) {
		t.Helper()
		result := command.Try(t.Context())
		stack.Must(t, result.Err())
		var got []string
		for line := range strings.Lines(result.Stdout) {
			got = append(got, strings.Join(strings.Fields(line)[:2], " "))
		}
		if !slices.Equal(got, want) || result.Stderr != notes {
			t.Errorf("want %q and %q, got:\n%s%s", want, notes, result.Stdout, result.Stderr)
		}
	}
	alices := []string{team.Path + " db", team.Path + " web", deep.Path + " web"}
	admin := shared.Admin(t, top.Path)

	t.Run("each sees what they may", func(t *testing.T) {
		lists(t, list(admin, "--no-headers"), "", append([]string{bobs.Path + " private"}, alices...)...)
		lists(t, list(top, "--no-headers"), "warning: you may not list the Clusters, or the child workspaces, in 1 of the 5 workspaces found\n", alices...)
		lists(t, list(team, "--no-headers"), "", alices...)
		// Other tests' workspaces come and go under root.
		stack.Contains(t, list(shared.Admin(t, "root")).Try(t.Context()).Stdout, deep.Path, bobs.Path)
		list(top.As(t, "bob")).Fails(t, "you may list neither", top.Path)
		list(stack.Workspace{Login: top.WithToken(t, "wrong")}).Fails(t, "does not accept your credentials")
	})

	t.Run("forms", func(t *testing.T) {
		const narrow = "WORKSPACE NAME PHASE VERSION POWER HOST LAST USE AGE"
		for want, command := range map[string]stack.Command{
			narrow:                           list(team),
			narrow + " DATASTORE ID MESSAGE": list(team, "-o", "wide"),
			"NAME PHASE REASON VERSION AGE ID ENDPOINT LAST USE MESSAGE HOST DATASTORE EXPIRES": team.Kubectl("slipway", "list", "-o", "wide"),
		} {
			table := command.Run(t)
			if header, _, _ := strings.Cut(table, "\n"); strings.Join(strings.Fields(header), " ") != want {
				t.Errorf("want the columns %s, got:\n%s", want, table)
			}
			t.Log("\n" + table)
		}
		lists(t, list(team, "--no-headers", "-l", "tier=gold"), "", deep.Path+" web")
		lists(t, list(team, "-l", "tier=lead"), "No Clusters found in or under "+team.Path+".\n")
		lists(t, list(team, "-o", `jsonpath={range .items[*]}{.metadata.annotations.kcp\.io/path} {.metadata.name}{"\n"}{end}`), "", alices...)
		stack.Contains(t, list(team, "-o", "yaml").Run(t), "kcp.io/path: "+deep.Path)
		stack.Contains(t, list(team, "-o", "name").Run(t), "cluster.slipway.dev/db\ncluster.slipway.dev/web\ncluster.slipway.dev/web\n")
		list(team, "-l", "a b").Fails(t, "--selector")
		list(team, "-o", "csv").Fails(t, "csv")
	})

	t.Run("control characters are escaped", func(t *testing.T) {
		for _, format := range []string{"json", "yaml", "kyaml", "jsonpath={..note}", "go-template={{.items}}"} {
			if text := list(deep, "-o", format).Run(t); strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
				t.Errorf("-o %s printed %q", format, text)
			}
		}
		for format, decode := range map[string]func([]byte, any) error{
			"json": json.Unmarshal,
			"yaml": func(text []byte, into any) error { return yaml.Unmarshal(text, into) },
		} {
			var clusters v1alpha1.ClusterList
			stack.Must(t, decode([]byte(list(deep, "-o", format).Run(t)), &clusters))
			if got := clusters.Items[0].Annotations["note"]; got != note || clusters.Kind != "ClusterList" {
				t.Errorf("-o %s holds %q in a %s", format, got, clusters.Kind)
			}
		}
	})

	t.Run("a mount is not entered", func(t *testing.T) {
		server, authority, requests := countingFront(t)
		shared.TrustFront(t, server.Listener.Addr().String(), authority)
		mount := under(team, "mount", stack.Unbound, "alice")
		pointMount(t, team, "mount", server.URL+"/services/slipway/x")
		stack.Eventually(t, "the mount to lead to the test's server", func() error {
			mount.Kubectl("get", "--raw", "/clusters/"+mount.Path+"/version").Try(t.Context())
			return stack.Holds(requests.Swap(0) > 0, "it has had no request")
		})
		lists(t, list(team, "--no-headers"), "", alices...)
		if n := requests.Load(); n > 0 {
			t.Errorf("the mount had %d requests", n)
		}
	})
}

func TestPlacementFlags(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	create := func(name string, flags ...string) stack.Command {
		return w.Kubectl(append([]string{"slipway", "create", name, "--power=Off"}, flags...)...)
	}
	create("plain").Run(t)
	create("placed", "--datastore=Postgres", "--host-selector=zone=a,example.com/disk=ssd", "--host-selector=rack=1").Run(t)
	for name, want := range map[string]string{"plain": "", "placed": `Postgres{"example.com/disk":"ssd","rack":"1","zone":"a"}`} {
		if got := w.Kubectl("get", "cluster", name, "-o", "jsonpath={.spec.datastore}{.spec.hostSelector}").Run(t); got != want {
			t.Errorf("%s has %s, want %s", name, got, want)
		}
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
