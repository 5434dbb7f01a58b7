package clusters

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/spares"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/store"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

// These tests run the real controllers of Clusters, Snapshots and Policies, on real files, against an in-memory kcp,
// fake keepers and a fake clock.

const (
	oldPatch, stable, newPatch = "v1.35.1+k3s1", "v1.35.2+k3s1", "v1.35.3+k3s1"
	nextMinor, farMinor        = "v1.36.0+k3s1", "v1.37.0+k3s1"

	kubeconfigLifetime = 30 * time.Minute
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

var sharedKeys = sync.OnceValues(func() (*state.Keys, error) { return state.NewKeys("shared") })

// newKeys gives a cluster only a server authority of its own. An RSA key for each would take most of the tests' time.
func newKeys(id state.ID) (*state.Keys, error) {
	shared, err := sharedKeys()
	if err != nil {
		return nil, err
	}
	keys := *shared
	keys.ServerCA, err = pki.NewCA(string(id))
	return &keys, err
}

// env is an installation with one workspace, called team. Its helpers return once the controllers have settled.
type env struct {
	*testing.T
	kcp       *kcptest.Server
	workspace dynamic.Interface
	clusters  kube.Client[v1alpha1.Cluster]
	postgres  *fakePostgres
	peers     *fakePeers
	// k3s is a file that stands in for every version's binary.
	k3s string
}

// run calls test in a synctest bubble, in parallel with the other tests.
func run(t *testing.T, test func(e *env)) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		e := &env{
			T: t, kcp: kcptest.New(t), peers: &fakePeers{}, k3s: filepath.Join(t.TempDir(), "k3s"),
			postgres: &fakePostgres{databases: map[state.ID]*fakeDatabase{}},
		}
		require.NoError(t, os.WriteFile(e.k3s, nil, 0o700))
		e.workspace = e.kcp.Bind("team")
		e.clusters = kube.Clusters.On(e.workspace)
		test(e)
	})
}

// catalog returns a catalog whose default channel is at the given version.
func (e *env) catalog(stableVersion string) *catalog.Catalog {
	versions := &catalog.Catalog{Channels: []catalog.Channel{
		{Name: v1alpha1.DefaultChannel, Version: stableVersion}, {Name: "next", Version: nextMinor},
	}}
	for _, version := range []string{oldPatch, stable, newPatch, nextMinor, farMinor} {
		versions.Versions = append(versions.Versions, catalog.Version{Version: version, Binary: e.k3s})
	}
	return versions
}

// options configures a host. The zero value is a single host with the defaults.
type options struct {
	// name makes it one of several hosts.
	name                              string
	maxClusters                       int
	spares, maxSpares, sleepingSpares int
	noRetention                       bool
	settings                          func(*scope.Settings)
	defaults                          policies.Defaults
}

// testHost is a provider, with keepers that outlive it.
type testHost struct {
	*Controller
	env       *env
	options   options
	dir       state.Dir
	keepers   *fakeKeepers
	vaults    *fakeVaults
	nodePools *fakeNodePools
	stops     []func()
}

func (e *env) startHost(o options) *testHost {
	h := &testHost{env: e, options: o, dir: state.Dir(e.TempDir()), vaults: &fakeVaults{}, nodePools: &fakeNodePools{}}
	h.keepers = &fakeKeepers{dir: h.dir, running: map[state.ID]*keeperlink.Status{}, changed: make(chan struct{})}
	h.start()
	return h
}

func (h *testHost) start() {
	e, o := h.env, h.options
	host := &scope.Host{Settings: scope.Settings{
		Port: "7443", Datastore: v1alpha1.DatastoreSQLite, KubeconfigLifetime: kubeconfigLifetime,
		AuditCaps: v1alpha1.AuditRetention{MaxSizeMB: 100, MaxAgeDays: 30, MaxBackups: 10},
		Capacity:  state.Capacity{Awake: 100, Boots: 2, Rolls: 2},
	}}
	if o.settings != nil {
		o.settings(&host.Settings)
	}
	host.Catalog.Store(e.catalog(stable))
	if h.Controller != nil {
		host.Catalog.Store(h.host.Catalog.Load())
	}
	host.ESO.Store(&scope.ESO{Installed: state.ESO{Binary: e.k3s}})
	host.FrontCAs.Store(new("the front's CA"))
	host.Helm = func() scope.Helm { return scope.Helm{Path: "helm"} }
	base := e.kcp.NewHost(kcptest.HostOptions{
		Name: o.name, MultiHost: o.name != "", Dir: h.dir, Defaults: o.defaults,
		Configure: func(config *hosts.Config) {
			host.Store = store.New(config.Dir, config.Self, e.postgres)
			host.Store.NewKeys = newKeys
			config.Clusters, config.Capacity.Clusters = host.Store.Count, int64(o.maxClusters)
			config.Versions, config.Labels = e.catalog(stable).VersionNames, map[string]string{"name": config.Self.Name}
		},
	})
	host.Self, host.KCP, host.Registry = *base.Self, base.KCP, base.Registry
	base.TrustPath("team")
	e.peers.dirs.Store(o.name, h.dir)

	queue, retention := NewQueue(base.KCP), 24*time.Hour
	if o.noRetention || o.name != "" {
		retention = 0
	}
	snapshotter, err := snapshots.NewController(snapshots.Config{
		KCP:       base.KCP,
		Hosts:     base.Registry,
		Policies:  base.Policies,
		Dir:       h.dir,
		Retention: retention,
		Changed:   queue.Add,
	})
	require.NoError(e, err)
	controller, err := NewController(Config{
		Host: host, Queue: queue, Keepers: h.keepers, Peers: e.peers, Policies: base.Policies, Snapshots: snapshotter,
		Vaults: h.vaults, NodePools: h.nodePools, PauseAfter: 1,
		Spares: spares.Size{Min: o.spares, Max: max(o.spares, o.maxSpares), Sleeping: o.sleepingSpares},
	})
	require.NoError(e, err)
	h.Controller = controller
	h.stops = []func(){
		kcptest.Go(e.T, snapshotter.Run),
		kcptest.Go(e.T, func(ctx context.Context) { assert.NoError(e, controller.Run(ctx)) }),
		base.Start(snapshotter.Data.SyncRecords),
	}
	e.settle()
}

// stop stops the provider, and cuts the host off from the others.
func (h *testHost) stop() {
	h.env.peers.dirs.Delete(h.options.name)
	for _, stop := range h.stops {
		stop()
	}
}

func (h *testHost) restart() {
	h.stop()
	h.start()
}

func (h *testHost) ids() []state.ID {
	ids, err := h.dir.IDs()
	require.NoError(h.env, err)
	return ids
}

func (h *testHost) folder(name string) state.ClusterDir { return h.dir.Cluster(h.env.id(name)) }

func (h *testHost) record(name string) *state.Cluster {
	h.env.Helper()
	record, err := h.folder(name).Load()
	require.NoError(h.env, err)
	return record
}

func (h *testHost) write(name, value string) {
	require.NoError(h.env, writeData(h.folder(name), value))
}

func (h *testHost) read(name string) string {
	value, err := datastore.Get(context.Background(), datastore.SourceFor(h.folder(name)), dataKey)
	require.NoError(h.env, err)
	return strings.TrimPrefix(string(value), "=")
}

func (h *testHost) sleep(name string) {
	require.NoError(h.env, h.keepers.Sleep(context.Background(), h.env.id(name), keeperlink.OpSleep))
	h.env.settle()
}

func (e *env) settle() { kcptest.Advance(2 * time.Second) }

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func duration(d time.Duration) *metav1.Duration { return &metav1.Duration{Duration: d} }

func create[T any](e *env, client kube.Client[T], obj *T) {
	e.Helper()
	kcptest.Create(e, client, obj)
	e.settle()
}

func remove[T any](e *env, client kube.Client[T], name string) {
	e.Helper()
	require.NoError(e, client.Delete(context.Background(), name, ""))
	e.settle()
}

func (e *env) create(name string, spec v1alpha1.ClusterSpec) {
	e.Helper()
	create(e, e.clusters, &v1alpha1.Cluster{ObjectMeta: named(name), Spec: spec})
}

func (e *env) edit(name string, edit func(*v1alpha1.Cluster)) {
	e.Helper()
	kcptest.Edit(e, e.clusters, name, edit)
	e.settle()
}

func (e *env) get(name string) *v1alpha1.Cluster { return kcptest.Get(e, e.clusters, name) }

func (e *env) id(name string) state.ID { return state.ID(e.get(name).Status.ID) }

func (e *env) snapshot(cluster, name string) {
	create(e, kube.Snapshots.On(e.workspace), &v1alpha1.Snapshot{
		ObjectMeta: named(name), Spec: v1alpha1.SnapshotSpec{ClusterName: cluster},
	})
}

func (e *env) policy(name string, spec v1alpha1.PolicySpec) {
	spec.Workspace = cmp.Or(spec.Workspace, "root:team")
	create(e, kube.Policies.On(e.kcp.Export()), &v1alpha1.Policy{ObjectMeta: named(name), Spec: spec})
}

func (e *env) secrets() kube.Client[corev1.Secret] { return kube.Secrets.In(e.workspace, "default") }

// failRequests has kcp fail each request with that verb for that resource, which may have a subresource.
func (e *env) failRequests(verb, resource string) {
	e.kcp.Intercept(func(r kcptest.Request) error {
		if r.Verb == verb && path.Join(r.Resource, r.Subresource) == resource {
			return errors.New("etcd is full")
		}
		return nil
	})
}

// requireCondition checks a condition's reason, and that its message contains each of parts.
func (e *env) requireCondition(all []metav1.Condition, conditionType, reason string, parts ...string) {
	e.Helper()
	condition := meta.FindStatusCondition(all, conditionType)
	require.NotNil(e, condition, "no condition %s in %v", conditionType, all)
	require.Equal(e, reason, condition.Reason, condition.Message)
	for _, part := range parts {
		require.Contains(e, condition.Message, part)
	}
}

// expect is requireCondition for a Cluster.
func (e *env) expect(name, conditionType, reason string, parts ...string) {
	e.Helper()
	e.requireCondition(e.get(name).Status.Conditions, conditionType, reason, parts...)
}

func (e *env) expectReady(name, reason string, parts ...string) {
	e.Helper()
	e.expect(name, v1alpha1.ConditionReady, reason, parts...)
}

func (e *env) event(reason string) *corev1.Event {
	events, err := kube.Events.On(e.workspace).List(context.Background(), metav1.ListOptions{})
	require.NoError(e, err)
	i := slices.IndexFunc(events, func(event *corev1.Event) bool { return event.Reason == reason })
	require.GreaterOrEqual(e, i, 0, "no Event has the reason %s", reason)
	return events[i]
}
