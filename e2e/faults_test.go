//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// faultTest is an instance of its own, whose processes the test kills, with the Cluster dev.
type faultTest struct {
	in *stack.Instance
	w  stack.Workspace
	c  stack.Cluster
}

func TestFaults(t *testing.T) {
	parallel(t, 240*time.Second)
	in := stack.Start(t, "--kcp", stack.KCPWith(t, "--feature-gates=WorkspaceMounts=false"))
	w := in.Demo()
	f := faultTest{in, w, w.Create(t, "dev", "--secrets=false")}
	f.c.Apply(t, secretYAML("kept", "k", "v"))

	for _, subtest := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"with kcp's mounts off, the rest works", f.testMountsOff},
		{"killing the provider and the front leaves a watch and k3s alone", f.testKillProviderAndFront},
		{"up keeps the port open while it restarts the front", f.testFrontRestart},
		{"an idle provider writes nothing", f.testIdleProvider},
		{"a sleeping cluster wakes without kcp and the provider", f.testWakeAlone},
		{"without kcp, a killed keeper comes back with every write", f.testKCPOutage},
		{"a killed supervisor's processes are adopted", f.testKillSupervisor},
		{"after down and up the old kubeconfig works", f.testDownAndUp},
		{"a revocation that was saved but not delivered counts", f.testUndeliveredRevocation},
		{"a killed k3s comes back despite a tenant's broken webhook", f.testBrokenWebhook},
		{"an unreadable state file is not a missing one", f.testUnreadableRecord},
		{"a damaged datastore is not Ready, and a Snapshot brings it back", f.testDamagedDatastore},
		{"missing data is Unavailable, and never empty", f.testMissingData},
		{"a cluster deleted while its data is missing can be undeleted later", f.testDeleteWithMissingData},
		{"a Cluster that goes without its finalizer is stopped and kept", f.testOrphanedClusters},
	} {
		if !t.Run(subtest.name, subtest.run) {
			return // the instance is left in an unknown state
		}
	}
}

func (f faultTest) requireData(t *testing.T) {
	t.Helper()
	var secret corev1.Secret
	require.NoError(t, f.c.GetJSON(t, "/api/v1/namespaces/default/secrets/kept", &secret))
	require.Equal(t, "v", string(secret.Data["k"]))
}

// revokeOneOfTwo creates two Credentials and deletes one. The returned function checks that just the other works.
func (f faultTest) revokeOneOfTwo(t *testing.T, prefix string) (requireStillRevoked func()) {
	t.Helper()
	kept := newCredential(t, f.w, prefix+"-kept", "dev", "role: view")
	revoked := newCredential(t, f.w, prefix+"-revoked", "dev", "role: view")
	f.w.Kubectl("delete", "credential", prefix+"-revoked").Run(t)
	return func() {
		t.Helper()
		requireAuthenticated(t, kept)
		requireUnauthorized(t, revoked)
	}
}

// whileProviderIsDown makes a change that the running provider never sees, and that its successor finds.
func (f faultTest) whileProviderIsDown(t *testing.T, change func()) {
	t.Helper()
	provider := f.in.PID(t, "provider", "")
	stack.Freeze(t, provider)
	change()
	stack.Kill(t, provider)
}

func (f faultTest) testMountsOff(t *testing.T) {
	f.w.WaitForReason(t, "dev", v1alpha1.ConditionMounted, v1alpha1.ReasonMountsOff, "WorkspaceMounts")
	f.w.Virtual(t, f.c).Kubectl("get", "secret", "kept").Run(t)
}

func (f faultTest) testKillProviderAndFront(t *testing.T) {
	events, err := f.c.Client(t).CoreV1().ConfigMaps("default").Watch(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	pids := f.in.ClusterPIDs(t, f.c.ID())
	for _, role := range []string{"provider", "front"} {
		killAndWaitForRestart(t, f.in, role, "")
		f.c.Kubectl("create", "configmap", role).Retry(t)
		waitForEvent(t, events, role)
	}

	f.w.PatchStatus(t, "dev", `{"phase":"Unknown"}`)
	f.w.Wait(t, "jsonpath={.status.phase}=Ready", "cluster", "dev")
	assert.Equal(t, pids, f.in.ClusterPIDs(t, f.c.ID()))
}

func waitForEvent(t *testing.T, events watch.Interface, name string) {
	t.Helper()
	timeout := time.After(stack.Timeout)
	for {
		select {
		case event, open := <-events.ResultChan():
			require.True(t, open && event.Type != watch.Error, "the watch ended before %s: %v", name, event.Object)
			if event.Object.(metav1.Object).GetName() == name {
				return
			}
		case <-timeout:
			t.Fatalf("the watch never showed %s", name)
		}
	}
}

func (f faultTest) testFrontRestart(t *testing.T) {
	old := f.in.PID(t, "front", "")
	load := startConnectionLoad(t, f.c.Login, f.w.Virtual(t, f.c))
	load.waitForMore(t)
	require.NoError(t, syscall.Kill(old, syscall.SIGTERM))
	stack.WaitForExit(t, old)
	load.waitForMore(t)
}

func (f faultTest) testIdleProvider(t *testing.T) {
	f.w.Kubectl("get", "events").Retry(t, v1alpha1.ReasonServing)
	versions := func() string {
		return jsonPath(t, f.w.Login, "{.items[*].metadata.resourceVersion}", "events,clusters,vaults,catalogs")
	}
	stack.Eventually(t, "nothing to be written", func() error {
		before := versions()
		return stack.Expect(versions() == before, "the objects change")
	})
}

func (f faultTest) testWakeAlone(t *testing.T) {
	sleepCluster(t, f.w, f.in, f.c)
	kcp, provider, front := f.in.PID(t, "kcp", ""), f.in.PID(t, "provider", ""), f.in.PID(t, "front", "")
	thawKCP, thawProvider := stack.Freeze(t, kcp), stack.Freeze(t, provider)
	f.requireData(t)

	thawFront := stack.Freeze(t, front)
	stack.Contains(t, doctor(t, f.in), "the provider does not answer", "the front does not answer")
	thawFront()
	thawKCP()
	thawProvider()
	f.w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
}

func (f faultTest) testKCPOutage(t *testing.T) {
	requireStillRevoked := f.revokeOneOfTwo(t, "outage")
	virtual := f.w.Virtual(t, f.c)
	watch, kcp := watchNamespaces(t, virtual), f.in.PID(t, "kcp", "")
	stack.Freeze(t, kcp)

	t.Log("logins that need kcp end, and the direct route serves")
	requireEndsWithin(t, watch, 10*time.Second)
	virtual.Kubectl("get", "--raw", "/version").Fails(t, "ServiceUnavailable")
	killAndWaitForRestart(t, f.in, "provider", "")

	slot, writers := f.in.PID(t, "slot", f.c.ID()), startWriters(t, f.c.Login, "keeper")
	writers.waitForMore(t)
	killAndWaitForRestart(t, f.in, "keeper", f.c.ID())
	writers.waitForMore(t)
	writers.stopAndVerify(t)
	assert.False(t, stack.Alive(slot), "the old k3s is still running")
	requireControllersAct(t, f.c, "after-the-keeper")
	requireStillRevoked()
	stack.Contains(t, doctor(t, f.in), "FAIL  provider process: its check of kcp failed", "ok    front process")

	stack.Kill(t, kcp)
	f.requireData(t)
	f.w.Kubectl("get", "cluster", "dev").Retry(t)
	f.w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
}

func (f faultTest) testKillSupervisor(t *testing.T) {
	before := f.in.Status(t)
	stack.Kill(t, before.Supervisor)
	require.NoError(t, f.in.Up())
	assert.Equal(t, before.Processes, f.in.Status(t).Processes)
	killAndWaitForRestart(t, f.in, "front", "")
}

func (f faultTest) testDownAndUp(t *testing.T) {
	requireStillRevoked := f.revokeOneOfTwo(t, "down")
	pids := append(f.in.ClusterPIDs(t, f.c.ID()), stack.ProcessesMatching(t, f.in.Dir)...)
	require.NoError(t, f.in.Down())
	assert.Empty(t, f.in.Status(t).Processes)
	stack.WaitForExit(t, pids...)

	require.NoError(t, f.in.Up())
	f.requireData(t)
	requireStillRevoked()
}

// testUndeliveredRevocation edits the record as a provider would have, had it been killed before it told the keeper.
func (f faultTest) testUndeliveredRevocation(t *testing.T) {
	// The regexp below matches the comma before halfway's certificate, so the record needs another one before it.
	earlier := newCredential(t, f.w, "earlier", "dev", "role: view")
	login := newCredential(t, f.w, "halfway", "dev", "role: view")
	f.whileProviderIsDown(t, func() {
		f.w.Kubectl("delete", "credential", "halfway", "--wait=false").Run(t)
		record := filepath.Join(f.in.ClusterDir(f.c.ID()), "cluster.json")
		replaceInFile(t, record, `,\s*\{[^{}]*"slipway:credential:halfway"[^{}]*\}`, "")
	})
	f.w.Wait(t, "delete", "credential", "halfway")
	requireUnauthorized(t, login)
	requireAuthenticated(t, earlier)
}

func (f faultTest) testBrokenWebhook(t *testing.T) {
	f.c.Apply(t, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: broken}
webhooks:
  - name: broken.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: default, name: none}}
    rules: [{apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE]}]
`)
	killAndWaitForRestart(t, f.in, "slot", f.c.ID())
	slot := f.in.PID(t, "slot", f.c.ID())
	f.w.WaitForCluster(t, "dev", func(c *v1alpha1.Cluster) error {
		message := meta.FindStatusCondition(c.Status.Conditions, v1alpha1.ConditionReady).Message
		return stack.Expect(strings.Contains(message, "webhook or policy"), "Ready says %q", message)
	})

	f.c.Kubectl("delete", "validatingwebhookconfiguration", "broken").Run(t)
	f.w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	requireControllersAct(t, f.c, "after-the-slot")
	assert.Equal(t, slot, f.in.PID(t, "slot", f.c.ID()), "k3s exited meanwhile")
}

func (f faultTest) testUnreadableRecord(t *testing.T) {
	id := f.w.CreateMinimal(t, "future", "--power=Off").ID()
	record := filepath.Join(f.in.ClusterDir(id), "cluster.json")
	f.whileProviderIsDown(t, func() {
		require.NoError(t, os.Rename(record, record+".aside"))
		writeFile(t, record, `{"format": 99}`)
		f.w.Kubectl("delete", "cluster", "future", "--wait=false").Run(t)
	})
	f.w.WaitForReady(t, "future", v1alpha1.ReasonHostError)

	require.NoError(t, os.Rename(record+".aside", record))
	f.w.Wait(t, "delete", "cluster", "future")
	requireNothingLeft(t, f.in, id)
}

func (f faultTest) testDamagedDatastore(t *testing.T) {
	f.w.Plugin("snapshot", "dev", "whole").Run(t)
	createConfigMap(t, f.c, "after-the-snapshot")
	_, revision := listConfigMaps(t, f.c.Login)
	for _, name := range []string{"state.db", "state.db-wal"} {
		path := filepath.Join(f.in.ClusterDir(f.c.ID()), "data", name)
		writeFile(t, path, strings.Repeat("\xff", len(readFile(t, path))))
	}
	stack.Eventually(t, "a request to fail", func() error {
		read := f.c.Kubectl("get", "secret", "kept", "--request-timeout=5s").Try(t.Context())
		return stack.Expect(read.Code != 0, "SQLite's cache still answers")
	})

	f.w.WaitForReady(t, "dev", v1alpha1.ReasonDataMissing, "kubectl slipway restore")
	f.w.Plugin("restore", "dev", "whole").Run(t)
	f.requireData(t)
	requireRevisionExpired(t, f.c, revision)
}

// testMissingData first takes away the datastore of a running cluster, and then the cluster's whole folder.
func (f faultTest) testMissingData(t *testing.T) {
	folder, aside := f.in.ClusterDir(f.c.ID()), f.in.Dir+" aside"
	requireUnavailable := func() {
		t.Helper()
		killAndWaitForRestart(t, f.in, "provider", "")
		f.w.PatchStatus(t, "dev", "null")
		f.w.Wait(t, "jsonpath={.status.phase}=Unavailable", "cluster", "dev")
		f.w.WaitForReady(t, "dev", v1alpha1.ReasonDataMissing)
		isSlot := func(p stack.Process) bool { return p.Role == "slot" }
		require.False(t, slices.ContainsFunc(f.in.Status(t).Processes, isSlot), "k3s is running")
	}

	require.NoError(t, os.Rename(folder+"/data", aside+" data"))
	f.w.WaitForReady(t, "dev", v1alpha1.ReasonDataMissing)
	killAndWaitForRestart(t, f.in, "keeper", f.c.ID())
	f.c.Kubectl("get", "--raw", "/version").Fails(t, "ServiceUnavailable", "datastore is missing")
	requireUnavailable()

	require.NoError(t, os.Rename(folder, aside))
	require.NoError(t, os.Rename(aside+" data", aside+"/data"))
	requireUnavailable()
	require.NoDirExists(t, folder)

	require.NoError(t, os.Rename(aside, folder))
	f.w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	f.requireData(t)
}

func (f faultTest) testDeleteWithMissingData(t *testing.T) {
	data, aside := filepath.Join(f.in.ClusterDir(f.c.ID()), "data"), f.in.Dir+" aside"
	sleepCluster(t, f.w, f.in, f.c)
	require.NoError(t, os.Rename(data, aside))
	require.Equal(t, "DataMissing", f.in.Status(t).State(f.c.ID()))
	stack.Contains(t, f.w.Plugin("delete", "dev").Try(t.Context()).Stderr, "cannot be undeleted")
	require.Equal(t, "Orphaned", f.in.Status(t).State(f.c.ID()))

	require.NoError(t, os.Rename(aside, data))
	killAndWaitForRestart(t, f.in, "provider", "")
	f.w.Plugin("list", "--deleted").Retry(t, "dev-")
	f.w.Plugin("undelete", "dev").Run(t)
	f.requireData(t)
}

func (f faultTest) testOrphanedClusters(t *testing.T) {
	const removeFinalizers = `{"metadata":{"finalizers":null}}`
	other := f.in.NewWorkspace(t, stack.Bound, "alice")
	unseen := other.CreateMinimal(t, "dev", "--power=Off")
	other.Vault(t)
	pids := f.in.ClusterPIDs(t, f.c.ID())

	// A running provider would put the finalizers back. Its successor sees no deletion, and one workspace not at all.
	f.whileProviderIsDown(t, func() {
		for _, w := range []stack.Workspace{f.w, other} {
			w.Kubectl("patch", "cluster", "dev", "--type=merge", "-p", removeFinalizers).Run(t)
			w.Kubectl("delete", "cluster", "dev").Run(t)
		}
		other.Kubectl("patch", "vault", v1alpha1.VaultName, "--type=merge", "-p", removeFinalizers).Run(t)
		f.in.Admin(t, "root").Kubectl("delete", "workspace", other.Name(), "--timeout", stack.Timeout.String()).Run(t)
		f.w.Apply(t, stack.ClusterYAML("dev", "{power: 'Off'}"))
	})

	stack.WaitForExit(t, pids...)
	assertRefused(t, f.c.GetJSON(t, "/version", nil), "unrecognized name")
	f.w.WaitForReady(t, "dev", v1alpha1.ReasonPoweredOff)
	assert.NotEqual(t, f.c.ID(), f.w.Get(t, "dev").Status.ID, "a new object got the old cluster")
	f.w.Plugin("delete", "dev").Run(t)
	for _, id := range []string{f.c.ID(), unseen.ID()} {
		stack.Eventually(t, "an orphaned cluster", func() error {
			state := f.in.Status(t).State(id)
			return stack.Expect(state == "Orphaned", "%s is %q", id, state)
		})
	}
	assert.Positive(t, f.in.DatastoreSize(f.c.ID()))
	stack.Contains(t, doctor(t, f.in), "warn  cluster "+f.c.ID())
}
