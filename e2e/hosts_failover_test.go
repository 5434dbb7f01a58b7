//go:build e2e

package e2e

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// failoverTest is two hosts and a cluster on PostgreSQL. Each subtest leaves both hosts running.
type failoverTest struct {
	hosts       *stack.Hosts
	a, b        *stack.Host
	operator, w stack.Workspace
	c           stack.Cluster
}

func startFailoverTest(t *testing.T, home string) failoverTest {
	t.Helper()
	hosts := stack.NewHosts(t, shared, home)
	f := failoverTest{hosts: hosts, a: hosts.Add(t, "a"), b: hosts.Add(t, "b"), operator: hosts.Operator(t)}
	f.w = hosts.Workspace(t)
	f.c = f.w.CreateMinimal(t, "dev", "--datastore=Postgres")
	return f
}

func TestFailover(t *testing.T) {
	parallel(t, 150*time.Second)
	f := startFailoverTest(t, "root:failover")
	t.Run("an outage of kcp moves nothing", f.testKCPOutage)
	t.Run("after kill -9, the other host has every write and revocation", f.testKilledHost)
	t.Run("a frozen host that thaws writes nothing, and serves no stale read", f.testFrozenHost)
	t.Run("a front whose provider is down finds where its cluster has gone", func(t *testing.T) {
		first, second := hostOf(t, f.w, "dev", f.a, f.b)
		f.operator.Wait(t, "jsonpath={.status.phase}=Ready", "host", second.Name)
		first.StopProvider(t)
		waitForServingOn(t, f.w, "dev", second)
		waitForConfigMap(t, first.Through(t, f.c.Login), "kube-root-ca.crt")
	})
}

func (f failoverTest) leaseRenewTime(t *testing.T, host *stack.Host) time.Time {
	t.Helper()
	leases := "/apis/coordination.k8s.io/v1/namespaces/" + v1alpha1.ProviderNamespace + "/leases/"
	var lease coordinationv1.Lease
	require.NoError(t, f.operator.GetJSON(t, leases+host.Name, &lease))
	return lease.Spec.RenewTime.Time
}

func (f failoverTest) testKCPOutage(t *testing.T) {
	first, second := hostOf(t, f.w, "dev", f.a, f.b)
	placements := f.operator.Kubectl("get", "placements", "-o", "jsonpath={.items[*].spec}")
	before, keeper := placements.Run(t), first.PID(t, "keeper", f.c.ID())
	load := stack.StartLoad(t, 2, 250*time.Millisecond, first.Through(t, f.c.Login), second.Through(t, f.c.Login))

	reconnect := f.hosts.CutKCP(t)
	stack.Eventually(t, "the Leases to expire", func() error {
		age := time.Since(f.leaseRenewTime(t, first))
		return stack.Expect(age > 20*time.Second, "the last renewal was %s ago", age)
	})
	reconnect()
	secondRenewal := time.Now().Add(3 * time.Second)
	for _, host := range []*stack.Host{first, second} {
		stack.Eventually(t, "two renewals", func() error {
			return stack.Expect(f.leaseRenewTime(t, host).After(secondRenewal), "%s has not made them", host.Name)
		})
	}

	load.Stop()
	assert.Equal(t, before, placements.Run(t))
	assert.Equal(t, keeper, first.PID(t, "keeper", f.c.ID()))
}

func (f failoverTest) testKilledHost(t *testing.T) {
	first, second := hostOf(t, f.w, "dev", f.a, f.b)
	f.operator.Kubectl("label", "host", first.Name, "first=true").Run(t)
	f.w.CreateMinimal(t, "lite", "--host-selector=first=true", "--power=Off")
	kept := newCredential(t, f.w, "kept", "dev", "role: view")
	revoked := newCredential(t, f.w, "revoked", "dev", "role: view")
	writers := startWriters(t, f.c.Login, "killed")
	writers.waitForMore(t)
	f.w.Kubectl("delete", "credential", "revoked").Run(t)

	// The limit is on the takeover, which timers decide. The boot after it depends on what else the machine runs.
	start := time.Now()
	first.Kill(t)
	var takeover time.Duration
	stack.Eventually(t, "the other host to refuse the revoked credential", func() error {
		if takeover == 0 && second.Status(t).State(f.c.ID()) != "" {
			takeover = time.Since(start)
		}
		err := revoked.GetJSON(t, "/version", nil)
		require.Error(t, err, "a revoked credential works")
		return stack.Expect(takeover != 0 && apierrors.IsUnauthorized(err), "%v", err)
	})
	writers.waitForMore(t)
	t.Logf("the other host took over after %s, and writes went on after %s", takeover, time.Since(start))
	assert.Less(t, takeover, 45*time.Second)

	writers.stopAndVerify(t)
	requireAuthenticated(t, kept)
	waitForServingOn(t, f.w, "dev", second)
	assert.Equal(t, f.c.Config(t).CertData, f.w.Connect(t, "dev").Config(t).CertData)

	t.Log("a SQLite cluster says that its host is lost, and waits for it")
	f.w.WaitForReady(t, "lite", v1alpha1.ReasonHostLost, first.Name, "SQLite")
	f.operator.Wait(t, "jsonpath={.status.phase}=Lost", "host", first.Name)
	stack.Contains(t, doctor(t, second.Instance), "FAIL  host "+first.Name+": it is lost")
	first.Start(t)
	f.w.WaitForReady(t, "lite", v1alpha1.ReasonPoweredOff)
	waitForLocalCopyGone(t, first, f.c)
	f.w.Plugin("delete", "--purge", "lite").Run(t)
}

func (f failoverTest) testFrozenHost(t *testing.T) {
	const flagPath = configMapsPath + "/flag?resourceVersion=0" // served from the apiserver's cache
	const read = "GET " + flagPath + " HTTP/1.1\r\nHost: a\r\n\r\n"
	const object = `{"metadata":{"name":"thawed"}}`
	write := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: a\r\n"+
		"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", configMapsPath, len(object), object)

	first, second := hostOf(t, f.w, "dev", f.a, f.b)
	f.c.Kubectl("create", "configmap", "flag", "--from-literal=is=old").Run(t)
	viewer := newCredential(t, f.w, "viewer", "dev", "role: view")
	var conns []*rawConn
	for _, login := range []stack.Login{f.c.Login, viewer, f.c.Login} {
		conn := dialHost(t, first, login)
		conn.send(t, read)
		stack.Contains(t, conn.response(), "200 OK", `"is":"old"`)
		conns = append(conns, conn)
	}
	oldURL := postgresURL(f.hosts.Postgres, databaseOf(f.c), databasePassword(t, first.Instance, f.c), databaseOf(f.c))
	writers := startWriters(t, f.c.Login, "frozen")
	writers.waitForMore(t)

	thaw := first.Freeze(t)
	waitForServingOn(t, f.w, "dev", second)
	f.c.Kubectl("patch", "configmap", "flag", "-p", `{"data":{"is":"new"}}`).Run(t)
	f.w.Kubectl("delete", "credential", "viewer").Run(t)
	for i, request := range []string{read, read, write} {
		conns[i].send(t, request)
	}
	thaw()
	for _, conn := range conns {
		require.NotRegexp(t, "^20", conn.response())
	}

	_, err := pgx.Connect(t.Context(), oldURL)
	require.ErrorContains(t, err, "password authentication failed")
	waitForLocalCopyGone(t, first, f.c)
	writers.waitForMore(t)
	writers.stopAndVerify(t)
	requireNoConfigMap(t, f.c.Login, "thawed")
	stack.Contains(t, first.Through(t, f.c.Login).Kubectl("get", "--raw", flagPath).Run(t), `"is":"new"`)
}

// rawConn is one connection to a cluster, on which a request can wait for a frozen host.
type rawConn struct {
	net.Conn
	reader *bufio.Reader
}

func dialHost(t *testing.T, host *stack.Host, login stack.Login) *rawConn {
	t.Helper()
	tcp, err := host.Dial(t.Context())
	require.NoError(t, err)
	conn := tls.Client(tcp, tlsConfigFor(t, login, "http/1.1"))
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(2*stack.Timeout)))
	return &rawConn{conn, bufio.NewReader(conn)}
}

func (c *rawConn) send(t *testing.T, request string) {
	t.Helper()
	_, err := io.WriteString(c, request)
	require.NoError(t, err)
}

// response returns the status and the body, or the reason why there is no response.
func (c *rawConn) response() string {
	resp, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return err.Error()
	}
	body, _ := io.ReadAll(resp.Body)
	return resp.Status + " " + string(body)
}

func TestHostsOutliveWhatTheyShare(t *testing.T) {
	parallel(t, 90*time.Second)
	f := startFailoverTest(t, "root:outlive")
	createConfigMap(t, f.c, "kept")

	t.Run("a deleted cluster's record that kcp loses is shared again", f.testLostRecord)
	t.Run("a cluster whose database is lost with its host waits for that host's backup", f.testLostDatabaseAndHost)
	t.Run("a forged path does not escape a Policy on another host", func(t *testing.T) {
		first, second := hostOf(t, f.w, "dev", f.a, f.b)
		f.operator.Apply(t, policyYAML("team", f.w.Path, "maxDatastoreMB: 500"))
		f.w.Patch(t, "dev", `{"power":"Off"}`)
		f.w.WaitForReason(t, "dev", v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonAllowed, "team")
		claimPath(t, f.w, "root:demo")
		drain(f.hosts, first.Name).Run(t)
		waitForPlacement(t, f.w, "dev", second)
		f.w.Patch(t, "dev", `{"idleTimeout":"1h"}`) // so that the status must come from the new host
		f.w.WaitForReason(t, "dev", v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonAllowed, "team")
		claimPath(t, f.w, f.w.Path)
	})
	t.Run("a cluster whose database is lost while it sleeps can be deleted", func(t *testing.T) {
		host, _ := hostOf(t, f.w, "dev", f.a, f.b)
		f.w.Patch(t, "dev", `{"power":"Off"}`)
		waitForSleep(t, f.w, host.Instance, f.c)
		dropDatabase(t, f.hosts.Postgres, f.c)
		f.w.Plugin("delete", "dev").Run(t)
		require.Empty(t, host.Status(t).Clusters)
	})
}

func (f failoverTest) testLostRecord(t *testing.T) {
	f.w.Plugin("clone", "dev", "gone", "--datastore=Postgres", "--power=Off", "--mount=false", "--secrets=false").Run(t)
	f.w.WaitForReason(t, "gone", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
	gone := f.w.Connect(t, "gone")
	_, otherHost := hostOf(t, f.w, "gone", f.a, f.b)
	f.w.Plugin("delete", "gone").Run(t)

	waitForRecord := func() (name string) {
		stack.Eventually(t, "the shared record", func() error {
			records, err := f.operator.Client(t).CoreV1().ConfigMaps(v1alpha1.ProviderNamespace).
				List(t.Context(), metav1.ListOptions{})
			require.NoError(t, err)
			for _, record := range records.Items {
				text := fmt.Sprint(record.Data)
				isLastSnapshot := strings.Contains(text, gone.ID()) && strings.Contains(text, `"stored":true`)
				if name = record.Name; isLastSnapshot && record.DeletionTimestamp == nil {
					return nil
				}
			}
			return errors.New("there is none")
		})
		return name
	}
	f.operator.Kubectl("delete", "configmap", waitForRecord(), "-n", v1alpha1.ProviderNamespace, "--wait=false").Run(t)
	waitForRecord()
	otherHost.Slipway("recover").Retry(t, "gone")

	t.Log("the cluster comes back with its database")
	f.w.Plugin("undelete", "gone").Run(t)
	f.w.Patch(t, "gone", `{"power":"Auto"}`)
	waitForConfigMap(t, gone.Login, "kept")
	f.w.Plugin("delete", "--purge", "gone").Run(t)
}

func (f failoverTest) testLostDatabaseAndHost(t *testing.T) {
	host, _ := hostOf(t, f.w, "dev", f.a, f.b)
	f.w.Vault(t)
	backup := filepath.Join(t.TempDir(), "backup")
	host.Slipway("backup", backup).Run(t)
	host.Kill(t)
	dropDatabase(t, f.hosts.Postgres, f.c)
	f.w.WaitForReady(t, "dev", v1alpha1.ReasonHostLost, host.Name, "no database")

	t.Log("the restored host takes the cluster back, even from a host that has been given it")
	f.operator.Kubectl("delete", "host", host.Name).Run(t)
	f.w.WaitForReady(t, "dev", v1alpha1.ReasonDataMissing)
	host.Dir += "-restored"
	host.Slipway("restore", backup, "--installation-key-file", f.hosts.KeyFile).Run(t)
	host.Start(t)
	f.w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	waitForConfigMap(t, f.c.Login, "kept")
}
