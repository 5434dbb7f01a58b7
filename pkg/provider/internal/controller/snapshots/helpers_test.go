package snapshots

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

const (
	retention = 2 * time.Minute
	// retryTime is enough for the longest backoff.
	retryTime = 20 * time.Second
	version   = "v1.35.1+k3s1"
)

var devKey = kcpwatch.Key{LogicalCluster: "team", Name: "dev"}

// env is an in-memory kcp with the workspace root:team, and a host on which the controller runs.
type env struct {
	*host
	t   *testing.T
	kcp *kcptest.Server

	client    dynamic.Interface
	snapshots kube.Client[v1alpha1.Snapshot]
	clusters  kube.Client[v1alpha1.Cluster]
	deleted   kube.Client[v1alpha1.DeletedCluster]

	// settings and retention apply to the hosts that start from now on.
	settings  state.SnapshotSettings
	retention time.Duration
}

type host struct {
	*kcptest.Host
	t          *testing.T
	controller *Controller
	stop       func()
}

// run runs a test in a synctest bubble. Each of configure may change the env before its host starts.
func run(t *testing.T, test func(*testing.T, *env), configure ...func(*env)) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		e := &env{t: t, kcp: kcptest.New(t), retention: retention}
		e.client = e.kcp.Bind("team")
		e.snapshots = kube.Snapshots.On(e.client)
		e.clusters = kube.Clusters.On(e.client)
		e.deleted = kube.DeletedClusters.On(e.client)
		e.settings = state.SnapshotSettings{Store: t.TempDir(), KeyFile: filepath.Join(t.TempDir(), "key")}
		for _, change := range configure {
			change(e)
		}
		if e.host == nil {
			e.host = e.startHost(kcptest.HostOptions{})
		}
		test(t, e)
	})
}

func withoutRetention(e *env) { e.retention = 0 }

func (e *env) startHost(options kcptest.HostOptions) *host {
	h := &host{Host: e.kcp.NewHost(options), t: e.t}
	h.TrustPath("team")
	var err error
	h.controller, err = NewController(Config{
		KCP: h.KCP, Hosts: h.Registry, Policies: h.Policies, Dir: h.Dir,
		Settings: e.settings, Retention: e.retention, Changed: func(kcpwatch.Key) {},
		Front:    frontinfo.Front{URL: "https://front", Authority: "authority"},
		Versions: func() []string { return []string{version} },
	})
	require.NoError(e.t, err)
	stopController := kcptest.Go(e.t, h.controller.Run)
	stopHost := h.Start(h.controller.Data.SyncRecords)
	h.stop = func() {
		stopController()
		stopHost()
	}
	return h
}

// restart stops the host, calls each of meanwhile, and starts the host again.
func (e *env) restart(meanwhile ...func()) {
	e.stop()
	for _, call := range meanwhile {
		call()
	}
	e.host = e.startHost(kcptest.HostOptions{Name: e.Self.Name, Dir: e.Dir, MultiHost: e.Registry.MultiHost()})
}

// settle lets the controller act on what the test has done, including its first retries.
func settle() { kcptest.Advance(time.Second) }

func (h *host) workspace() *kcpwatch.Workspace { return h.KCP.Cache.Workspace("team") }

func (e *env) dev() *v1alpha1.Cluster { return kcptest.Get(e.t, e.clusters, "dev") }

func (e *env) createClusterObject(name string, spec v1alpha1.ClusterSpec) *v1alpha1.Cluster {
	return kcptest.Create(e.t, e.clusters, &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec})
}

// createCluster creates the Cluster dev, and gives it data on the host.
func (e *env) createCluster() *state.Cluster {
	return e.provision(e.createClusterObject("dev", v1alpha1.ClusterSpec{}))
}

// provision writes what the host has of a cluster that has served.
func (e *env) provision(object *v1alpha1.Cluster) *state.Cluster {
	cluster := &state.Cluster{
		ID:        state.NewID(),
		Lifecycle: state.Active,
		Owner:     state.Owner{LogicalCluster: "team", Name: object.Name, UID: string(object.UID)},
	}
	require.NoError(e.t, e.Dir.Create(cluster, &state.Keys{SecretsKey: make([]byte, state.SecretsKeySize)}))
	e.writeData(cluster)
	require.NoError(e.t, e.Dir.Cluster(cluster.ID).SaveServed(state.Served{Version: version}))
	require.NoError(e.t, e.Dir.Names().Bind(state.ObjectName("team", object.Name), cluster.ID))
	e.KCP.Enqueue(kcpwatch.KeyOf(object))
	settle()
	return cluster
}

// writeData changes a cluster's content.
func (e *env) writeData(cluster *state.Cluster) {
	source, keepNone := datastore.SourceFor(e.Dir.Cluster(cluster.ID)), func(string) bool { return false }
	entries := func(put func(datastore.Entry) error) error {
		return put(datastore.Entry{Key: "/registry/configmaps/default/app", Value: []byte("value")})
	}
	require.NoError(e.t, datastore.Replace(e.t.Context(), source, keepNone, entries))
}

// createSnapshot creates a Snapshot of dev.
func (e *env) createSnapshot(name string) {
	kcptest.Create(e.t, e.snapshots, &v1alpha1.Snapshot{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.SnapshotSpec{ClusterName: "dev"},
	})
	settle()
}

func (e *env) snapshot(name string) *v1alpha1.Snapshot { return kcptest.Get(e.t, e.snapshots, name) }

func (e *env) requireReady(name, reason, message string) {
	e.t.Helper()
	object := e.snapshot(name)
	require.NotNil(e.t, object, name)
	ready := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionReady)
	require.NotNil(e.t, ready, name)
	require.Equal(e.t, reason, ready.Reason, ready.Message)
	require.Contains(e.t, ready.Message, message)
	require.Equal(e.t, reason == v1alpha1.ReasonStored, ready.Status == metav1.ConditionTrue)
}

// records reads the host's records from its disk.
func (h *host) records() []*state.Snapshot {
	all, err := h.Dir.Snapshots().List()
	require.NoError(h.t, err)
	return all
}

func (e *env) onlyRecord() *state.Snapshot {
	e.t.Helper()
	require.Len(e.t, e.records(), 1)
	return e.records()[0]
}

func (e *env) storedFile(record *state.Snapshot) string {
	return filepath.Join(e.settings.Store, state.SnapshotName(record.ID))
}

func (h *host) localFile(record *state.Snapshot) string {
	return filepath.Join(h.Dir.Snapshots().Dir(), state.SnapshotName(record.ID))
}

// requireNothingKept checks that there is no record, and no data on the host or in the store.
func (e *env) requireNothingKept() {
	e.t.Helper()
	for _, folder := range []string{e.Dir.Snapshots().Dir(), e.settings.Store} {
		entries, err := os.ReadDir(folder)
		require.NoError(e.t, err)
		require.Empty(e.t, entries, folder)
	}
}

// hide moves a file or a folder away, until the returned function is called.
func hide(t *testing.T, path string) (putBack func()) {
	require.NoError(t, os.Rename(path, path+".hidden"))
	return func() { require.NoError(t, os.Rename(path+".hidden", path)) }
}

// beginUnbinding marks the workspace's binding as deleted, as kcp does before it deletes the bound objects.
func (e *env) beginUnbinding() {
	bindings := kube.APIBindings.On(e.client)
	kcptest.Edit(e.t, bindings, "slipway", func(b *apisv1alpha1.APIBinding) { b.Finalizers = []string{"kcp.io/test"} })
	remove(e.t, bindings, "slipway")
}

func (e *env) limitSnapshots(limit int64) {
	kcptest.Create(e.t, kube.Policies.On(e.kcp.Export()), &v1alpha1.Policy{
		ObjectMeta: metav1.ObjectMeta{Name: "all"}, Spec: v1alpha1.PolicySpec{Workspace: "root", MaxSnapshots: &limit},
	})
	settle()
}

func remove[T any](t *testing.T, client kube.Client[T], name string) {
	t.Helper()
	object := kcptest.Get(t, client, name)
	require.NotNil(t, object, name)
	require.NoError(t, client.Delete(t.Context(), name, any(object).(metav1.Object).GetUID()))
	settle()
}

func names[T any](t *testing.T, client kube.Client[T]) (all []string) {
	list, err := client.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, object := range list {
		all = append(all, any(object).(metav1.Object).GetName())
	}
	return all
}
