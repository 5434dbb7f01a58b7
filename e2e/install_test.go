//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// daemon runs a command of slipway until the test ends, or stop is called.
func daemon(t *testing.T, args ...string) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	cmd := stack.Slipway(args...).Cmd(ctx)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	ended := make(chan stack.Result, 1)
	go func() { ended <- stack.Collect(cmd) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if result := <-ended; result.Code != 0 || t.Failed() {
			t.Errorf("%s ended with code %d:\n%s", args[0], result.Code, result.Stderr)
		}
	})
	t.Cleanup(stop)
	return stop
}

func freeAddress(t *testing.T) string {
	t.Helper()
	l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.2:0")
	stack.Must(t, err)
	defer l.Close()
	return l.Addr().String()
}

func TestOnAnExistingKCP(t *testing.T) {
	t.Parallel()
	const home = "root:platform"
	admin, dir := shared.Admin(t, "root"), t.TempDir()
	host := &stack.Instance{Dir: filepath.Join(dir, "state")}
	t.Cleanup(func() { stack.Must(t, host.Down()) })
	identity := stack.Workspace{Login: stack.Login{Instance: shared, Kubeconfig: filepath.Join(dir, "provider.kubeconfig")}}
	install := func(flags ...string) string {
		stack.Slipway(append([]string{"install", "--kubeconfig", admin.Kubeconfig, "--workspace", home, "--provider-kubeconfig", identity.Kubeconfig}, flags...)...).Run(t)
		kubeconfig, err := os.ReadFile(identity.Kubeconfig)
		stack.Must(t, err)
		return string(kubeconfig)
	}
	first := install("--allow-bind", "alice-team")
	address := freeAddress(t)
	provider := func(flags ...string) func() {
		return daemon(t, append([]string{"provider", "--state-dir", host.Dir, "--kubeconfig", identity.Kubeconfig, "--public-address", address}, flags...)...)
	}
	stopProvider := provider()
	stopFront := daemon(t, "front", "--state-dir", host.Dir, "--listen", address)

	t.Log("only the allowed group may bind")
	shared.Workspace(t, stack.Unbound, "bob").Kubectl("slipway", "bind", "--export-path", home).Fails(t, "--allow-bind")
	w := shared.Workspace(t, stack.Unbound, "alice")
	w.Kubectl("slipway", "bind", "--export-path", home).Run(t)
	c := w.Create(t, "dev")
	c.Kubectl("create", "configmap", "kept").Run(t)

	t.Log("that group may also make a workspace that comes bound")
	w.Apply(t, "{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: child}, spec: {type: {path: '"+home+"', name: slipway}}}")
	w.Await(t, "jsonpath={.status.phase}=Ready", "workspace", "child")
	stack.Eventually(t, "the child to serve Clusters", func() error {
		return w.In(t, w.Path+":child").Kubectl("slipway", "list").Try(t.Context()).Err()
	})

	t.Log("the provider's identity can do nothing else")
	for _, path := range []string{"/api/v1/secrets", "/apis/apis.kcp.io/v1alpha1/apiexports", "/apis/rbac.authorization.k8s.io/v1/clusterroles"} {
		identity.Kubectl("get", "--raw", "/clusters/"+home+path).Fails(t, "Forbidden")
	}
	identity.Kubectl("get", "--raw", "/clusters/"+w.Path+"/api/v1/secrets").Fails(t, "Forbidden")

	t.Log("install upgrades an export that has an older schema, and keeps the provider's token")
	exports := shared.Admin(t, home)
	schemas := exports.Kubectl("get", "apiexport", "slipway.dev", "-o", "jsonpath={.spec.latestResourceSchemas}").Run(t)
	exports.Apply(t, olderSchema)
	exports.Kubectl("patch", "apiexport", "slipway.dev", "--type=merge", "-p", `{"spec":{"latestResourceSchemas":["older.clusters.slipway.dev"]}}`).Run(t)
	bound := `jsonpath={.status.boundResources[?(@.resource=="clusters")].schema.name}=`
	w.Await(t, bound+"older.clusters.slipway.dev", "apibinding", "slipway.dev")
	if install() != first {
		t.Error("the provider's kubeconfig changed")
	}
	stack.Contains(t, exports.Kubectl("get", "apiexport", "slipway.dev", "-o", "jsonpath={.spec.latestResourceSchemas}").Run(t), schemas)
	stack.Eventually(t, "the new schema to apply", func() error {
		refusal := w.Kubectl("create", "--dry-run=server", "-f", "-").With(stack.Manifest("a.b", "{}")).Try(t.Context())
		return stack.Holds(strings.Contains(refusal.Stderr, "DNS label"), "%+v", refusal)
	})
	c.Kubectl("get", "configmap", "kept").Run(t)

	t.Log("with no provider, the front starts a keeper that has died")
	stopProvider()
	stack.Kill(t, host.PID(t, "keeper", c.ID()))
	c.Kubectl("get", "configmap", "kept").Run(t)

	t.Log("the kubeconfig follows a new address")
	stopFront()
	address = freeAddress(t)
	daemon(t, "front", "--state-dir", host.Dir, "--listen", address)
	stopProvider = provider()
	w.Await(t, "jsonpath={.status.endpoint}=https://"+address, "cluster", "dev")
	w.Open(t, "dev").Kubectl("get", "configmap", "kept").Run(t)

	t.Log("the kubeconfig is renewed before it expires")
	stopProvider()
	provider("--kubeconfig-lifetime=15s")
	w.Kubectl("delete", "secret", "dev-kubeconfig").Run(t)
	w.Await(t, "create", "secret", "dev-kubeconfig")
	brief := w.Open(t, "dev")
	var renewed stack.Cluster
	stack.Eventually(t, "a renewal", func() error {
		renewed = w.Open(t, "dev")
		return stack.Holds(!bytes.Equal(renewed.Config(t).CertData, brief.Config(t).CertData), "it is the same certificate")
	})
	brief.Kubectl("get", "--raw", "/version").Run(t)
	stack.Eventually(t, "the first to expire", func() error {
		return stack.Holds(brief.Kubectl("get", "--raw", "/version").Try(t.Context()).Code != 0, "it works")
	})
	refused(t, brief.Login)
	w.Open(t, "dev").Kubectl("get", "--raw", "/version").Run(t)
	w.AwaitReason(t, "dev", v1alpha1.ConditionKubeconfigReady, v1alpha1.ReasonIssued)
	w.Kubectl("slipway", "delete", "dev").Run(t)
}

const olderSchema = `
apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata: {name: older.clusters.slipway.dev}
spec:
  group: slipway.dev
  scope: Cluster
  names: {kind: Cluster, listKind: ClusterList, plural: clusters, singular: cluster}
  versions:
    - {name: v1alpha1, served: true, storage: true, subresources: {status: {}}, schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`
