//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// daemon runs a command of slipway until the test ends, or stop is called.
func daemon(t *testing.T, env []string, args ...string) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	cmd := stack.Slipway(args...).Cmd(ctx)
	cmd.Env = append(cmd.Env, env...)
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

// ownHost is a second Slipway on the shared kcp, whose provider and front the test starts itself.
type ownHost struct {
	*stack.Instance
	home, address string
	identity      stack.Login
	// env is added to the environment of both.
	env []string
}

func newOwnHost(t *testing.T, home string) *ownHost {
	t.Helper()
	dir := t.TempDir()
	h := &ownHost{
		Instance: &stack.Instance{Dir: filepath.Join(dir, "state")}, home: home, address: freeAddress(t),
		identity: stack.Login{Instance: shared, Kubeconfig: filepath.Join(dir, "provider.kubeconfig")},
	}
	t.Cleanup(func() { stack.Must(t, h.Down()) })
	return h
}

func (h *ownHost) install(t *testing.T, flags ...string) (kubeconfig string) {
	t.Helper()
	admin := shared.Admin(t, "root").Kubeconfig
	stack.Slipway(append([]string{"install", "--kubeconfig", admin, "--workspace", h.home, "--provider-kubeconfig", h.identity.Kubeconfig}, flags...)...).Run(t)
	content, err := os.ReadFile(h.identity.Kubeconfig)
	stack.Must(t, err)
	return string(content)
}

func (h *ownHost) provider(t *testing.T, flags ...string) (stop func()) {
	t.Helper()
	return daemon(t, h.env, h.providerArgs(flags...)...)
}

func (h *ownHost) providerArgs(flags ...string) []string {
	own := []string{"provider", "--state-dir", h.Dir, "--kubeconfig", h.identity.Kubeconfig, "--public-address", h.address}
	return slices.Concat(own, stack.ProviderFlags, flags)
}

func (h *ownHost) front(t *testing.T, flags ...string) (stop func()) {
	t.Helper()
	return daemon(t, h.env, append([]string{"front", "--state-dir", h.Dir, "--listen", h.address}, flags...)...)
}

// workspace returns a new workspace that binds this host's export, which alice has to be allowed to.
func (h *ownHost) workspace(t *testing.T) stack.Workspace {
	t.Helper()
	w := shared.Workspace(t, stack.Unbound, "alice")
	w.Kubectl("slipway", "bind", "--export-path", h.home).Run(t)
	return w
}

func TestARevokedProviderTokenStaysRevoked(t *testing.T) {
	t.Parallel()
	const home = "root:revoked"
	host := newOwnHost(t, home)
	old := shared.Login(t, []byte(host.install(t)))
	hosts := func(as stack.Login) stack.Command {
		return as.Kubectl("get", "--raw", "/clusters/"+home+"/apis/slipway.dev/v1alpha1/hosts")
	}
	stack.Eventually(t, "the first token to work", func() error { return hosts(old).Try(t.Context()).Err() })
	shared.Admin(t, home).Kubectl("delete", "secret", "--namespace", v1alpha1.ProviderNamespace, "provider-token").Run(t)
	host.install(t)
	stack.Eventually(t, "kcp to forget that token", func() error {
		answer := hosts(old).Try(t.Context())
		return stack.Holds(strings.Contains(answer.Stderr, "You must be logged in"), "%+v", answer)
	})
	stack.Eventually(t, "the new token to work", func() error { return hosts(host.identity).Try(t.Context()).Err() })
	hosts(old).Fails(t, "You must be logged in")
}

func TestOnAnExistingKCP(t *testing.T) {
	t.Parallel()
	const home = "root:platform"
	host := newOwnHost(t, home)
	identity, first := host.identity, host.install(t, "--allow-bind", "alice-team")
	stopProvider, stopFront := host.provider(t), host.front(t)
	admin := shared.Admin(t, "root").Kubeconfig
	stack.Slipway("install", "--kubeconfig", admin, "--provider-kubeconfig", admin).Fails(t, "give another --provider-kubeconfig")

	t.Log("only the allowed group may bind")
	shared.Workspace(t, stack.Unbound, "bob").Kubectl("slipway", "bind", "--export-path", home).Fails(t, "--allow-bind")
	w := host.workspace(t)
	c := w.Create(t, "dev", "--secrets=false")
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
	schemas := exports.Kubectl("get", exportsV1alpha1, "slipway.dev", "-o", "jsonpath={.spec.latestResourceSchemas}").Run(t)
	exports.Apply(t, olderSchema)
	older := regexp.MustCompile(`\w+\.clusters\.`).ReplaceAllString(schemas, "older.clusters.")
	exports.Kubectl("patch", exportsV1alpha1, "slipway.dev", "--type=merge", "-p", `{"spec":{"latestResourceSchemas":`+older+`}}`).Run(t)
	bound := `jsonpath={.status.boundResources[?(@.resource=="clusters")].schema.name}=`
	w.Await(t, bound+"older.clusters.slipway.dev", "apibinding", "slipway.dev")
	if host.install(t) != first {
		t.Error("the provider's kubeconfig changed")
	}
	stack.Contains(t, exports.Kubectl("get", exportsV1alpha1, "slipway.dev", "-o", "jsonpath={.spec.latestResourceSchemas}").Run(t), schemas)
	stack.Eventually(t, "the new schema to apply", func() error {
		refusal := w.Kubectl("create", "--dry-run=server", "-f", "-").With(stack.Manifest("a.b", "{}")).Try(t.Context())
		return stack.Holds(strings.Contains(refusal.Stderr, "DNS label"), "%+v", refusal)
	})
	c.Kubectl("get", "configmap", "kept").Run(t)

	w.Apply(t, credential("reader", "role: view"))
	openCredential(t, w, "reader")

	t.Log("with no provider, the front starts a keeper that has died")
	stopProvider()
	stack.Kill(t, host.PID(t, "keeper", c.ID()))
	c.Kubectl("get", "configmap", "kept").Run(t)

	t.Log("kubeconfigs, certificates and the mount follow a new address")
	stopFront()
	host.address = strings.Replace(freeAddress(t), "127.0.0.2", "127.0.0.3", 1)
	host.front(t)
	stopProvider = host.provider(t)
	w.Await(t, "jsonpath={.status.endpoint}=https://"+host.address, "cluster", "dev")
	w.Await(t, "jsonpath={.status.endpoint}=https://"+host.address, "credential", "reader")
	w.Await(t, "condition=Mounted", "cluster", "dev")
	c = w.Open(t, "dev")
	shared.TrustFront(t, host.address, c.Status.URLCertificateAuthority)
	for _, login := range []stack.Login{c.Login, w.Virtual(t, c), w.Mount(t, c), openCredential(t, w, "reader")} {
		stack.Eventually(t, "the new address", func() error { return login.Kubectl("get", "configmap", "kept").Try(t.Context()).Err() })
	}

	t.Log("the kubeconfig is renewed before it expires")
	stopProvider()
	host.provider(t, "--kubeconfig-lifetime=30s")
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

const exportsV1alpha1 = "apiexports.v1alpha1.apis.kcp.io"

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
