//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestSpares(t *testing.T) {
	t.Parallel()
	host := newOwnHost(t, "root:spares")
	host.install(t, "--allow-bind", "alice-team")
	host.front(t)
	stopProvider := host.provider(t, "--spares=1", "--max-boots=1")
	w := host.workspace(t)
	w.Secret("put", "db", "a=1").Run(t)
	spares := host.AwaitSpares(t, 1, 2)

	t.Log("a spec that does not allow it claims none")
	w.Kubectl("slipway", "create", "other", "--pod-cidr=10.50.0.0/16", "--wait=false").Run(t)
	if id := w.Open(t, "other").ID(); spares[id] != "" {
		t.Errorf("it got the spare %s", id)
	}
	w.Kubectl("slipway", "delete", "other").Run(t)

	t.Log("the awake one goes first, with its secrets, and is replaced")
	first := w.Create(t, "first")
	if spares[first.ID()] != "Ready" || starts(t, host.Instance, first.ID()) != 1 {
		t.Errorf("it got %s, of %v", first.ID(), spares)
	}
	first.Apply(t, stack.ExternalSecret("db", "db", "1h"))
	awaitValue(t, first, "db", "a", "1")
	w.Kubectl("slipway", "delete", "first").Run(t)
	leftNothing(t, host.Instance, first.ID())
	spares = host.AwaitSpares(t, 1, 2)

	t.Log("a provider's restart keeps them")
	stopProvider()
	host.provider(t, "--spares=1", "--max-boots=1")

	t.Log("twenty creates at once get twenty clusters")
	var burst strings.Builder
	for n := range 20 {
		burst.WriteString("---\n" + stack.Manifest(fmt.Sprint("c", n), "{mount: false}"))
	}
	w.Apply(t, burst.String())
	ids, authorities := map[string]bool{}, map[string]bool{}
	var claimed []stack.Cluster
	for n := range 20 {
		c := w.Open(t, fmt.Sprint("c", n))
		if ids[c.ID()], authorities[string(c.Config(t).CAData)] = true, true; spares[c.ID()] != "" {
			claimed = append(claimed, c)
		}
	}
	if len(ids) != 20 || len(authorities) != 20 || len(claimed) != 3 {
		t.Fatalf("there are %d ids and %d authorities, and %d were spares", len(ids), len(authorities), len(claimed))
	}
	t.Log("their boots queue")
	stack.Contains(t, w.Kubectl("slipway", "list", "-o", "wide").Run(t), "waiting for its turn")
	for n := range 20 {
		if name := fmt.Sprint("c", n); !slices.ContainsFunc(claimed, func(c stack.Cluster) bool { return c.Name == name }) {
			w.Kubectl("delete", "cluster", name, "--wait=false").Run(t)
		}
	}
	for _, c := range claimed {
		c.Kubectl("create", "configmap", "mine").Run(t)
	}
	refused(t, withKeyOf(t, claimed[0], claimed[1]))
}

func TestAHostsCapacity(t *testing.T) {
	t.Parallel()
	host := newOwnHost(t, "root:small")
	host.install(t, "--allow-bind", "alice-team")
	host.front(t)
	stopProvider := host.provider(t, "--max-awake=1")
	w := host.workspace(t)
	a := w.Create(t, "a", "--mount=false", "--secrets=false", "--power=On")

	t.Log("with no cluster that may sleep, a new one says so, and waits")
	w.Kubectl("slipway", "create", "b", "--mount=false", "--secrets=false", "--wait=false").Run(t)
	stack.Contains(t, w.AwaitReason(t, "b", v1alpha1.ConditionReady, v1alpha1.ReasonHostFull), "none of them is idle")
	b := w.Open(t, "b")

	t.Log("an idle Auto cluster makes room")
	w.Patch(t, "a", `{"power":"Auto"}`)
	w.Await(t, "condition=Ready", "cluster", "b")
	asleep(t, w, host.Instance, a)

	t.Log("one that is in use does not, and a wake gets a 503")
	held := send(t, b.Config(t), http.MethodGet, "/api/v1/namespaces?watch=true", "", nil)
	a.Kubectl("get", "--raw", "/api").Fails(t, "ServiceUnavailable", "as many clusters awake")
	held.Body.Close()

	t.Log("all that needs no provider")
	stopProvider()
	stack.Eventually(t, "room", func() error { return a.Kubectl("get", "--raw", "/api").Try(t.Context()).Err() })
	noProcess(t, host.Instance, b.ID())

	t.Log("a cluster has a memory limit, or doctor says that it has none")
	host.provider(t, "--cluster-memory-mb=50")
	if report := stack.Slipway("doctor", "--state-dir", host.Dir).Try(t.Context()).Stdout; !strings.Contains(report, "ok    memory limits") {
		stack.Contains(t, report, "warn  memory limits: clusters have none")
		return
	}
	w.Kubectl("slipway", "create", "c", "--mount=false", "--wait=false").Run(t)
	stack.Contains(t, w.AwaitReason(t, "c", v1alpha1.ConditionReady, v1alpha1.ReasonControlPlaneFailed), "ran out of its 50 MB")
}

func TestAFullHostMisleadsNobody(t *testing.T) {
	t.Parallel()
	host := newOwnHost(t, "root:full")
	host.install(t, "--allow-bind", "alice-team")
	host.front(t)
	host.provider(t, "--max-awake=1", "--sleeping-spares=1")
	w := host.workspace(t)
	spares := host.AwaitSpares(t, 0, 1)

	t.Log("a cluster that keeps failing gives up its room")
	w.Apply(t, stack.Manifest("broken", "{mount: false, apiServer: {featureGates: {NoSuchGate: true}}}"))
	w.AwaitReason(t, "broken", v1alpha1.ConditionReady, v1alpha1.ReasonControlPlaneFailed)
	w.Create(t, "a", "--mount=false", "--secrets=false", "--power=On", "--pod-cidr=10.50.0.0/16")
	w.Kubectl("delete", "cluster", "broken").Run(t)

	t.Log("a spare that cannot wake is not Ready")
	w.Kubectl("slipway", "create", "b", "--mount=false", "--wait=false").Run(t)
	w.AwaitReason(t, "b", v1alpha1.ConditionReady, v1alpha1.ReasonHostFull)
	if b := w.Get(t, "b"); spares[b.Status.ID] == "" || b.Status.Phase != v1alpha1.ClusterProvisioning {
		t.Errorf("it is %s, of %v, and %s", b.Status.ID, spares, b.Status.Phase)
	}
	w.Patch(t, "a", `{"power":"Off"}`)
	w.AwaitReason(t, "b", v1alpha1.ConditionReady, v1alpha1.ReasonServing)
}
