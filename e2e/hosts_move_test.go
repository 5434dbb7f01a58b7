//go:build e2e

package e2e

import (
	"encoding/pem"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// hostOf returns the host that has a cluster, and the other host.
func hostOf(t *testing.T, w stack.Workspace, name string, a, b *stack.Host) (current, other *stack.Host) {
	t.Helper()
	if w.Get(t, name).Status.Host == a.Name {
		return a, b
	}
	return b, a
}

func waitForPlacement(t *testing.T, w stack.Workspace, name string, host *stack.Host) {
	t.Helper()
	w.WaitForCluster(t, name, func(c *v1alpha1.Cluster) error {
		return stack.Expect(c.Status.Host == host.Name, "it is on %q, with %v", c.Status.Host, c.Status.Conditions)
	})
}

func waitForServingOn(t *testing.T, w stack.Workspace, name string, host *stack.Host) {
	t.Helper()
	waitForPlacement(t, w, name, host)
	w.WaitForReady(t, name, v1alpha1.ReasonServing)
}

// waitForLocalCopyGone waits until a host has deleted its folder of a cluster that has left it.
func waitForLocalCopyGone(t *testing.T, host *stack.Host, c stack.Cluster) {
	t.Helper()
	stack.Eventually(t, host.Name+" to drop its copy", func() error {
		state := host.Status(t).State(c.ID())
		return stack.Expect(state == "", "it is %s there", state)
	})
}

func drain(hosts *stack.Hosts, args ...string) stack.Command {
	return stack.Slipway(append([]string{"drain", "--kubeconfig", hosts.ProviderKubeconfig}, args...)...)
}

// moveTest is two hosts with a cluster each: dev on SQLite on a, with a machine, and pg on PostgreSQL on b.
type moveTest struct {
	hosts   *stack.Hosts
	a, b    *stack.Host
	driver  fileDriver
	w       stack.Workspace
	dev, pg stack.Cluster
}

func TestClustersSpreadOverHostsAndMove(t *testing.T) {
	parallel(t, 120*time.Second)
	driver, flags := newFileDriver(t, "joinTimeout: 1h")
	hosts := stack.NewHosts(t, shared, "root:spread")
	a := hosts.Add(t, "a", slices.Concat(flags, []string{"--host-labels=zone=a"})...)
	b := hosts.Add(t, "b", slices.Concat(flags, []string{"--host-labels=zone=b"})...)
	m := &moveTest{hosts: hosts, a: a, b: b, driver: driver, w: hosts.Workspace(t)}
	stack.Contains(t, doctor(t, a.Instance), "ok    host b: its front answers")

	t.Run("twenty creates under a limit of ten are placed once each, and evenly", m.testConcurrentPlacement)
	t.Run("either host imports and exports", m.testTransfers)
	m.createClusters(t)
	t.Run("a tenant's status does not move a cluster, and names are unique over hosts", func(t *testing.T) {
		m.w.PatchStatus(t, "dev", `{"host":"b"}`)
		waitForServingOn(t, m.w, "dev", a)
		assert.Empty(t, b.Status(t).State(m.dev.ID()))
		m.w.Patch(t, "pg", `{"tlsSANs":["dev.example.test"]}`)
		m.w.WaitForUpToDate(t, "pg", v1alpha1.ReasonNameTaken)
	})
	t.Run("either front serves either cluster, and keeps the client's address", func(t *testing.T) {
		m.forEachRoute(t, "10.77.0.99", func(err error) {
			assertRefused(t, err, "the address "+stack.ClientIP+" is not in")
		})
		m.forEachRoute(t, stack.ClientIP, func(err error) { assert.NoError(t, err) })
	})
	t.Run("a drain waits for a cluster that fits no other host", func(t *testing.T) {
		drain(hosts, "c").Fails(t, "choose from a, b")
		drain(hosts, "a", "--timeout=10s").Fails(t, "dev in "+m.w.Path, "Placed")
		m.w.WaitForReason(t, "dev", v1alpha1.ConditionPlaced, v1alpha1.ReasonNoHost, "being drained", "zone=a")
		drain(hosts, "b").Fails(t, "no other host")
	})
	t.Run("a drain moves both kinds of cluster", func(t *testing.T) {
		m.moveSQLiteCluster(t)
		m.moveBothBack(t)
	})
	t.Run("unbinding leaves nothing running on the hosts or the servers", m.testUnbind)
}

func (m *moveTest) testConcurrentPlacement(t *testing.T) {
	w, operator := m.w, m.hosts.Operator(t)
	operator.Apply(t, policyYAML("ten", w.Path, "maxClusters: 10"))
	operator.Wait(t, "jsonpath={.status.used.clusters}=0", "policy", "ten")
	createConcurrently(t, w, 20, "{power: 'Off', mount: false, issueKubeconfig: false, secrets: {enabled: false}}")
	waitForReadyReasons(t, w, map[string]int{v1alpha1.ReasonPoweredOff: 10, v1alpha1.ReasonPolicyLimit: 10})
	onA, onB := len(m.a.Status(t).Clusters), len(m.b.Status(t).Clusters)
	require.Equal(t, 10, onA+onB)
	require.InDelta(t, onA, onB, 2)
	operator.Wait(t, "jsonpath={.status.used.clusters}=10", "policy", "ten")
	w.In(t, operator.Path).Kubectl("get", "placements").Fails(t, "Forbidden")

	// The waiting Clusters get a place while the others are deleted, and must not keep it.
	w.Kubectl("delete", "clusters", "--all").Run(t)
	operator.Kubectl("delete", "policy", "ten").Run(t)
	stack.Eventually(t, "no Placement", func() error {
		left := operator.Kubectl("get", "placements", "-o", "name").Run(t)
		return stack.Expect(left == "", "there are %s", left)
	})
	require.Empty(t, append(m.a.Status(t).Clusters, m.b.Status(t).Clusters...))
}

func (m *moveTest) createClusters(t *testing.T) {
	w := m.w
	w.Apply(t, stack.PoolYAML("work", "dev", "far", "min: 1"),
		stack.ClusterYAML("dev", "{mount: false, hostSelector: {zone: c}, tlsSANs: [dev.example.test]}"))
	w.WaitForReady(t, "dev", v1alpha1.ReasonNoHost, "zone=c")
	w.Patch(t, "dev", `{"hostSelector":{"zone":"a"}}`)
	m.pg = w.CreateMinimal(t, "pg", "--datastore=Postgres", "--host-selector=zone=b")
	require.Equal(t, "b", m.pg.Status.Host)
	waitForServingOn(t, w, "dev", m.a)
	m.dev = w.Connect(t, "dev")

	m.driver.waitForFiles(t, "machines/*", 1)
	w.Secret("put", "app/db", "password=hunter2").Run(t)
	createConfigMap(t, m.dev, "kept")
	createConfigMap(t, m.pg, "kept")
}

// forEachRoute sets both clusters' adminAccess to one address, and then reads from each by every route of each front.
func (m *moveTest) forEachRoute(t *testing.T, allowedIP string, check func(error)) {
	t.Helper()
	for _, name := range []string{"dev", "pg"} {
		m.w.Patch(t, name, `{"adminAccess":["`+allowedIP+`/32"]}`)
		m.w.WaitForReady(t, name, v1alpha1.ReasonServing)
	}
	byAlias := m.dev.WithConfig(t, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		server.TLSServerName = "dev.example.test"
	})
	logins := []stack.Login{m.dev.Login, byAlias, m.pg.Login, m.w.Virtual(t, m.dev), m.w.Virtual(t, m.pg)}
	nodePort := strings.TrimPrefix(m.w.Get(t, "dev").Status.NodeEndpoint, "https://203.0.113.7:")

	for _, host := range []*stack.Host{m.a, m.b} {
		for _, login := range logins {
			check(host.Through(t, login).GetJSON(t, configMapsPath+"/kept", nil))
		}
		clusterCA, _ := pem.Decode(m.dev.Config(t).CAData) // the front's comes second
		assert.Equal(t, string(pem.EncodeToMemory(clusterCA)), host.GetNodePort(t, nodePort, "/cacerts"))
	}
}

func (m *moveTest) moveSQLiteCluster(t *testing.T) {
	t.Log("a SQLite cluster moves with its data, its logs, its machine and its login to the vault")
	w, dev := m.w, m.dev
	writers := startWriters(t, dev.Login, "w")
	writers.waitForMore(t)
	w.Patch(t, "dev", `{"hostSelector":null}`)
	drain(m.hosts, "a").Run(t)
	waitForServingOn(t, w, "dev", m.b)
	writers.waitForMore(t)
	writers.stopAndVerify(t)
	waitForLocalCopyGone(t, m.a, dev)

	m.forEachRoute(t, stack.ClientIP, func(err error) { assert.NoError(t, err) })
	stack.Contains(t, assertStatus(t, http.StatusOK, dev.Config(t), v1alpha1.AuditLogPath), `"name":"kept"`)
	dev.Apply(t, stack.ExternalSecretYAML("db", "app/db", "1h"))
	waitForSecretValue(t, dev, "db", "password", "hunter2")
	m.driver.waitForFiles(t, "machines/*", 1)
	require.Len(t, w.Claims(t), 1)
	w.Kubectl("delete", "nodepool", "work").Run(t)
	m.driver.waitForFiles(t, "machines/*", 0)
}

func (m *moveTest) moveBothBack(t *testing.T) {
	t.Log("a PostgreSQL cluster moves, and so does one that is switched off")
	w, pg := m.w, m.pg
	w.Patch(t, "dev", `{"power":"Off"}`)
	w.Patch(t, "pg", `{"hostSelector":null}`)
	w.Plugin("snapshot", "pg", "on-b").Run(t)
	createConfigMap(t, pg, "later")
	drain(m.hosts, "a", "--undo").Run(t)
	stack.Contains(t, drain(m.hosts, "b").Run(t), "dev in "+w.Path+" is on a", "pg in "+w.Path+" is on a")
	waitForServingOn(t, w, "pg", m.a)
	waitForLocalCopyGone(t, m.b, m.dev)
	waitForLocalCopyGone(t, m.b, pg)
	requireConfigMap(t, pg.Login, "later")

	t.Log("a snapshot can be restored on any host")
	w.Plugin("restore", "pg", "on-b").Run(t)
	requireConfigMap(t, pg.Login, "kept")
	requireNoConfigMap(t, pg.Login, "later")
}

func (m *moveTest) testUnbind(t *testing.T) {
	m.w.Plugin("snapshot", "dev", "of-dev").Run(t)
	m.w.Plugin("snapshot", "pg", "of-pg").Run(t)
	engine := m.w.Vault(t).LogicalCluster()
	m.w.Kubectl("delete", "apibinding", v1alpha1.ExportName).Run(t)

	require.Empty(t, databasesAndRoles(t, m.hosts.Postgres))
	m.hosts.Vault.WaitForRemoval(t, engine)
	m.hosts.Vault.WaitForRemoval(t, m.dev.ID())
	for _, host := range []*stack.Host{m.a, m.b} {
		stack.Eventually(t, "an empty host", func() error {
			status := host.Status(t)
			return stack.Expect(len(status.Clusters)+len(status.OrphanedVaults) == 0, "it has %+v", status)
		})
		host.Slipway("recover").Retry(t, "of-dev", "of-pg", "Vault")
	}
}

// testTransfers imports and exports through the load balancer, which takes turns between the hosts. Only one of them
// reconciles the Snapshot.
func (m *moveTest) testTransfers(t *testing.T) {
	key, w := newAgeKey(t), m.hosts.Workspace(t)
	file := key.forge(t, 2, 1e6)
	for range 2 {
		key.importFrom(w, file).Run(t)
		key.export(w, "moved").Run(t)
		file = key.export(w, "moved").Run(t)
		w.Kubectl("delete", "snapshot", "moved").Run(t)
	}
	w.WaitForUsage(t, v1alpha1.LimitDiskMB, 0, 0)
}
