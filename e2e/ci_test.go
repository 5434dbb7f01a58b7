//go:build e2e

package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"slipway.dev/slipway/e2e/internal/stack"
	"slipway.dev/slipway/pkg/slipwaytest"
)

// serviceAccount returns a kcp service account with the sample admin role, and nothing else.
func serviceAccount(t *testing.T, w stack.Workspace) stack.Workspace {
	t.Helper()
	w.Kubectl("create", "serviceaccount", "ci").Run(t)
	w.Grant(t, "admin", "--serviceaccount=default:ci")
	ci := stack.Workspace{Login: w.WithToken(t, strings.TrimSpace(w.Kubectl("create", "token", "ci").Run(t))), Path: w.Path}
	stack.Eventually(t, "the account's rights", func() error { return ci.Kubectl("slipway", "list").Try(t.Context()).Err() })
	return ci
}

func hasNoCluster(t *testing.T, w stack.Workspace) {
	t.Helper()
	if left := w.Kubectl("slipway", "list", "-o", "name").Run(t); left != "" {
		t.Errorf("%s is left", left)
	}
	if kept := deletedClusters(t, w); len(kept) > 0 {
		t.Errorf("%s is kept", kept)
	}
}

func TestAServiceAccountNeedsOnlyItsKCPKubeconfig(t *testing.T) {
	t.Parallel()
	ci := serviceAccount(t, shared.Workspace(t, stack.Bound, "alice"))
	ci.Kubectl("slipway", "create", "job").Run(t)
	inside := ci.In(t, ci.Path+":job")
	inside.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: app}}")
	stack.Contains(t, inside.Kubectl("get", "namespaces").Run(t), "app", "kube-node-lease")
	stack.Contains(t, ci.Kubectl("slipway", "audit", "job").Run(t), "kcp:system:serviceaccount:default:ci")
	ci.Kubectl("slipway", "delete", "--purge", "job").Run(t)
	hasNoCluster(t, ci)

	t.Run("slipwaytest", func(t *testing.T) {
		_, err := kubernetes.NewForConfigOrDie(slipwaytest.Options{KCP: ci.Config(t)}.New(t)).
			CoreV1().ServiceAccounts("default").Get(t.Context(), "default", metav1.GetOptions{})
		stack.Must(t, err)
	})
	hasNoCluster(t, ci)
}

func TestRun(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	ci := serviceAccount(t, w)
	// start returns when the command has said its cluster's name. The command ends with its input.
	start := func(t *testing.T, script string, flags ...string) (cmd *exec.Cmd, cluster string) {
		t.Helper()
		cmd = w.Kubectl(append(append([]string{"slipway", "run"}, flags...), "--", "sh", "-c", script)...).Cmd(t.Context())
		cmd.Stdin, cmd.Stderr, cmd.SysProcAttr = nil, t.Output(), &syscall.SysProcAttr{Setsid: true}
		in, err := cmd.StdinPipe()
		stack.Must(t, err)
		t.Cleanup(func() { in.Close() })
		out, err := cmd.StdoutPipe()
		stack.Must(t, err)
		stack.Must(t, cmd.Start())
		cluster, err = bufio.NewReader(out).ReadString('\n')
		stack.Must(t, err)
		return cmd, strings.TrimSpace(cluster)
	}

	t.Run("the exit code, the arguments and the artifacts", func(t *testing.T) {
		artifacts := filepath.Join(t.TempDir(), "out")
		script := `kubectl create deployment web --image=none >/dev/null && kubectl wait --for=jsonpath='{.status.replicas}'=1 deployment/web >/dev/null && printf %s "$0" && exit 7`
		result := ci.Kubectl("slipway", "run", "--artifacts", artifacts, "--", "sh", "-c", script, "a $word; with -- more").Try(t.Context())
		if result.Code != 7 || result.Stdout != "a $word; with -- more" {
			t.Fatalf("got %+v", result)
		}
		for name, want := range map[string]string{
			"events.json": "ScalingReplicaSet", "audit.log": "deployments", "control-plane.log": "Starting k3s", "cluster.yaml": "phase: Ready",
		} {
			content, err := os.ReadFile(filepath.Join(artifacts, name))
			stack.Must(t, err)
			stack.Contains(t, string(content), want)
		}
		hasNoCluster(t, w)
	})
	t.Run("what cannot work leaves no cluster", func(t *testing.T) {
		w.Kubectl("slipway", "run", "--", "no-such-command").Fails(t, "no-such-command")
		w.Kubectl("slipway", "run", "--ttl=1s", "--", "true").Fails(t, "--ttl 1s is too short")
		w.Kubectl("slipway", "run", "--version=v0", "--", "true").Fails(t, "not in the catalogue")
		hasNoCluster(t, w)
	})
	t.Run("a signal reaches the command, and a failure is kept", func(t *testing.T) {
		cmd, name := start(t, `trap 'exit 42' TERM; echo "$SLIPWAY_CLUSTER"; read -r line`, "--keep-on-failure", "--secrets=false")
		stack.Must(t, cmd.Process.Signal(syscall.SIGTERM))
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 42 {
			t.Errorf("it ended with %s", cmd.ProcessState)
		}
		w.Open(t, name).Kubectl("get", "namespaces").Run(t)
		w.Kubectl("slipway", "delete", name).Run(t)
		require.Equal(t, []string{name}, deletedClusters(t, w))
	})
	t.Run("the ttl is extended, and removes what a killed job leaves", func(t *testing.T) {
		const ttl = 20 * time.Second
		cmd, name := start(t, `echo "$SLIPWAY_CLUSTER"; read -r line`, "--ttl", ttl.String(), "--secrets=false")
		c := w.Open(t, name)
		<-time.After(time.Until(c.CreationTimestamp.Add(ttl + 5*time.Second))) // it has to outlive its first ttl
		c.Kubectl("get", "namespaces").Run(t)
		stack.Must(t, cmd.Process.Kill())
		w.Await(t, "delete", "cluster", name)
		leftNothing(t, shared, c.ID())
		t.Cleanup(func() { _, _ = cmd.Process.Wait() })
	})
}
