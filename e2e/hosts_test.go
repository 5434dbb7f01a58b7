//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// where returns the host that has a cluster, and the other.
func where(t *testing.T, w stack.Workspace, name string, a, b *stack.Host) (has, other *stack.Host) {
	t.Helper()
	if w.Get(t, name).Status.Host == a.Name {
		return a, b
	}
	return b, a
}

func awaitHost(t *testing.T, w stack.Workspace, name string, host *stack.Host) {
	t.Helper()
	w.Await(t, "jsonpath={.status.host}="+host.Name, "cluster", name)
	w.AwaitReason(t, name, v1alpha1.ConditionReady, v1alpha1.ReasonServing)
}

func awaitGone(t *testing.T, from *stack.Host, c stack.Cluster) {
	t.Helper()
	stack.Eventually(t, from.Name+" to give the cluster up", func() error {
		now := from.Status(t).State(c.ID())
		return stack.Holds(now == "", "it is %s there", now)
	})
}

func TestClustersSpreadOverHostsAndMove(t *testing.T) {
	t.Parallel()
	sky := cloud(t.TempDir())
	sky.write(t, "driver", cloudScript)
	sky.write(t, "mode", "works")
	stack.Must(t, os.Mkdir(sky.path("machines"), 0o700))
	classes, err := stack.Classes(string(sky), "{name: far, driver: exec, command: [./driver], cpu: 2, memory: 4Gi, maxMachines: 9, joinTimeout: 1h}")
	stack.Must(t, err)
	all, flags := stack.NewHosts(t, shared, "root:spread"), []string{"--node-address=203.0.113.7", "--node-classes", classes}
	a, b := all.Add(t, "a", append(flags, "--host-labels=zone=a")...), all.Add(t, "b", append(flags, "--host-labels=zone=b")...)
	operator, w := all.Operator(t), all.Workspace(t)
	stack.Contains(t, a.Slipway("doctor").Try(t.Context()).Stdout, "ok    host b: its front answers")

	t.Log("twenty creates at once, under a limit of ten, are placed once each, and evenly")
	operator.Apply(t, policy("ten", w.Path, "maxClusters: 10"))
	createAtOnce(t, w, 20, "{power: 'Off', mount: false, issueKubeconfig: false, secrets: {enabled: false}}")
	awaitReasons(t, w, map[string]int{v1alpha1.ReasonPoweredOff: 10, v1alpha1.ReasonPolicyLimit: 10})
	onA, onB := len(a.Status(t).Clusters), len(b.Status(t).Clusters)
	require.Equal(t, 10, onA+onB)
	require.InDelta(t, onA, onB, 2)
	operator.Await(t, "jsonpath={.status.used.clusters}=10", "policy", "ten")
	w.In(t, operator.Path).Kubectl("get", "placements").Fails(t, "Forbidden")
	w.Kubectl("delete", "clusters", "--all").Run(t)
	operator.Kubectl("delete", "policy", "ten").Run(t)
	stack.Eventually(t, "no placement", func() error {
		left := operator.Kubectl("get", "placements", "-o", "name").Run(t)
		return stack.Holds(left == "", "there are %s", left)
	})
	require.Empty(t, append(a.Status(t).Clusters, b.Status(t).Clusters...), "those that waited got room as they were deleted")

	t.Log("a selector picks the host, and a tenant's word for it counts for nothing")
	w.Apply(t, stack.Manifest("dev", "{hostSelector: {zone: c}, tlsSANs: [dev.example.test]}"))
	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonNoHost), "zone=c")
	w.Patch(t, "dev", `{"hostSelector":{"zone":"a"}}`)
	pg := w.Create(t, "pg", "--datastore=Postgres", "--host-selector=zone=b", "--secrets=false")
	awaitHost(t, w, "dev", a)
	dev := w.Open(t, "dev")
	require.Equal(t, "b", pg.Status.Host)
	w.WriteStatus(t, "dev", `{"host":"b"}`)
	awaitHost(t, w, "dev", a)
	require.Empty(t, b.Status(t).State(dev.ID()))
	w.Patch(t, "pg", `{"tlsSANs":["dev.example.test"]}`)
	w.AwaitReason(t, "pg", v1alpha1.ConditionUpToDate, v1alpha1.ReasonNameTaken)

	t.Log("either front serves either cluster, by every route, and keeps the client's address")
	w.Secret("put", "app/db", "password=hunter2").Run(t)
	w.Apply(t, stack.Pool("work", "dev", "far", "min: 1"))
	sky.await(t, "machines/*", 1)
	byAlias := dev.Edited(t, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		server.TLSServerName = "dev.example.test"
	})
	nodePort := strings.TrimPrefix(w.Get(t, "dev").Status.NodeEndpoint, "https://203.0.113.7:")
	dev.Kubectl("create", "configmap", "kept").Run(t)
	pg.Kubectl("create", "configmap", "kept").Run(t)
	everyRoute := func(allowed string, check func(stack.Command)) {
		t.Helper()
		for _, name := range []string{"dev", "pg"} {
			w.Patch(t, name, `{"adminAccess":["`+allowed+`/32"]}`)
			w.AwaitReason(t, name, v1alpha1.ConditionReady, v1alpha1.ReasonServing)
		}
		for _, host := range []*stack.Host{a, b} {
			for _, login := range []stack.Login{dev.Login, byAlias, pg.Login, w.Virtual(t, dev), w.Virtual(t, pg)} {
				check(host.Through(t, login).Kubectl("get", "--raw", "/api/v1/namespaces/default/configmaps/kept"))
			}
			require.Equal(t, string(dev.Config(t).CAData), host.AskNodePort(t, nodePort, "/cacerts"))
		}
	}
	everyRoute("10.77.0.99", func(get stack.Command) { get.Fails(t, "the address "+stack.ClientIP+" is not in") })
	everyRoute(stack.ClientIP, func(get stack.Command) { get.Run(t) })

	t.Log("a drain waits for a cluster that no other host fits")
	drain := func(args ...string) stack.Command {
		return stack.Slipway(append([]string{"drain", "--kubeconfig", all.ProviderKubeconfig}, args...)...)
	}
	drain("c").Fails(t, "choose from a, b")
	drain("a", "--timeout=2s").Fails(t, "dev in "+w.Path, "Placed")
	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionPlaced, v1alpha1.ReasonNoHost), "being drained", "zone=a")
	drain("b").Fails(t, "no other host")

	t.Log("it moves a SQLite cluster with its data, its logs, its machine and its login to the vault")
	w.Kubectl("slipway", "snapshot", "dev", "on-a").Run(t)
	writers := startWriters(t, dev.Login, "w")
	writers.awaitMore(t, 50)
	w.Patch(t, "dev", `{"hostSelector":null}`)
	drain("a").Run(t)
	awaitHost(t, w, "dev", b)
	writers.awaitMore(t, 50)
	writers.stopAndCheck(t)
	awaitGone(t, a, dev)
	everyRoute(stack.ClientIP, func(get stack.Command) { get.Run(t) })
	stack.Contains(t, dev.Kubectl("get", "--raw", v1alpha1.AuditLogPath).Run(t), `"name":"kept"`)
	dev.Apply(t, stack.ExternalSecret("db", "app/db", "1h"))
	dev.Await(t, "create", "secret", "db")
	sky.await(t, "machines/*", 1)
	require.Len(t, w.Claims(t), 1)
	w.Kubectl("delete", "nodepool", "work").Run(t)
	sky.await(t, "machines/*", 0)

	t.Log("it moves both kinds back, and a snapshot serves on any host")
	drain("a", "--undo").Run(t)
	w.Patch(t, "pg", `{"hostSelector":null}`)
	w.Kubectl("slipway", "snapshot", "pg", "on-b").Run(t)
	stack.Contains(t, drain("b").Run(t), "dev in "+w.Path+" is on a", "pg in "+w.Path+" is on a")
	for _, c := range []stack.Cluster{dev, pg} {
		awaitHost(t, w, c.Name, a)
		awaitGone(t, b, c)
		c.Kubectl("get", "configmap", "kept").Run(t)
	}
	pg.Kubectl("delete", "configmap", "kept").Run(t)
	w.Kubectl("slipway", "restore", "pg", "on-b").Run(t)
	pg.Kubectl("get", "configmap", "kept").Run(t)

	t.Log("unbinding leaves nothing running on either host, or on the servers")
	vault := w.Vault(t).LogicalCluster()
	w.Kubectl("delete", "apibinding", v1alpha1.ExportName).Run(t)
	require.Empty(t, leftOn(t, all.Postgres))
	all.Vault.AwaitAbsent(t, vault)
	all.Vault.AwaitAbsent(t, dev.ID())
	for _, host := range []*stack.Host{a, b} {
		stack.Eventually(t, "an empty host", func() error {
			status := host.Status(t)
			return stack.Holds(len(status.Clusters)+len(status.OrphanedVaults) == 0, "it has %+v", status)
		})
		stack.Contains(t, host.Slipway("recover").Run(t), "on-a", "on-b", "Vault")
	}
}
