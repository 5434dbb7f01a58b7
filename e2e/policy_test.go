//go:build e2e

package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// claimPath rewrites the annotation in which kcp records a workspace's path, as the workspace's admin can.
func claimPath(t *testing.T, w stack.Workspace, path string) {
	t.Helper()
	w.Kubectl("annotate", "logicalcluster", "cluster", "--overwrite", "kcp.io/path="+path).Run(t)
}

// policyTest is a workspace with the Cluster dev, and a Policy called team.
type policyTest struct {
	host        *stack.Standalone
	operator, w stack.Workspace
	c           stack.Cluster
}

func (p policyTest) setLimits(t *testing.T, limits string) {
	t.Helper()
	p.operator.Apply(t, policyYAML("team", p.w.Path, limits))
}

func TestPolicies(t *testing.T) {
	parallel(t, 80*time.Second)
	_, flags := newFileDriver(t, "joinTimeout: 1h")
	host := stack.StartStandalone(t, shared, flags...)
	p := policyTest{host: host, operator: host.Operator(t), w: host.Workspace(t)}
	p.setLimits(t, "maxCredentialLifetime: 1h")
	p.operator.Wait(t, "jsonpath={.status.used.clusters}=0", "policy", "team")
	p.c = p.w.CreateMinimal(t, "dev")

	t.Run("the schema", func(t *testing.T) {
		err := p.operator.TryApply(t, policyYAML("bad", "team", "maxClusters: -1"))
		assertRefused(t, err, "spec.workspace", "spec.maxClusters")
		p.operator.Kubectl("create", "--dry-run=server", "-f", "../config/samples/policy.yaml").Run(t)
	})
	t.Run("maxCredentialLifetime", p.testCredentialLifetime)
	t.Run("maxClusters, which no tenant can lift", func(t *testing.T) {
		p.checkClusterLimit(t)
		p.checkChildWorkspace(t)
	})
	t.Run("maxVaultSecrets, for each child of root", p.testEachChild)
	t.Run("maxDiskMB", p.testDiskLimit)
	t.Run("maxAwakeClusters", func(t *testing.T) {
		p.setLimits(t, "maxAwakeClusters: 0")
		p.operator.Wait(t, "jsonpath={.status.used.awakeClusters}=1", "policy", "team")
		sleepCluster(t, p.w, host.Instance, p.c)
		p.operator.Wait(t, "jsonpath={.status.used.awakeClusters}=0", "policy", "team")
		p.c.Kubectl("get", "--raw", "/version").Fails(t, "maxAwakeClusters")
		p.w.WaitForReason(t, "dev", v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonPolicyLimit)

		p.setLimits(t, "maxAwakeClusters: 1")
		p.w.WaitForReason(t, "dev", v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonAllowed)
		p.c.Kubectl("get", "--raw", "/version").Retry(t)
	})
}

func (p policyTest) testCredentialLifetime(t *testing.T) {
	certificates, err := cert.ParseCertsPEM(p.c.Config(t).CertData)
	require.NoError(t, err)
	assert.WithinRange(t, certificates[0].NotAfter, time.Now().Add(50*time.Minute), time.Now().Add(time.Hour))
	p.w.Plugin("kubeconfig", "dev", "--role=view", "--ttl=2h").Fails(t, "maxCredentialLifetime")
	p.w.Plugin("join", "dev", "--ttl=2h").Fails(t, "maxCredentialLifetime")

	t.Log("a Credential that stands in for the admin kubeconfig fits the limit")
	p.w.Grant(t, "admin", "--user=admin2")
	p.w.As(t, "admin2").Plugin("kubeconfig", "dev").Retry(t)

	t.Log("a lower limit revokes what has been issued")
	hour := newCredential(t, p.w, "hour", "dev", "role: view, ttl: 1h")
	requireAuthenticated(t, hour)
	p.setLimits(t, "maxCredentialLifetime: 30m")
	waitForObjectReason(t, p.w, "credential", "hour", v1alpha1.ReasonPolicyLimit)
	stack.Contains(t, jsonPath(t, p.w.Login, "{.status.conditions[0].message}", "credential/hour"), "30m")
	requireUnauthorized(t, hour)
}

func (p policyTest) testEachChild(t *testing.T) {
	p.setLimits(t, "setBy: nobody")
	p.operator.Apply(t, policyYAML("each", "root", "scope: EachChild, setBy: Ann, maxVaultSecrets: 1, maxTTL: 1h"))
	defer p.operator.Kubectl("delete", "policy", "each").Run(t)
	p.w.Plugin("quota").Retry(t, "maxTTL", "Ann (Policy each)")
	p.w.Secret("put", "first", "a=1").Run(t)
	p.w.Secret("put", "second", "a=1").
		Fails(t, "the Policy each allows "+p.w.Path+" at most 1 secret in a Vault", "Ann")
	p.w.Secret("put", "first", "a=2").Run(t)
	p.w.Kubectl("get", "events", "--field-selector=reason=LimitReached").Retry(t, "maxVaultSecrets: 1 of 1 in use")

	t.Log("the child's own Policy makes an exception")
	p.setLimits(t, "maxVaultSecrets: 2")
	p.w.Secret("put", "second", "a=1").Retry(t)
}

func (p policyTest) testDiskLimit(t *testing.T) {
	w := p.w
	w.Kubectl("delete", "clusters", "--field-selector=metadata.name!=dev").Run(t)
	p.setLimits(t, "maxDiskMB: 10000")
	w.Plugin("snapshot", "dev", "golden").Run(t)
	w.Plugin("clone", "golden", "job", "--power=Off").Run(t)
	w.Plugin("delete", "job").Run(t)
	waitForDeletedClusters(t, w, "job")

	p.setLimits(t, "maxDiskMB: 15")
	w.Plugin("quota").Retry(t, "LimitReached")
	w.Plugin("create", "refused").Fails(t, "at most 15 MB of disk", "maxDiskMB", "--purge")
	w.Plugin("snapshot", "dev", "refused").Fails(t, "maxDiskMB")
	p.c.Kubectl("create", "--raw", "/slipway/images", "-f", "-").Fails(t, "maxDiskMB")
	w.Plugin("restore", "dev", "golden").Fails(t, "maxDiskMB", "the cluster's data is as it was")
	require.NotContains(t, w.Kubectl("get", "clusters,snapshots", "-o", "name").Run(t), "refused")
	waitForDeletedClusters(t, w, "job")
	w.Plugin("delete", "--purge", jsonPath(t, w.Login, "{.items[0].metadata.name}", "deletedclusters")).Run(t)
	waitForDeletedClusters(t, w)
}

func (p policyTest) checkClusterLimit(t *testing.T) {
	w, host := p.w, p.host
	p.setLimits(t, "maxClusters: 3, setBy: platform@example.test")
	w.Patch(t, "dev", `{"idleTimeout":"1h"}`)
	w.WaitForReason(t, "dev", v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonAllowed)
	createConcurrently(t, w, 10, "{power: 'Off', mount: false, issueKubeconfig: false, secrets: {enabled: false}}")
	waiting := waitForReadyReasons(t, w, map[string]int{
		v1alpha1.ReasonServing: 1, v1alpha1.ReasonPoweredOff: 2, v1alpha1.ReasonPolicyLimit: 8,
	})[v1alpha1.ReasonPolicyLimit]
	require.Len(t, host.Status(t).Clusters, 3)
	w.WaitForReady(t, waiting[0], v1alpha1.ReasonPolicyLimit,
		"Policy team", "at most 3 clusters", "maxClusters", "platform@example.test")
	stack.Contains(t, w.Plugin("list", "--all-workspaces").Run(t), p.c.Status.Host)
	w.Kubectl(append([]string{"delete", "clusters"}, waiting[1:]...)...).Run(t)

	t.Log("neither through the Policy, nor through a status, nor through the workspace's path")
	policyPath := "/clusters/" + host.Home + stack.APIPath + "/policies/team"
	w.In(t, host.Home).Kubectl("delete", "--raw", policyPath).Fails(t, "Forbidden")
	w.Kubectl("create", "-f", "-").WithStdin(policyYAML("team", w.Path, "maxClusters: 99")).
		Fails(t, "no matches for kind")
	host.StopProvider(t)
	w.PatchStatus(t, waiting[0], `{"phase":"Ready","id":"abcdefghijklmnop","conditions":null}`)
	claimPath(t, w, "root:demo")
	host.StartProvider(t)
	w.WaitForReady(t, waiting[0], v1alpha1.ReasonPolicyLimit)
	claimPath(t, w, w.Path)
}

func (p policyTest) checkChildWorkspace(t *testing.T) {
	t.Log("nor through a child workspace")
	child := p.w.CreateChild(t, "child", stack.Unbound)
	child.Kubectl("get", "serviceaccount", "default").Retry(t)
	claimPath(t, child, "root:demo")
	p.host.Bind(t, child)
	child.Apply(t, stack.ClusterYAML("dev", "{power: 'Off', mount: false}"))
	child.WaitForReady(t, "dev", v1alpha1.ReasonPolicyLimit, `"root:demo", which is not this workspace's path`)

	logicalCluster := jsonPath(t, p.w.Login, "{.spec.cluster}", "workspace/child")
	claimPath(t, child, logicalCluster)
	child.WaitForReady(t, "dev", v1alpha1.ReasonPolicyLimit, logicalCluster+`", which is not`)
	claimPath(t, child, child.Path)
	child.WaitForReady(t, "dev", v1alpha1.ReasonPolicyLimit, "at most 3 clusters")
	require.Len(t, p.host.Status(t).Clusters, 3)
	assert.NotContains(t, child.Kubectl("get", "secrets", "-o", "name").Run(t), "slipway-path")
}
