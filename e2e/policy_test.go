//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func policy(name, workspace, limits string) string {
	return fmt.Sprintf("{apiVersion: slipway.dev/v1alpha1, kind: Policy, metadata: {name: %s}, spec: {workspace: %q, %s}}", name, workspace, limits)
}

// createAtOnce creates the Clusters c0, c1 and so on, each with a request of its own.
func createAtOnce(t *testing.T, w stack.Workspace, count int, spec string) {
	t.Helper()
	var group errgroup.Group
	api := w.Client(t).RESTClient()
	for n := range count {
		group.Go(func() error {
			return api.Post().AbsPath("/apis/slipway.dev/v1alpha1/clusters").SetHeader("Content-Type", "application/yaml").
				Body([]byte(stack.Manifest(fmt.Sprint("c", n), spec))).Do(t.Context()).Error()
		})
	}
	stack.Must(t, group.Wait())
}

// awaitReasons waits until so many Clusters have each reason of Ready, and returns their names by that.
func awaitReasons(t *testing.T, w stack.Workspace, want map[string]int) (names map[string][]string) {
	t.Helper()
	stack.Eventually(t, fmt.Sprint(want), func() error {
		counts := map[string]int{}
		names = map[string][]string{}
		for line := range strings.Lines(w.Kubectl("get", "clusters", "-o", `jsonpath={range .items[*]}{.metadata.name} {.status.conditions[?(@.type=="Ready")].reason}{"\n"}{end}`).Run(t)) {
			name, reason, _ := strings.Cut(strings.TrimSpace(line), " ")
			counts[reason]++
			names[reason] = append(names[reason], name)
		}
		return stack.Holds(maps.Equal(counts, want), "there are %v", counts)
	})
	return names
}

func awaitMessage(t *testing.T, w stack.Workspace, kind, name string, wanted ...string) {
	t.Helper()
	w.Await(t, "jsonpath={.status.conditions[0].reason}="+v1alpha1.ReasonPolicyLimit, kind, name)
	stack.Contains(t, w.Kubectl("get", kind, name, "-o", "jsonpath={.status.conditions[0].message}").Run(t), wanted...)
}

func TestAPolicyBoundsClustersAndNoTenantLiftsIt(t *testing.T) {
	t.Parallel()
	host := newOwnHost(t, "root:counted")
	host.install(t, "--allow-bind", "alice-team")
	host.front(t)
	stop := host.provider(t)
	operator, w := shared.Admin(t, host.home), host.workspace(t)
	operator.Kubectl("apply", "-f", "-").With(policy("bad", "team", "maxClusters: -1")).Fails(t, "spec.workspace", "spec.maxClusters")
	operator.Kubectl("apply", "--dry-run=server", "-f", "../config/samples/policy.yaml").Run(t)
	operator.Apply(t, policy("team", w.Path, "maxClusters: 5, setBy: platform@example.test"))
	operator.Await(t, "jsonpath={.status.used.clusters}=0", "policy", "team")

	t.Log("twenty creates at once under a limit of five start exactly five")
	createAtOnce(t, w, 20, "{mount: false, secrets: {enabled: false}}")
	names := awaitReasons(t, w, map[string]int{v1alpha1.ReasonServing: 5, v1alpha1.ReasonPolicyLimit: 15})
	require.Len(t, host.Status(t).Clusters, 5)
	running, waiting := names[v1alpha1.ReasonServing], names[v1alpha1.ReasonPolicyLimit]
	stack.Contains(t, w.AwaitReason(t, waiting[0], v1alpha1.ConditionReady, v1alpha1.ReasonPolicyLimit), "Policy team", "at most 5 clusters", "maxClusters", "platform@example.test")
	operator.Await(t, "jsonpath={.status.used.awakeClusters}=5", "policy", "team")
	stack.Contains(t, w.Kubectl("slipway", "list", "--all-workspaces").Run(t), w.Get(t, running[0]).Status.Host)
	w.Kubectl(append([]string{"delete", "clusters"}, waiting[1:]...)...).Run(t)
	for _, name := range append(running[1:], waiting[0]) {
		w.Patch(t, name, `{"power":"Off"}`)
	}

	t.Log("a tenant cannot lift that: not by the Policy, nor a status, nor its workspace's path, nor a workspace under it")
	w.In(t, host.home).Kubectl("delete", "--raw", "/clusters/"+host.home+"/apis/slipway.dev/v1alpha1/policies/team").Fails(t, "Forbidden")
	w.Kubectl("apply", "-f", "-").With(policy("team", w.Path, "maxClusters: 99")).Fails(t, "no matches for kind")
	w.WriteStatus(t, waiting[0], `{"phase":"Ready","id":"abcdefghijklmnop","conditions":null}`)
	w.Kubectl("annotate", "logicalcluster", "cluster", "--overwrite", "kcp.io/path=root:demo").Run(t)
	stop()
	host.provider(t)
	w.AwaitReason(t, waiting[0], v1alpha1.ConditionReady, v1alpha1.ReasonPolicyLimit)
	w.Kubectl("annotate", "logicalcluster", "cluster", "--overwrite", "kcp.io/path="+w.Path).Run(t)
	w.Apply(t, "{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: child}, spec: {type: "+stack.Unbound+"}}")
	w.Await(t, "jsonpath={.status.phase}=Ready", "workspace", "child")
	child := w.In(t, w.Path+":child")
	claim := func(path string) {
		child.Kubectl("annotate", "logicalcluster", "cluster", "--overwrite", "kcp.io/path="+path).Run(t)
	}
	stack.Eventually(t, "the child", func() error { return child.Kubectl("get", "serviceaccount", "default").Try(t.Context()).Err() })
	claim("root:demo")
	child.Kubectl("slipway", "bind", "--export-path", host.home).Run(t)
	child.Apply(t, stack.Manifest("dev", "{power: 'Off', mount: false}"))
	says := func(text string) {
		t.Helper()
		stack.Eventually(t, text, func() error {
			message := child.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonPolicyLimit)
			return stack.Holds(strings.Contains(message, text), "it says %s", message)
		})
	}
	says(`"root:demo", which is not this workspace's path`)
	own := w.Kubectl("get", "workspace", "child", "-o", "jsonpath={.spec.cluster}").Run(t)
	claim(own)
	says(own + `", which is not`)
	claim(child.Path)
	says("at most 5 clusters")
	require.Len(t, host.Status(t).Clusters, 5)
	require.NotContains(t, child.Kubectl("get", "secrets", "-o", "name").Run(t), "slipway-path")

	t.Log("what waits goes on by itself when there is room")
	child.Kubectl("delete", "cluster", "dev").Run(t)
	w.Kubectl("delete", "cluster", running[4]).Run(t)
	w.AwaitReason(t, waiting[0], v1alpha1.ConditionReady, v1alpha1.ReasonPoweredOff)

	t.Log("one awake cluster keeps another from starting, and then that keeps it from waking")
	first := w.Open(t, running[0])
	operator.Apply(t, policy("team", w.Path, "maxAwakeClusters: 1"))
	w.Patch(t, running[1], `{"power":"On"}`)
	stack.Contains(t, w.AwaitReason(t, running[1], v1alpha1.ConditionReady, v1alpha1.ReasonPolicyLimit), "maxAwakeClusters", "the operator")
	w.Kubectl("slipway", "sleep", first.Name).Run(t)
	w.AwaitReason(t, running[1], v1alpha1.ConditionReady, v1alpha1.ReasonServing)
	first.Kubectl("get", "--raw", "/version").Fails(t, "maxAwakeClusters")
	w.AwaitReason(t, first.Name, v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonPolicyLimit)
	w.Patch(t, running[1], `{"power":"Off"}`)
	w.AwaitReason(t, first.Name, v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonAllowed)
	stack.Eventually(t, "a wake", func() error { return first.Kubectl("get", "--raw", "/version").Try(t.Context()).Err() })
}

func TestAPolicyBoundsWhatAClusterHas(t *testing.T) {
	t.Parallel()
	sky, host := cloud(t.TempDir()), newOwnHost(t, "root:bounded")
	sky.write(t, "driver", cloudScript)
	sky.write(t, "mode", "works")
	stack.Must(t, os.Mkdir(sky.path("machines"), 0o700))
	const class = ", driver: exec, command: [./driver], cpu: 2, memory: 4Gi, maxMachines: 9, joinTimeout: 1h}"
	classes, err := stack.Classes(string(sky), "{name: small"+class)
	stack.Must(t, err)
	host.install(t, "--allow-bind", "alice-team")
	host.front(t)
	host.provider(t, "--node-address=203.0.113.7", "--node-classes", classes)
	operator, w := shared.Admin(t, host.home), host.workspace(t)
	limit := func(limits string) { operator.Apply(t, policy("team", w.Path, limits)) }
	refusal := func(name string) string {
		return w.AwaitReason(t, name, v1alpha1.ConditionReady, v1alpha1.ReasonPolicyLimit)
	}

	t.Log("channels and the ttl, with a second Policy from further up")
	operator.Apply(t, policy("all", "root", "maxTTL: 2h"))
	limit("channels: [slow], maxTTL: 3h")
	operator.Await(t, "jsonpath={.status.used.clusters}=0", "policy", "team")
	w.Apply(t, stack.Manifest("dev", "{mount: false, secrets: {enabled: false}}"))
	stack.Contains(t, refusal("dev"), "only the channels slow", "spec.channel")
	limit("channels: [stable], maxTTL: 3h, maxCredentialLifetime: 1h, maxSnapshots: 1, maxDatastoreMB: 6, maxNodes: 1, nodeClasses: [tiny]")
	w.Patch(t, "dev", `{"ttl":"3h"}`)
	stack.Contains(t, refusal("dev"), "Policy all", "maxTTL", "2h")
	w.Patch(t, "dev", `{"ttl":"2h"}`)
	w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonServing)
	c := w.Open(t, "dev")

	t.Log("credentials")
	certificates, err := cert.ParseCertsPEM(c.Config(t).CertData)
	stack.Must(t, err)
	require.WithinRange(t, certificates[0].NotAfter, time.Now().Add(50*time.Minute), time.Now().Add(time.Hour))
	w.Kubectl("slipway", "kubeconfig", "dev", "--role=view", "--ttl=2h").Fails(t, "maxCredentialLifetime")
	w.Kubectl("slipway", "join", "dev", "--ttl=2h").Fails(t, "maxCredentialLifetime")
	w.Apply(t, credential("hour", "role: view, ttl: 1h"))
	hour := openCredential(t, w, "hour")
	hour.Kubectl("get", "namespaces").Run(t)

	t.Log("snapshots")
	w.Kubectl("slipway", "snapshot", "dev", "one").Run(t)
	w.Apply(t, "{apiVersion: slipway.dev/v1alpha1, kind: Snapshot, metadata: {name: two}, spec: {clusterName: dev}}")
	awaitMessage(t, w, "snapshot", "two", "maxSnapshots")
	w.Kubectl("delete", "snapshot", "one").Run(t)
	w.Await(t, "condition=Ready", "snapshot", "two")

	t.Log("over the size, writes are refused with the reason, while reads and deletes work")
	c.Apply(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.test/hold]}}")
	c.Kubectl("create", "namespace", "doomed").Run(t)
	c.Kubectl("create", "deployment", "web", "--image=none", "--replicas=0").Run(t)
	c.Fill(t, "big", 6)
	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonPolicyLimit), "maxDatastoreMB")
	c.Kubectl("create", "configmap", "more").Fails(t, "takes no writes", "at most 6 MB", "the operator")
	c.Kubectl("label", "configmap", "held", "a=b").Fails(t, "takes no writes")
	c.Kubectl("scale", "deployment", "web", "--replicas=1").Run(t)
	c.Await(t, "condition=ReplicaFailure", "deployment", "web")
	c.Kubectl("scale", "deployment", "web", "--replicas=0").Run(t)
	c.Kubectl("auth", "can-i", "get", "pods").Run(t)
	c.Kubectl("delete", "namespace", "doomed").Run(t)
	c.Kubectl("delete", "configmap", "held", "--wait=false").Run(t)
	c.Kubectl("patch", "configmap", "held", "-p", `{"metadata":{"finalizers":null}}`).Run(t)
	c.Kubectl("delete", "configmaps", "-l", "fill=big").Run(t)
	w.AwaitReason(t, "dev", v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonAllowed)
	c.Kubectl("create", "configmap", "more").Run(t)

	t.Log("node classes and nodes")
	w.Apply(t, stack.Pool("work", "dev", "small", "min: 2, max: 2"))
	w.AwaitPool(t, "work", v1alpha1.ReasonPolicyLimit, "only the node classes tiny")
	limit("maxNodes: 1, maxCredentialLifetime: 30m")
	w.AwaitPool(t, "work", v1alpha1.ReasonPolicyLimit, "maxNodes")
	sky.await(t, "machines/*", 1)
	awaitMessage(t, w, "credential", "hour", "30m")
	refused(t, hour)
	limit("maxNodes: 2")
	sky.await(t, "machines/*", 2)

	t.Log("a cluster that outlives the limit on its ttl is switched off, and keeps its data")
	limit("maxTTL: 10s")
	stack.Contains(t, refusal("dev"), "switched off", "maxTTL")
	noProcess(t, host.Instance, c.ID())
	operator.Kubectl("delete", "policies", "--all").Run(t)
	w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonServing)
	c.Kubectl("get", "configmap", "more").Run(t)
}
