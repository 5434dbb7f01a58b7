package vaults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// retryTime is enough for the longest backoff.
const retryTime = 20 * time.Second

// fakeServer is a vault server in memory. A test reads and writes its fields only while the controller is idle.
type fakeServer struct {
	mu sync.Mutex
	id string
	// engines has the paths of each workspace's secrets.
	engines map[vault.Workspace][]string
	logins  map[state.ID]vault.Login
	revoked []state.ID
	// failing names the methods that fail.
	failing []string
	calls   map[string]int
}

// call counts a call of a method, and runs it unless it is to fail.
func (f *fakeServer) call(method string, do func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls[method]++
	if slices.Contains(f.failing, method) {
		return errors.New("/host/path: " + method + " fails")
	}
	do()
	return nil
}

// change runs do under the lock, and lets the controller notice.
func (f *fakeServer) change(do func()) {
	_ = f.call("", do)
	settle()
}

// snapshot returns a copy of the server's state. A timer may run the controller at any time after a test has read that.
func (f *fakeServer) snapshot() *fakeServer {
	f.mu.Lock()
	defer f.mu.Unlock()
	return &fakeServer{
		engines: maps.Clone(f.engines),
		logins:  maps.Clone(f.logins),
		revoked: slices.Clone(f.revoked),
		calls:   maps.Clone(f.calls),
	}
}

func (f *fakeServer) fail(methods ...string) { f.change(func() { f.failing = methods }) }

func (f *fakeServer) Health(context.Context) (id string, err error) {
	err = f.call("Health", func() { id = f.id })
	return id, err
}

func (f *fakeServer) Prepare(context.Context) error { return f.call("Prepare", func() {}) }

func (f *fakeServer) Renew(context.Context) error { return f.call("Renew", func() {}) }

func (f *fakeServer) EnsureWorkspace(_ context.Context, w vault.Workspace) error {
	return f.call("EnsureWorkspace", func() { f.engines[w] = slices.Clone(f.engines[w]) })
}

func (f *fakeServer) HasWorkspace(_ context.Context, w vault.Workspace) (exists bool, err error) {
	err = f.call("HasWorkspace", func() { _, exists = f.engines[w] })
	return exists, err
}

func (f *fakeServer) DestroyWorkspace(_ context.Context, dir state.Dir, record *state.Workspace) error {
	if err := f.call("Destroy", func() {
		delete(f.engines, vault.Workspace(record.LogicalCluster))
		for id := range record.Logins {
			delete(f.logins, id)
		}
	}); err != nil {
		return err
	}
	return dir.Workspaces().Remove(record.LogicalCluster)
}

func (f *fakeServer) Usage(_ context.Context, _ state.Dir, w vault.Workspace) (usage vault.Usage, err error) {
	err = f.call("Usage", func() { usage.Secrets = int64(len(f.engines[w])) })
	return usage, err
}

func (f *fakeServer) Export(
	_ context.Context, w io.Writer, _ *agestream.Key, name string,
) (state.Contents, int, error) {
	var paths []string
	err := f.call("Export", func() { paths = f.engines[vault.Workspace(name)] })
	fmt.Fprint(w, strings.Join(paths, " "))
	return state.Contents{LogicalCluster: name}, len(paths), err
}

func (f *fakeServer) Import(_ context.Context, r io.Reader, _ *agestream.Key, name string) (int, int, error) {
	content, _ := io.ReadAll(r)
	paths, w := strings.Fields(string(content)), vault.Workspace(name)
	return len(paths), 0, f.call("Import", func() { f.engines[w] = append(f.engines[w], paths...) })
}

func (f *fakeServer) EnsureLogin(_ context.Context, login vault.Login, _ *state.Keys) error {
	return f.call("EnsureLogin", func() { f.logins[login.Cluster] = login })
}

func (f *fakeServer) RevokeTokens(_ context.Context, id state.ID) error {
	return f.call("RevokeTokens", func() { f.revoked = append(f.revoked, id) })
}

func (f *fakeServer) RemoveLogin(_ context.Context, id state.ID) error {
	return f.call("RemoveLogin", func() { delete(f.logins, id) })
}

// env is an in-memory kcp with the workspace root:team, a fakeServer, and a host on which the controller runs.
type env struct {
	*host
	t      *testing.T
	kcp    *kcptest.Server
	server *fakeServer

	client   dynamic.Interface
	vaults   kube.Client[v1alpha1.Vault]
	bindings kube.Client[apisv1alpha1.APIBinding]
}

type host struct {
	*kcptest.Host
	controller *Controller
	stop       func()
	// changes counts the calls of Config.Changed.
	changes atomic.Int32
}

// run runs a test in a synctest bubble, with a host for each of options, or else a single one.
func run(t *testing.T, test func(t *testing.T, e *env, others ...*host), options ...kcptest.HostOptions) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		e := &env{t: t, kcp: kcptest.New(t), server: &fakeServer{
			id:      "first",
			engines: map[vault.Workspace][]string{},
			logins:  map[state.ID]vault.Login{},
			calls:   map[string]int{},
		}}
		var others []*host
		for _, one := range options {
			others = append(others, e.startHost(one))
		}
		if len(others) == 0 {
			others = append(others, e.startHost(kcptest.HostOptions{}))
		}
		kcptest.Advance(5 * time.Second)
		owner := slices.IndexFunc(others, func(h *host) bool { return h.Registry.OwnsKey("team") })
		e.host = others[owner]

		e.client = e.kcp.Bind("team")
		e.vaults = kube.Vaults.On(e.client)
		e.bindings = kube.APIBindings.On(e.client)
		settle()
		test(t, e, slices.Delete(others, owner, owner+1)...)
	})
}

func (e *env) startHost(options kcptest.HostOptions) *host {
	h := &host{Host: e.kcp.NewHost(options)}
	kept, err := snapshots.NewController(snapshots.Config{
		KCP: h.KCP, Hosts: h.Registry, Policies: h.Policies, Dir: h.Dir, Retention: time.Hour,
	})
	require.NoError(e.t, err)
	h.controller = NewController(Config{
		KCP: h.KCP, Hosts: h.Registry, Policies: h.Policies, Dir: h.Dir, Snapshots: kept,
		FrontURL: "https://front", FrontCA: "authority",
		Server:  Server{External: &state.VaultServer{URL: "https://vault.invalid"}},
		Changed: func(logicalcluster.Name) { h.changes.Add(1) },
	})
	h.controller.connect = func() (serverClient, error) { return e.server, nil }
	stops := []func(){
		kcptest.Go(e.t, kept.Run),
		kcptest.Go(e.t, func(ctx context.Context) { assert.NoError(e.t, h.controller.Run(ctx)) }),
		h.Start(),
	}
	h.stop = func() {
		for _, stop := range stops {
			stop()
		}
	}
	return h
}

// restart stops the host, calls meanwhile, and starts the host again.
func (e *env) restart(meanwhile func()) {
	e.stop()
	meanwhile()
	e.host = e.startHost(kcptest.HostOptions{Name: e.Self.Name, Dir: e.Dir, MultiHost: e.Registry.MultiHost()})
}

// settle lets the controller check the server once, and act on what the test has done.
func settle() { kcptest.Advance(2 * time.Second) }

func (e *env) vault() *v1alpha1.Vault { return kcptest.Get(e.t, e.vaults, v1alpha1.VaultName) }

func (e *env) requireReady(reason string) {
	e.t.Helper()
	ready := meta.FindStatusCondition(e.vault().Status.Conditions, v1alpha1.ConditionReady)
	require.Equal(e.t, reason, ready.Reason)
	require.Equal(e.t, reason == v1alpha1.ReasonServing, ready.Status == metav1.ConditionTrue)
	require.NotContains(e.t, ready.Message, "/host/path")
}

func (h *host) record(t *testing.T) *state.Workspace {
	record, err := h.Dir.Workspaces().Load("team")
	require.NoError(t, err)
	return record
}

// lastSnapshots returns the data of each snapshot that the host keeps.
func (e *env) lastSnapshots() (all []string) {
	records, err := e.Dir.Snapshots().List()
	require.NoError(e.t, err)
	for _, record := range records {
		require.True(e.t, record.IsVault() && record.Recoverable())
		content, err := os.ReadFile(filepath.Join(e.Dir.Snapshots().Dir(), state.SnapshotName(record.ID)))
		require.NoError(e.t, err)
		all = append(all, string(content))
	}
	return all
}

func (e *env) putSecret(path string) {
	e.server.change(func() { e.server.engines["team"] = append(e.server.engines["team"], path) })
}

func (e *env) createCluster(h *host, secrets state.Secrets) *state.Cluster {
	cluster := &state.Cluster{ID: state.NewID(), Lifecycle: state.Active, Owner: state.Owner{LogicalCluster: "team"}}
	cluster.Secrets = secrets
	require.NoError(e.t, h.Dir.Create(cluster, &state.Keys{}))
	return cluster
}

// loginReason asks for a cluster's login as the reconciler of Clusters does. It returns "" once that is in order.
func (h *host) loginReason(cluster *state.Cluster) string {
	defer settle()
	if err := h.controller.RequestLogin(cluster); err != nil {
		return cmp.Or(reconcile.StateOf(err).Reason, "unknown")
	}
	return ""
}

func (e *env) deleteVault() {
	require.NoError(e.t, e.vaults.DeleteUnchanged(e.t.Context(), e.vault()))
	settle()
}

// unbind deletes the binding in the way that kcp does: it goes only after the bound objects.
func (e *env) unbind() {
	kcptest.Edit(e.t, e.bindings, "slipway", func(b *apisv1alpha1.APIBinding) { b.Finalizers = []string{"kcp.io/x"} })
	require.NoError(e.t, e.bindings.DeleteUnchanged(e.t.Context(), kcptest.Get(e.t, e.bindings, "slipway")))
	e.deleteVault()
	require.Nil(e.t, e.vault())
	kcptest.Edit(e.t, e.bindings, "slipway", func(b *apisv1alpha1.APIBinding) { b.Finalizers = nil })
	settle()
}

// loseWorkspace removes the binding and the Vault with no finalizer running, as when kcp loses its data. The host has
// to be stopped.
func (e *env) loseWorkspace() {
	require.NoError(e.t, e.bindings.DeleteUnchanged(e.t.Context(), kcptest.Get(e.t, e.bindings, "slipway")))
	kcptest.Edit(e.t, e.vaults, v1alpha1.VaultName, func(v *v1alpha1.Vault) { v.Finalizers = nil })
	e.deleteVault()
}

// rebind gives the workspace a new binding.
func (e *env) rebind() {
	self := kube.LogicalClusters.On(e.client)
	require.NoError(e.t, self.DeleteUnchanged(e.t.Context(), kcptest.Get(e.t, self, corev1alpha1.LogicalClusterName)))
	e.kcp.Bind("team")
	settle()
}
