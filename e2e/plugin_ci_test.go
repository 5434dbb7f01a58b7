//go:build e2e

package e2e

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
	"slipway.dev/slipway/pkg/slipwaytest"
)

// ciAccount returns a kcp service account that has the sample admin role, and nothing else.
func ciAccount(t *testing.T, w stack.Workspace) stack.Workspace {
	t.Helper()
	w.Apply(t, objectYAML("ServiceAccount", "ci"))
	w.Grant(t, "admin", "--serviceaccount=default:ci")
	ci := stack.Workspace{Login: w.WithToken(t, newToken(t, w.Login, "ci")), Path: w.Path}
	ci.Plugin("list").Retry(t)
	return ci
}

// assertNoCluster checks that the workspace has no Cluster, and keeps no deleted cluster.
func assertNoCluster(t *testing.T, w stack.Workspace) {
	t.Helper()
	assert.Empty(t, w.Plugin("list", "-o", "name").Run(t))
	assert.Empty(t, deletedClusters(t, w))
}

// startJob starts "kubectl slipway run" with a shell script, and returns when the script has printed its cluster's
// name. The script's standard input stays open until the test ends.
func startJob(t *testing.T, w stack.Workspace, script string, flags ...string) (cmd *exec.Cmd, cluster string) {
	t.Helper()
	command := w.Plugin(slices.Concat([]string{"run"}, flags, []string{"--", "sh", "-c", script})...)
	// A job that is killed cannot remove its temporary folder.
	command.Env = append(command.Env, "TMPDIR="+t.TempDir())
	cmd = command.Cmd(t.Context())
	cmd.Stdin, cmd.Stderr = nil, t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}

	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	t.Cleanup(func() { stdin.Close() })
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	return cmd, strings.TrimSpace(readLine(t, stdout))
}

// TestCIJobs runs its jobs as a service account that holds only its kcp kubeconfig.
func TestCIJobs(t *testing.T) {
	parallel(t, 70*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	ci := ciAccount(t, w)

	t.Run("the exit code, the arguments and the artifacts", func(t *testing.T) { testRunResults(t, ci) })
	t.Run("a job that cannot start leaves no cluster", func(t *testing.T) {
		ci.Plugin("run", "--", "no-such-command").Fails(t, "no-such-command")
		ci.Plugin("run", "--ttl=1s", "--", "true").Fails(t, "--ttl 1s is too short")
		ci.Plugin("run", "--version=v0", "--", "true").Fails(t, "not in the catalog")
		assertNoCluster(t, ci)
	})
	t.Run("slipwaytest", func(t *testing.T) {
		t.Cleanup(func() {
			var clusters v1alpha1.ClusterList
			require.NoError(t, ci.GetJSON(t, stack.APIPath+"/clusters", &clusters))
			assert.Empty(t, clusters.Items)
			var deleted v1alpha1.DeletedClusterList
			require.NoError(t, ci.GetJSON(t, stack.APIPath+"/deletedclusters", &deleted))
			assert.Empty(t, deleted.Items)
		})
		client := kubernetes.NewForConfigOrDie(slipwaytest.Options{KCP: ci.Config(t)}.New(t))
		_, err := client.CoreV1().ServiceAccounts("default").Get(t.Context(), "default", metav1.GetOptions{})
		require.NoError(t, err)
	})
	t.Run("a signal reaches the command, and a failure is kept", func(t *testing.T) { testKeptFailure(t, ci) })
	t.Run("the ttl is extended, and removes what a killed job leaves", func(t *testing.T) {
		const ttl = 20 * time.Second
		const script = `echo "$SLIPWAY_CLUSTER"; read -r line`
		cmd, name := startJob(t, ci, script, "--ttl", ttl.String(), "--secrets=false", "--mount=false")
		t.Cleanup(func() { _, _ = cmd.Process.Wait() })
		c := w.Connect(t, name)
		<-time.After(time.Until(c.CreationTimestamp.Add(ttl + 5*time.Second))) // the cluster must outlive its first ttl
		requireAuthenticated(t, c.Login)

		require.NoError(t, cmd.Process.Kill())
		ci.Wait(t, "delete", "cluster", name)
		requireNothingLeft(t, shared, c.ID())
	})
}

func testRunResults(t *testing.T, ci stack.Workspace) {
	const script = `kubectl apply -f - >/dev/null && kubectl create deployment web --image=none >/dev/null &&
kubectl wait --for=jsonpath='{.status.replicas}'=1 deployment/web >/dev/null && printf %s "$0" && exit 7`
	const argument = "a $word; with -- more"
	artifacts := filepath.Join(t.TempDir(), "out")
	run := ci.Plugin("run", "--secrets=false", "--artifacts", artifacts, "--", "sh", "-c", script, argument)
	result := run.WithStdin(`{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: hunter22}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: copy}, data: {url: "db://app:hunter22@db"}}`).Try(t.Context())
	require.Equal(t, 7, result.Code, result.Stderr)
	require.Equal(t, argument, result.Stdout)
	assert.NotContains(t, result.Stderr, "warning")

	for name, want := range map[string]string{
		"events.json":       "ScalingReplicaSet",
		"audit.log":         "deployments",
		"control-plane.log": "Starting k3s",
		"cluster.yaml":      "phase: Ready",

		"objects/deployments.apps.yaml": "name: web",
		"objects/secrets.yaml":          "password: <redacted>",
		"objects/configmaps.yaml":       "db://app:<redacted>@db",
	} {
		stack.Contains(t, readFile(t, artifacts, name), want)
	}
	grep := stack.Command{Path: "grep", Args: []string{"-rE", "hunter22|aHVudGVyMjI|PRIVATE KEY", artifacts}}
	found := grep.Try(t.Context())
	assert.Equal(t, 1, found.Code, found.Stdout, found.Stderr)
	assertNoCluster(t, ci)
}

func testKeptFailure(t *testing.T, ci stack.Workspace) {
	const script = `trap 'exit 42' TERM; echo "$SLIPWAY_CLUSTER"; read -r line`
	cmd, name := startJob(t, ci, script, "--keep-on-failure", "--secrets=false", "--mount=true")
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	_ = cmd.Wait()
	assert.Equal(t, 42, cmd.ProcessState.ExitCode())

	t.Log("the account enters the kept cluster through its mount")
	ci.WaitForReason(t, name, v1alpha1.ConditionMounted, v1alpha1.ReasonMounted)
	inside := ci.In(t, ci.Path+":"+name)
	inside.Apply(t, objectYAML("Namespace", "app"))
	stack.Contains(t, inside.Kubectl("get", "namespaces").Run(t), "app", "kube-node-lease")
	stack.Contains(t, ci.Plugin("audit", name).Run(t), "kcp:system:serviceaccount:default:ci")

	ci.Plugin("delete", name).Run(t)
	require.Equal(t, []string{name}, deletedClusters(t, ci))
	ci.Kubectl("delete", "deletedclusters", "--all").Run(t)
}
