//go:build e2e

package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// This test is alone on the machine, as it has a limit in seconds.
func TestALostHostsClustersFailOver(t *testing.T) {
	all := stack.NewHosts(t, shared, "root:failover")
	a, b := all.Add(t, "a"), all.Add(t, "b")
	operator, w := all.Operator(t), all.Workspace(t)
	dev := w.Create(t, "dev", "--datastore=Postgres", "--secrets=false")
	first, second := where(t, w, "dev", a, b)
	operator.Kubectl("label", "host", first.Name, "first=true").Run(t)
	lite := w.Create(t, "lite", "--host-selector=first=true", "--secrets=false")
	lite.Kubectl("create", "configmap", "kept").Run(t)
	w.Apply(t, credential("kept", "role: view")+"---\n"+credential("revoked", "role: view"))
	kept, revoked := openCredential(t, w, "kept"), openCredential(t, w, "revoked")
	placements := operator.Kubectl("get", "placements", "-o", "jsonpath={.items[*].spec}")

	t.Log("an outage of kcp, of more than a Lease, moves nothing")
	before, keeper := placements.Run(t), first.PID(t, "keeper", dev.ID())
	load, restore := stack.StartLoad(t, 2, 100*time.Millisecond, first.Through(t, dev.Login), second.Through(t, dev.Login)), all.CutKCP(t)
	renewed := func(host *stack.Host) time.Time {
		at, err := time.Parse(time.RFC3339, operator.Kubectl("get", "lease", "-n", v1alpha1.ProviderNamespace, host.Name, "-o", "jsonpath={.spec.renewTime}").Run(t))
		stack.Must(t, err)
		return at
	}
	stack.Eventually(t, "the Leases to run out", func() error { return stack.Holds(time.Since(renewed(first)) > 20*time.Second, "not yet") })
	restore()
	returned := time.Now()
	for _, host := range []*stack.Host{a, b} {
		stack.Eventually(t, "two renewals", func() error { return stack.Holds(renewed(host).Sub(returned) > 3*time.Second, "not yet") })
	}
	load.Stop()
	require.Equal(t, before, placements.Run(t))
	require.Equal(t, keeper, first.PID(t, "keeper", dev.ID()))

	t.Log("after kill -9, the other host serves every acknowledged write and revocation")
	writers := startWriters(t, dev.Login, "killed")
	writers.awaitMore(t, 100)
	w.Kubectl("delete", "credential", "revoked").Run(t)
	began := time.Now()
	first.Kill(t)
	stack.Eventually(t, "an answer", func() error {
		result := revoked.Kubectl("get", "--raw", "/version").Try(t.Context())
		require.NotZero(t, result.Code, "a revoked credential works")
		return stack.Holds(strings.Contains(result.Stderr, "You must be logged in"), "%s", result.Stderr)
	})
	writers.awaitMore(t, 10)
	if t.Logf("writes go on after %s", time.Since(began)); time.Since(began) > 45*time.Second {
		t.Error("that is over 45 s")
	}
	writers.stopAndCheck(t)
	kept.Kubectl("get", "configmaps").Run(t)
	awaitHost(t, w, "dev", second)
	require.Equal(t, dev.Config(t).CertData, w.Open(t, "dev").Config(t).CertData)

	t.Log("a SQLite cluster says so, and waits")
	stack.Contains(t, w.AwaitReason(t, "lite", v1alpha1.ConditionReady, v1alpha1.ReasonHostLost), first.Name, "SQLite")
	operator.Await(t, "jsonpath={.status.phase}=Lost", "host", first.Name)
	stack.Contains(t, second.Slipway("doctor").Try(t.Context()).Stdout, "FAIL  host "+first.Name+": it is lost")
	first.Start(t)
	awaitHost(t, w, "lite", first)
	lite.Kubectl("get", "configmap", "kept").Run(t)
	awaitGone(t, first, dev)
	w.Kubectl("slipway", "delete", "lite").Run(t)

	t.Log("a host that is frozen and thawed writes nothing, and serves no stale read")
	dev.Kubectl("create", "configmap", "flag", "--from-literal=is=old").Run(t)
	const flag = "/api/v1/namespaces/default/configmaps/flag?resourceVersion=0" // from the apiserver's cache
	write := fmt.Sprintf("POST /api/v1/namespaces/default/configmaps HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s",
		len(`{"metadata":{"name":"thawed"}}`), `{"metadata":{"name":"thawed"}}`)
	read := "GET " + flag + " HTTP/1.1\r\nHost: a\r\n\r\n"
	var waiting []*wire
	for _, login := range []stack.Login{dev.Login, kept, dev.Login} {
		waiting = append(waiting, openWire(t, second, login))
		waiting[len(waiting)-1].send(t, read)
		stack.Contains(t, waiting[len(waiting)-1].answer(), "200 OK", `"is":"old"`)
	}
	password := passwordOf(t, second.Instance, dev)
	writers = startWriters(t, dev.Login, "frozen")
	writers.awaitMore(t, 50)
	thaw := second.Freeze(t)
	awaitHost(t, w, "dev", first)
	dev.Kubectl("patch", "configmap", "flag", "-p", `{"data":{"is":"new"}}`).Run(t)
	w.Kubectl("delete", "credential", "kept").Run(t)
	for i, request := range []string{read, read, write} {
		waiting[i].send(t, request)
	}
	thaw()
	for _, old := range waiting {
		require.NotRegexp(t, "^20", old.answer())
	}
	_, err := logIn(t, all.Postgres, databaseOf(dev), password, databaseOf(dev))
	require.ErrorContains(t, err, "password authentication failed")
	awaitGone(t, second, dev)
	writers.awaitMore(t, 50)
	writers.stopAndCheck(t)
	dev.Kubectl("get", "configmap", "thawed").Fails(t, "NotFound")
	stack.Contains(t, second.Through(t, dev.Login).Kubectl("get", "--raw", flag).Run(t), `"is":"new"`)

	t.Log("a front whose provider is down finds where its clusters have gone")
	operator.Await(t, "jsonpath={.status.phase}=Ready", "host", second.Name)
	first.StopProvider(t)
	awaitHost(t, w, "dev", second)
	stack.Contains(t, first.Through(t, dev.Login).Kubectl("get", "--raw", flag).Run(t), `"is":"new"`)
}

func TestHostsOutliveWhatTheyShare(t *testing.T) {
	t.Parallel()
	all := stack.NewHosts(t, shared, "root:outlive")
	a, b := all.Add(t, "a"), all.Add(t, "b")
	operator, w := all.Operator(t), all.Workspace(t)
	operator.Apply(t, policy("team", w.Path, "maxDatastoreMB: 500"))
	dev := w.Create(t, "dev", "--datastore=Postgres", "--secrets=false")
	first, second := where(t, w, "dev", a, b)
	dev.Kubectl("create", "configmap", "kept").Run(t)

	t.Log("a snapshot's record that kcp has lost is shared again")
	gone := w.Create(t, "gone", "--datastore=Postgres", "--secrets=false")
	gone.Kubectl("create", "configmap", "kept").Run(t)
	w.Kubectl("slipway", "delete", "gone").Run(t)
	var record string
	isShared := func() error {
		stored := operator.Kubectl("get", "configmaps", "-n", v1alpha1.ProviderNamespace, "-o", "jsonpath={.items[*].data.*}").Run(t)
		found := regexp.MustCompile(`"id":"(\w+)".*"stored":true`).FindStringSubmatch(stored)
		if found != nil {
			record = "snapshot." + found[1]
		}
		return stack.Holds(found != nil, "there are %s", stored)
	}
	stack.Eventually(t, "the record", isShared)
	operator.Kubectl("delete", "configmap", record, "-n", v1alpha1.ProviderNamespace, "--wait=false").Run(t)
	stack.Eventually(t, "the record again", isShared)
	stack.Contains(t, second.Slipway("recover").Run(t), "gone")

	t.Log("a deleted cluster comes back with its database, on any host")
	w.Kubectl("slipway", "undelete", "gone").Run(t)
	gone.Kubectl("get", "configmap", "kept").Run(t)
	w.Kubectl("slipway", "delete", "--purge", "gone").Run(t)

	t.Log("a cluster whose database is lost with its host waits for that host's backup")
	w.Vault(t)
	backup := filepath.Join(t.TempDir(), "backup")
	first.Slipway("backup", backup).Run(t)
	first.Kill(t)
	drop(t, all.Postgres, dev)
	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonHostLost), first.Name, "no database")

	t.Log("that host takes it back even from one that has been given it")
	operator.Kubectl("delete", "host", first.Name).Run(t)
	w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonDataMissing)
	first.Dir += "-restored"
	first.Slipway("restore", backup, "--installation-key-file", all.KeyFile).Run(t)
	first.Start(t)
	w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonServing)
	dev.Kubectl("get", "configmap", "kept").Run(t)

	t.Log("a forged path does not shake a Policy off on another host")
	w.Kubectl("annotate", "logicalcluster", "cluster", "--overwrite", "kcp.io/path=root:demo").Run(t)
	stack.Slipway("drain", first.Name, "--kubeconfig", all.ProviderKubeconfig).Run(t)
	awaitHost(t, w, "dev", second)
	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonAllowed), "team")
	w.Kubectl("annotate", "logicalcluster", "cluster", "--overwrite", "kcp.io/path="+w.Path).Run(t)

	t.Log("a cluster whose database is lost while it sleeps can be deleted")
	w.Kubectl("slipway", "sleep", "dev").Run(t)
	asleep(t, w, second.Instance, dev)
	drop(t, all.Postgres, dev)
	w.Kubectl("slipway", "delete", "dev").Run(t)
	require.Empty(t, second.Status(t).Clusters)
}

// wire is one connection to a cluster, on which a request can wait for a host that is frozen.
type wire struct {
	net.Conn
	reader *bufio.Reader
}

func openWire(t *testing.T, to *stack.Host, login stack.Login) *wire {
	t.Helper()
	config, err := rest.TLSConfigFor(login.Config(t))
	stack.Must(t, err)
	raw, err := to.Dial(t.Context())
	stack.Must(t, err)
	conn := tls.Client(raw, config)
	t.Cleanup(func() { conn.Close() })
	stack.Must(t, conn.SetDeadline(time.Now().Add(stack.Patience)))
	return &wire{conn, bufio.NewReader(conn)}
}

func (w *wire) send(t *testing.T, request string) {
	t.Helper()
	_, err := io.WriteString(w, request)
	stack.Must(t, err)
}

// answer returns the status and the body, or why there is none.
func (w *wire) answer() string {
	resp, err := http.ReadResponse(w.reader, nil)
	if err != nil {
		return err.Error()
	}
	body, _ := io.ReadAll(resp.Body)
	return resp.Status + " " + string(body)
}
