package nodepools

import (
	"context"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/classes"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

const (
	workspaceName = "team"
	// settleTime is enough for a chain of reconciliations, and less than the pause between a cordon and the evictions.
	settleTime = 800 * time.Millisecond
	// pastDrainTimeout is longer than any drain with a time limit.
	pastDrainTimeout = 11 * time.Minute
	retention        = 10 * time.Minute
)

var clusterKey = kcpwatch.Key{LogicalCluster: workspaceName, Name: "dev"}

// env runs a Controller for the Cluster dev, on an in-memory kcp, a fake driver and a fake workload cluster.
type env struct {
	*testing.T
	kcp      *kcptest.Server
	clusters kube.Client[v1alpha1.Cluster]
	pools    kube.Client[v1alpha1.NodePool]
	claims   kube.Client[v1alpha1.NodeClaim]
	cluster  *fakeCluster
	driver   *fakeDriver

	// classes and retention take effect at the next start.
	classes   []Class
	retention time.Duration

	host       *kcptest.Host
	controller *Controller
	stop       func()
	view       View
	emptied    atomic.Int64
}

// run runs a test in a synctest bubble, with a provider that has started and a cluster that is awake.
func run(t *testing.T, test func(*env)) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		e := newEnv(t)
		e.start(kcptest.HostOptions{})
		test(e)
	})
}

// runTable runs one subtest for each case.
func runTable[Case any](t *testing.T, cases map[string]Case, test func(*env, Case)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { run(t, func(e *env) { test(e, c) }) })
	}
}

func newEnv(t *testing.T) *env {
	e := &env{T: t, kcp: kcptest.New(t), cluster: newFakeCluster(t), retention: retention}
	workspace := e.kcp.Bind(workspaceName)
	e.clusters = kube.Clusters.On(workspace)
	e.pools = kube.NodePools.On(workspace)
	e.claims = kube.NodeClaims.On(workspace)
	e.driver = &fakeDriver{
		cluster: e.cluster, machines: map[string]driver.Request{}, faults: map[string]driver.Driver{},
	}
	e.classes = []Class{e.newClass("large", "4", "8Gi"), e.newClass("small", "1", "1Gi")}

	e.view.Keeper = keeperlink.Status{State: keeperlink.Ready, Addons: keeperlink.Addons{Joinable: true}}
	e.view.Record = &state.Cluster{ID: state.NewID(), Owner: e.createCluster()}
	e.view.Record.Nodes.Endpoint = netip.MustParseAddrPort("203.0.113.7:7000")
	return e
}

func (e *env) newClass(name, cpu, memory string) Class {
	return Class{
		Class: classes.Class{
			Name: name, CPU: cpu, Memory: memory, Zones: []string{"a", "b"}, MaxMachines: 5,
			DriverTimeout: 8 * time.Second, JoinTimeout: time.Minute, NotReadyTimeout: 2 * time.Minute,
			Capacity: corev1.ResourceList{"cpu": resource.MustParse(cpu), "memory": resource.MustParse(memory)},
		},
		Machines: driver.WithTimeout{Driver: e.driver, Timeout: 8 * time.Second},
	}
}

func (e *env) createCluster() state.Owner {
	cluster := kcptest.Create(e, e.clusters, &v1alpha1.Cluster{
		ObjectMeta: metav1.ObjectMeta{Name: clusterKey.Name, Finalizers: []string{v1alpha1.ClusterFinalizer}},
	})
	return state.Owner{
		LogicalCluster: workspaceName, Name: cluster.Name, UID: string(cluster.UID), Endpoint: kcptest.Endpoint,
	}
}

// noLease is a single host that does not renew its Lease, which would take most of the processor time of a long wait.
type noLease struct{ hosts.Registry }

func (noLease) Run(ctx context.Context, joined func()) error {
	joined()
	<-ctx.Done()
	return nil
}

// startController starts a provider's Controller, but not yet its informers.
func (e *env) startController(options kcptest.HostOptions) (stop func()) {
	e.host = e.kcp.NewHost(options)
	if !options.MultiHost {
		e.host.Registry = noLease{e.host.Registry}
	}
	e.host.TrustPath(workspaceName)
	if options.Dir == "" {
		require.NoError(e, e.host.Dir.Create(e.view.Record, &state.Keys{}))
	}
	var err error
	e.controller, err = NewController(Config{
		KCP: e.host.KCP, Hosts: e.host.Registry, Policies: e.host.Policies, Keepers: keeperlink.Client{Dir: e.host.Dir},
		Classes: e.classes, Retention: e.retention, OnLastMachineGone: func(kcpwatch.Key) { e.emptied.Add(1) },
	})
	require.NoError(e, err)
	e.controller.keepers = e.cluster
	return kcptest.Go(e, e.controller.Run)
}

func (e *env) start(options kcptest.HostOptions) {
	stopController := e.startController(options)
	stopHost := e.host.Start(e.controller.SyncSharedRecords)
	e.stop = func() {
		stopController()
		stopHost()
	}
	e.observe(func(*View) {})
}

func (e *env) restart() {
	e.stop()
	e.start(kcptest.HostOptions{Dir: e.host.Dir})
}

func (*env) settle() { kcptest.Advance(settleTime) }

// observe edits the cluster's View, and passes it on as the reconciler of Clusters would.
func (e *env) observe(edit func(*View)) {
	e.view.Record = new(*e.view.Record)
	edit(&e.view)
	e.controller.Observe(clusterKey, e.view)
	e.settle()
}

func (e *env) setKeeperState(s keeperlink.State) { e.observe(func(v *View) { v.Keeper.State = s }) }

func (e *env) powerOff() { e.observe(func(v *View) { v.Record.Power = v1alpha1.PowerOff }) }

// upgrade makes every node outdated.
func (e *env) upgrade() { e.observe(func(v *View) { v.Keeper.Served.Version += "next" }) }

func (e *env) createPool(name string, minimum, maximum int32, edits ...func(*v1alpha1.NodePoolSpec)) {
	pool := &v1alpha1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.NodePoolSpec{
		ClusterName: clusterKey.Name, Class: "small", Min: minimum, Max: &maximum,
		ScaleDownAfter: metav1.Duration{Duration: time.Minute},
	}}
	for _, edit := range edits {
		edit(&pool.Spec)
	}
	kcptest.Create(e, e.pools, pool)
	e.settle()
}

// createNodes creates the pool work with a min of count, and returns the names of its Ready machines, oldest first.
func (e *env) createNodes(count, maximum int32) []string {
	e.Helper()
	e.createPool("work", count, maximum)
	names := e.inPhase(v1alpha1.ClaimReady)
	require.Len(e, names, int(count))
	return names
}

// createNode is createNodes for a pool of exactly one machine.
func (e *env) createNode() string { return e.createNodes(1, 1)[0] }

func (e *env) resize(minimum, maximum int32) {
	kcptest.Edit(e, e.pools, "work", func(p *v1alpha1.NodePool) { p.Spec.Min, p.Spec.Max = minimum, &maximum })
	e.settle()
}

func (e *env) createPolicy(spec v1alpha1.PolicySpec) {
	spec.Workspace = "root:" + workspaceName
	kcptest.Create(e, kube.Policies.On(e.kcp.Export()), &v1alpha1.Policy{
		ObjectMeta: metav1.ObjectMeta{Name: "team"}, Spec: spec,
	})
	e.settle()
}

// deleteObject deletes an object as a user would, so that its finalizers hold it.
func deleteObject[T any](e *env, client kube.Client[T], name string) {
	e.Helper()
	require.NoError(e, client.Delete(e.Context(), name, any(kcptest.Get(e, client, name)).(metav1.Object).GetUID()))
	e.settle()
}

func patchMetadata[T any](e *env, client kube.Client[T], name string, metadata map[string]any) {
	e.Helper()
	_, err := client.Patch(e.Context(), name, map[string]any{"metadata": metadata})
	require.NoError(e, err)
	e.settle()
}

// forceDelete deletes an object, and removes its finalizers before any controller has seen that.
func forceDelete[T any](e *env, client kube.Client[T], name string) {
	e.Helper()
	e.stop()
	deleteObject(e, client, name)
	patchMetadata(e, client, name, map[string]any{"finalizers": nil})
	e.start(kcptest.HostOptions{Dir: e.host.Dir})
}

func annotateDiscard[T any](e *env, client kube.Client[T], name, value string) {
	annotations := map[string]string{v1alpha1.DiscardVolumesAnnotation: value}
	patchMetadata(e, client, name, map[string]any{"annotations": annotations})
}

// inPhase returns the names of the NodeClaims that are in a phase.
func (e *env) inPhase(phase v1alpha1.ClaimPhase) (names []string) {
	claims, err := e.claims.List(e.Context(), metav1.ListOptions{})
	require.NoError(e, err)
	for _, claim := range claims {
		if claim.Status.Phase == phase {
			names = append(names, claim.Name)
		}
	}
	return names
}

// awaitPhase advances the clock until a NodeClaim is in a phase, and returns its name.
func (e *env) awaitPhase(phase v1alpha1.ClaimPhase) string {
	e.Helper()
	for range 400 {
		if names := e.inPhase(phase); len(names) > 0 {
			return names[0]
		}
		kcptest.Advance(250 * time.Millisecond)
	}
	e.Fatalf("no NodeClaim is %s", phase)
	return ""
}

func (e *env) requireReady(all []metav1.Condition, reason, message string) {
	e.Helper()
	ready := meta.FindStatusCondition(all, v1alpha1.ConditionReady)
	require.NotNil(e, ready)
	require.Equal(e, reason, ready.Reason, ready.Message)
	require.Contains(e, ready.Message, message)
}

// requirePool checks the reason of a NodePool's Ready condition, and a part of its message.
func (e *env) requirePool(name, reason, message string) {
	e.Helper()
	pool := kcptest.Get(e, e.pools, name)
	require.NotNil(e, pool)
	e.requireReady(pool.Status.Conditions, reason, message)
}

// requireClaim checks a NodeClaim's phase, and a part of its message.
func (e *env) requireClaim(name string, phase v1alpha1.ClaimPhase, message string) {
	e.Helper()
	claim := kcptest.Get(e, e.claims, name)
	require.NotNil(e, claim)
	e.requireReady(claim.Status.Conditions, string(phase), message)
	require.Equal(e, phase, claim.Status.Phase)
}

// requireDestroyed allows time for a drain, and checks that neither the driver nor kcp has a machine any more.
func (e *env) requireDestroyed(name string) {
	e.Helper()
	kcptest.Advance(3 * time.Second)
	require.NotContains(e, e.driver.names(), name)
	require.Nil(e, kcptest.Get(e, e.claims, name))
}
