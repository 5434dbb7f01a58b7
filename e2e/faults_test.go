//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// TestFaults has an instance of its own, beside the shared one, and goes through its steps in order.
func TestFaults(t *testing.T) {
	t.Parallel()
	in := stack.Start(t, "--kcp", stack.KCPWith(t, "--feature-gates=WorkspaceMounts=false"))
	w := in.Demo()
	c := w.Create(t, "dev")
	c.Kubectl("create", "secret", "generic", "kept", "--from-literal=k=v").Run(t)
	hasItsData := func(t *testing.T) {
		t.Helper()
		stack.Contains(t, c.Kubectl("get", "secret", "kept", "-o", "jsonpath={.data.k}").Run(t), "dg==")
	}
	w.Apply(t, credential("revoked", "role: view")+"---\n"+credential("kept", "role: view"))
	revoked, kept := openCredential(t, w, "revoked"), openCredential(t, w, "kept")
	staysRevoked := func(t *testing.T) {
		t.Helper()
		kept.Kubectl("get", "namespaces").Run(t)
		refused(t, revoked)
	}
	step := func(name string, test func(*testing.T)) {
		if !t.Run(name, test) {
			t.FailNow()
		}
	}

	step("with kcp's gate off there is no mount, and the rest works", func(t *testing.T) {
		stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionMounted, v1alpha1.ReasonMountsOff), "WorkspaceMounts")
		w.Virtual(t, c).Kubectl("get", "secret", "kept").Run(t)
	})
	step("killing the provider and the front leaves a watch and k3s alone", func(t *testing.T) {
		events, err := c.Client(t).CoreV1().ConfigMaps("default").Watch(t.Context(), metav1.ListOptions{})
		stack.Must(t, err)
		family := fmt.Sprint(in.Family(t, c.ID()))
		for _, role := range []string{"provider", "front"} {
			restarted(t, in, role, "")
			stack.Eventually(t, "a write after the "+role, func() error { return c.Kubectl("create", "configmap", role).Try(t.Context()).Err() })
			sees(t, events, role)
		}
		w.WriteStatus(t, "dev", `{"phase":"Unknown"}`)
		w.Await(t, "jsonpath={.status.phase}=Ready", "cluster", "dev")
		if now := fmt.Sprint(in.Family(t, c.ID())); now != family {
			t.Errorf("the cluster's processes were %s, and are %s", family, now)
		}
	})
	step("up keeps the port open while it restarts the front", func(t *testing.T) {
		awaitMore, stop := keepConnecting(t, c.Login, w.Virtual(t, c))
		defer stop()
		awaitMore()
		old := in.PID(t, "front", "")
		stack.Must(t, syscall.Kill(old, syscall.SIGTERM))
		stack.Eventually(t, "the old front to end", func() error { return stack.Holds(!stack.Alive(old), "%d runs", old) })
		awaitMore()
	})
	step("an idle kcp is idle", func(t *testing.T) {
		stack.Contains(t, w.Kubectl("get", "events").Run(t), v1alpha1.ReasonServing)
		versions := w.Kubectl("get", "events,clusters,vaults,catalogs", "-o", "jsonpath={.items[*].metadata.resourceVersion}")
		stack.Eventually(t, "nothing to be written", func() error {
			before := versions.Run(t)
			return stack.Holds(versions.Run(t) == before, "the objects change")
		})
	})
	step("a sleeping cluster wakes with kcp and the provider stopped", func(t *testing.T) {
		w.Kubectl("slipway", "sleep", "dev").Run(t)
		asleep(t, w, in, c)
		thawKCP, thawProvider := stack.Freeze(t, in.PID(t, "kcp", "")), stack.Freeze(t, in.PID(t, "provider", ""))
		hasItsData(t)
		thawFront := stack.Freeze(t, in.PID(t, "front", ""))
		stack.Contains(t, in.Slipway("doctor").Try(t.Context()).Stdout, "the provider does not answer", "the front does not answer")
		thawFront()
		thawKCP()
		thawProvider()
		w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonServing)
	})
	for _, role := range []string{"keeper", "slot"} {
		step("killing the "+role+" loses no acknowledged write", func(t *testing.T) {
			slot, load := in.PID(t, "slot", c.ID()), startWriters(t, c.Login, role)
			load.awaitMore(t, 50)
			restarted(t, in, role, c.ID())
			load.awaitMore(t, 50)
			load.stopAndCheck(t)
			if stack.Alive(slot) {
				t.Error("the old k3s still runs")
			}
			controllersAct(t, c, role)
			w.Await(t, "condition=Ready", "cluster", "dev")
		})
	}
	step("with kcp stopped the cluster serves, and still comes back", func(t *testing.T) {
		w.Kubectl("delete", "credential", "revoked").Run(t)
		virtual := w.Virtual(t, c)
		watch := send(t, virtual.Config(t), http.MethodGet, "/api/v1/namespaces?watch=true", "", nil)
		kcp := in.PID(t, "kcp", "")
		stack.Freeze(t, kcp)
		endsWithin(t, watch, 10*time.Second)
		virtual.Kubectl("get", "--raw", "/version").Fails(t, "ServiceUnavailable")
		c.Kubectl("create", "configmap", "without-kcp").Run(t)
		restarted(t, in, "provider", "")
		restarted(t, in, "keeper", c.ID())
		hasItsData(t)
		staysRevoked(t)
		stack.Contains(t, in.Slipway("doctor").Try(t.Context()).Stdout, "FAIL  provider process: its check of kcp failed", "ok    front process")
		stack.Kill(t, kcp)
		hasItsData(t)
		stack.Eventually(t, "kcp to return", func() error { return w.Kubectl("get", "cluster", "dev").Try(t.Context()).Err() })
	})
	step("a killed supervisor's processes are adopted", func(t *testing.T) {
		before := in.Status(t)
		stack.Kill(t, before.Supervisor)
		stack.Must(t, in.Up())
		if after := in.Status(t); fmt.Sprint(after.Processes) != fmt.Sprint(before.Processes) {
			t.Errorf("the processes were %v, and are %v", before.Processes, after.Processes)
		}
		restarted(t, in, "front", "")
	})
	step("after down and up the old kubeconfig works", func(t *testing.T) {
		pids := append(in.Family(t, c.ID()), stack.Mentioning(t, in.Dir)...)
		stack.Must(t, in.Down())
		if left := in.Status(t).Processes; len(left) > 0 {
			t.Errorf("%v are left", left)
		}
		for _, pid := range pids {
			stack.Eventually(t, "a process to end", func() error { return stack.Holds(!stack.Alive(pid), "%d runs", pid) })
		}
		stack.Must(t, in.Up())
		hasItsData(t)
		staysRevoked(t)
	})
	step("a revocation that was saved, and not yet told, counts", func(t *testing.T) {
		w.Apply(t, credential("halfway", "role: view"))
		halfway := openCredential(t, w, "halfway")
		// The test does what a provider would have, just before it was killed.
		dir, provider := in.ClusterDir(c.ID()), in.PID(t, "provider", "")
		stack.Freeze(t, provider)
		w.Kubectl("delete", "credential", "halfway", "--wait=false").Run(t)
		saved, err := os.ReadFile(filepath.Join(dir, "cluster.json"))
		stack.Must(t, err)
		entry := regexp.MustCompile(`,\s*\{[^{}]*"slipway:credential:halfway"[^{}]*\}`)
		if !entry.Match(saved) {
			t.Fatalf("it is not listed in %s", saved)
		}
		stack.Must(t, os.WriteFile(filepath.Join(dir, "cluster.json"), entry.ReplaceAll(saved, nil), 0o600))
		stack.Kill(t, provider)
		w.Await(t, "delete", "credential", "halfway")
		refused(t, halfway)
	})
	step("a ttl that ran out with the provider down still applies", func(t *testing.T) {
		w.Apply(t, stack.Manifest("brief", "{ttl: 10s, version: none}"))
		w.Await(t, "jsonpath={.status.expiresAt}", "cluster", "brief")
		provider := in.PID(t, "provider", "")
		stack.Freeze(t, provider)
		<-time.After(time.Until(w.Get(t, "brief").Status.ExpiresAt.Time))
		stack.Kill(t, provider)
		w.Await(t, "delete", "cluster", "brief")
	})
	step("a tenant's broken webhook does not keep the API away", func(t *testing.T) {
		c.Apply(t, `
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
		restarted(t, in, "slot", c.ID())
		slot := in.PID(t, "slot", c.ID())
		stack.Eventually(t, "the condition to name the cause", func() error {
			message := meta.FindStatusCondition(w.Get(t, "dev").Status.Conditions, v1alpha1.ConditionReady).Message
			return stack.Holds(strings.Contains(message, "webhook or policy"), "it says %q", message)
		})
		c.Kubectl("delete", "validatingwebhookconfiguration", "broken").Run(t)
		w.Await(t, "condition=Ready", "cluster", "dev")
		if in.PID(t, "slot", c.ID()) != slot {
			t.Error("k3s ended meanwhile")
		}
	})
	step("a state file that cannot be read is not a missing one", func(t *testing.T) {
		w.Kubectl("slipway", "create", "future", "--wait=false", "--mount=false").Run(t)
		future := w.Open(t, "future")
		provider, file := in.PID(t, "provider", ""), filepath.Join(in.ClusterDir(future.ID()), "cluster.json")
		stack.Freeze(t, provider)
		stack.Must(t, os.Rename(file, file+".aside"))
		stack.Must(t, os.WriteFile(file, []byte(`{"format": 99}`), 0o600))
		w.Kubectl("delete", "cluster", "future", "--wait=false").Run(t)
		stack.Kill(t, provider)
		w.AwaitReason(t, "future", v1alpha1.ConditionReady, v1alpha1.ReasonHostError)
		stack.Must(t, os.Rename(file+".aside", file))
		w.Await(t, "delete", "cluster", "future")
		leftNothing(t, in, future.ID())
	})

	step("a datastore that is damaged while it serves is not Ready, and a Snapshot brings it back", func(t *testing.T) {
		w.Kubectl("slipway", "snapshot", "dev", "whole").Run(t)
		for _, name := range []string{"state.db", "state.db-wal"} {
			path := filepath.Join(in.ClusterDir(c.ID()), "data", name)
			info, err := os.Stat(path)
			stack.Must(t, err)
			stack.Must(t, os.WriteFile(path, bytes.Repeat([]byte{0xff}, int(info.Size())), 0o600))
		}
		stack.Eventually(t, "a request to fail", func() error {
			read := c.Kubectl("get", "secret", "kept", "--request-timeout=5s").Try(t.Context())
			return stack.Holds(read.Code != 0, "SQLite's cache still answers")
		})
		stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonDataMissing), "kubectl slipway restore")
		w.Kubectl("slipway", "restore", "dev", "whole").Run(t)
		hasItsData(t)
	})

	aside := filepath.Join(filepath.Dir(in.Dir), "aside")
	for _, lost := range []string{"data", ""} {
		step("a missing "+filepath.Join("cluster folder", lost)+" is Unavailable, never empty", func(t *testing.T) {
			path := filepath.Join(in.ClusterDir(c.ID()), lost)
			stack.Must(t, os.Rename(path, aside))
			w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonDataMissing)
			if lost != "" {
				restarted(t, in, "keeper", c.ID())
				c.Kubectl("get", "--raw", "/version").Fails(t, "ServiceUnavailable", "datastore is missing")
			}
			restarted(t, in, "provider", "")
			w.WriteStatus(t, "dev", "null")
			w.Await(t, "jsonpath={.status.phase}=Unavailable", "cluster", "dev")
			for _, p := range in.Status(t).Processes {
				if p.Role == "slot" {
					t.Errorf("k3s runs for %s", p.Cluster)
				}
			}
			stack.Must(t, os.Rename(aside, path))
			w.Await(t, "condition=Ready", "cluster", "dev")
			hasItsData(t)
		})
	}

	step("a cluster that is deleted while its data is missing can be undeleted once that is back", func(t *testing.T) {
		w.Kubectl("slipway", "sleep", "dev").Run(t)
		asleep(t, w, in, c)
		data := filepath.Join(in.ClusterDir(c.ID()), "data")
		stack.Must(t, os.Rename(data, aside))
		require.Equal(t, "DataMissing", in.Status(t).State(c.ID()))
		stack.Contains(t, w.Kubectl("slipway", "delete", "dev").Try(t.Context()).Stderr, "cannot be undeleted")
		require.Equal(t, "Orphaned", in.Status(t).State(c.ID()))

		stack.Must(t, os.Rename(aside, data))
		restarted(t, in, "provider", "")
		stack.Eventually(t, "its DeletedCluster", func() error { return stack.Holds(slices.Contains(deletedClusters(t, w), "dev"), "there is none") })
		w.Kubectl("slipway", "undelete", "dev").Run(t)
		hasItsData(t)
	})

	step("a Cluster that goes without its finalizer is stopped and kept", func(t *testing.T) {
		other := in.Workspace(t, stack.Bound, "alice")
		other.Kubectl("slipway", "create", "dev", "--wait=false").Run(t)
		unseen := other.Open(t, "dev")
		other.Vault(t)
		family := append(in.Family(t, c.ID()), in.PID(t, "keeper", unseen.ID()))

		// A running provider would put the finalizer back. This one is killed, so its successor
		// never sees a deletion: in one case, not even the workspace.
		provider := in.PID(t, "provider", "")
		stack.Freeze(t, provider)
		for _, workspace := range []stack.Workspace{w, other} {
			workspace.Kubectl("patch", "cluster", "dev", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`).Run(t)
			workspace.Kubectl("delete", "cluster", "dev").Run(t)
		}
		other.Kubectl("patch", "vault", v1alpha1.VaultName, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`).Run(t)
		in.Admin(t, "root").Kubectl("delete", "workspace", other.Name(), "--timeout", stack.Patience.String()).Run(t)
		w.Kubectl("slipway", "create", "dev", "--wait=false").Run(t)
		stack.Kill(t, provider)

		for _, pid := range family {
			stack.Eventually(t, "the clusters to stop", func() error { return stack.Holds(!stack.Alive(pid), "%d runs", pid) })
		}
		c.Kubectl("get", "--raw", "/version").Fails(t, "unrecognized name")
		w.Await(t, "condition=Ready", "cluster", "dev")
		if w.Get(t, "dev").Status.ID == c.ID() {
			t.Error("a new object got the old cluster")
		}
		w.Kubectl("slipway", "delete", "dev").Run(t)
		for _, id := range []string{c.ID(), unseen.ID()} {
			if state := in.Status(t).State(id); state != "Orphaned" {
				t.Errorf("%s is %q", id, state)
			}
		}
		if info, err := os.Stat(filepath.Join(in.ClusterDir(c.ID()), "data", "state.db")); err != nil || info.Size() == 0 {
			t.Errorf("the datastore is %v, %v", info, err)
		}
		stack.Contains(t, stack.Slipway("doctor", "--state-dir", in.Dir).Try(t.Context()).Stdout, "warn  cluster "+c.ID())
	})
}

// restarted kills a process, and returns when something else has started another.
func restarted(t *testing.T, in *stack.Instance, role, cluster string) {
	t.Helper()
	old := in.PID(t, role, cluster)
	stack.Kill(t, old)
	stack.Eventually(t, "a new "+role, func() error {
		pid := in.Status(t).PID(role, cluster)
		return stack.Holds(pid != 0 && pid != old, "the process is %d", pid)
	})
}

func sees(t *testing.T, events watch.Interface, name string) {
	t.Helper()
	for timeout := time.After(stack.Patience); ; {
		select {
		case event, open := <-events.ResultChan():
			if !open || event.Type == watch.Error {
				t.Fatalf("the watch ended before %s: %v", name, event.Object)
			}
			if event.Object.(metav1.Object).GetName() == name {
				return
			}
		case <-timeout:
			t.Fatalf("the watch never showed %s", name)
		}
	}
}

// controllersAct checks that they took a new lease, and did not wait out the dead slot's.
func controllersAct(t *testing.T, c stack.Cluster, namespace string) {
	t.Helper()
	c.Kubectl("create", "namespace", namespace).Run(t)
	c.Await(t, "create", "serviceaccount", "default", "-n", namespace)
	lease, err := c.Client(t).CoordinationV1().Leases("kube-system").Get(t.Context(), "kube-controller-manager", metav1.GetOptions{})
	stack.Must(t, err)
	if *lease.Spec.LeaseTransitions != 0 {
		t.Error("the controller manager had to take over the dead one's lease")
	}
}

// writers create ConfigMaps, and remember each that the cluster acknowledged.
type writers struct {
	login stack.Login
	stop  func()

	mu           sync.Mutex
	acknowledged sets.Set[string]
}

func startWriters(t *testing.T, login stack.Login, prefix string) *writers {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*stack.Patience)
	var running sync.WaitGroup
	w := &writers{login: login, acknowledged: sets.New[string](), stop: func() { cancel(); running.Wait() }}
	t.Cleanup(w.stop)
	configMaps := login.Client(t).CoreV1().ConfigMaps("default")
	for writer := range 4 {
		running.Go(func() {
			pace := time.NewTicker(20 * time.Millisecond)
			defer pace.Stop()
			for i := 0; ctx.Err() == nil; i++ {
				name := fmt.Sprintf("%s-%d-%d", prefix, writer, i)
				if _, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}); err == nil {
					w.mu.Lock()
					w.acknowledged.Insert(name)
					w.mu.Unlock()
				}
				<-pace.C
			}
		})
	}
	return w
}

func (w *writers) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.acknowledged.Len()
}

func (w *writers) awaitMore(t *testing.T, n int) {
	t.Helper()
	goal := w.count() + n
	stack.Eventually(t, "more writes", func() error { return stack.Holds(w.count() >= goal, "%d of %d", w.count(), goal) })
}

func (w *writers) stopAndCheck(t *testing.T) {
	t.Helper()
	w.stop()
	stored, err := w.login.Client(t).CoreV1().ConfigMaps("default").List(t.Context(), metav1.ListOptions{})
	stack.Must(t, err)
	for _, configMap := range stored.Items {
		w.acknowledged.Delete(configMap.Name)
	}
	if w.acknowledged.Len() > 0 {
		t.Errorf("lost: %v", sets.List(w.acknowledged))
	}
}
