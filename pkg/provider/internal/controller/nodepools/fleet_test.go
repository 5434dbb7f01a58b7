package nodepools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/component-helpers/storage/volume"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/nodes/classes"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// idleDriver makes machines, and lists none.
type idleDriver struct {
	driver.Driver
	failing bool
}

func (d idleDriver) List(context.Context, driver.Request) ([]driver.Machine, error) {
	return nil, map[bool]error{true: errors.New("the cloud is away")}[d.failing]
}

func (idleDriver) Create(context.Context, driver.Request, string) (driver.Machine, error) {
	return driver.Machine{ID: "id"}, nil
}

// bench is a round with one pool, of machines with one processor.
type bench struct {
	*round
	t    *testing.T
	pool *pool
}

func newBench(t *testing.T, least, most int32) bench {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	record := &state.Cluster{ID: state.NewID()}
	require.NoError(t, dir.Create(record, &state.Keys{}))
	class := Class{classes.Class{Name: "small", MaxMachines: 9, NotReadyTimeout: time.Hour, Capacity: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}}, idleDriver{}}
	c, err := NewController(Config{KCP: &kcpwatch.Watcher{}, Hosts: &hosts.Single{}, Policies: &policies.Controller{}, Keepers: keeperlink.Client{Dir: dir}, Classes: []Class{class}, Emptied: func(kcpwatch.Key) {}})
	require.NoError(t, err)
	p := &pool{NodePool: &v1alpha1.NodePool{Spec: v1alpha1.NodePoolSpec{Min: least, Max: &most}}, memory: &memory{}, class: &class}
	p.Name = "work"
	r := &round{fleet: newFleet(c, kcpwatch.Key{}), View: View{Record: record}, life: t.Context(), now: time.Now(), pools: []*pool{p}}
	r.seen = &snapshot{baseline: map[owner]bool{{"StatefulSet", "default", "dns"}: true}}
	t.Cleanup(r.running.Wait)
	return bench{r, t, p}
}

// ready makes a machine a node.
func (b bench) ready(m *state.Machine) *state.Machine {
	m.Phase, m.Since = v1alpha1.ClaimReady, time.Time{}
	node := b.template(b.pool, m.Name)
	node.Spec.ProviderID, node.Status.Conditions = providerPrefix+m.Name, []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	b.seen.nodes = append(b.seen.nodes, node)
	return m
}

func (b bench) node() *state.Machine { return b.ready(b.create(b.pool)) }

// pod adds one that is unschedulable, or on a machine.
func (b bench) pod(kind, name, cpu string, on *state.Machine) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}}}}
	pod.Namespace, pod.Name = "default", name+"-pod"
	if pod.UID = types.UID(fmt.Sprint(len(b.seen.pods))); kind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: name, Controller: new(true)}}
	}
	if on != nil {
		pod.Spec.NodeName = on.Name
	} else {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
	}
	b.seen.pods = append(b.seen.pods, pod)
}

// draining scales, and returns the machines that are then being drained.
func (b bench) draining() []*state.Machine {
	require.NoError(b.t, b.scale(b.t.Context()))
	return slices.DeleteFunc(slices.Clone(b.machines), func(m *state.Machine) bool { return m.Phase != v1alpha1.ClaimDraining })
}

func TestPodsArePackedOntoNewMachinesOnce(t *testing.T) {
	b := newBench(t, 0, 4)
	b.pod("StatefulSet", "dns", "1", nil)
	b.pod("DaemonSet", "agent", "1", nil)
	require.Empty(t, b.draining())
	require.Empty(t, b.machines)
	for range 5 {
		b.pod("ReplicaSet", "web", "400m", nil)
	}
	for range 2 {
		b.draining()
		require.Len(t, b.machines, 3)
	}
	require.False(t, b.pool.short)
	for range 9 {
		b.pod("Job", "work", "1", nil)
	}
	b.draining()
	require.Len(t, b.machines, 4)
	require.True(t, b.pool.short)
}

func TestWhichNodesAreUnneeded(t *testing.T) {
	for name, c := range map[string]struct {
		least   int32
		arrange func(b bench, one, two *state.Machine)
		want    int
	}{
		"with only add-ons, all":   {0, func(b bench, one, _ *state.Machine) { b.pod("StatefulSet", "dns", "1", one) }, 2},
		"none below min":           {1, func(bench, *state.Machine, *state.Machine) {}, 1},
		"not one with a volume":    {0, func(_ bench, one, _ *state.Machine) { one.HoldsVolume = true }, 1},
		"not one that a pod needs": {0, func(b bench, _, _ *state.Machine) { b.pod("Job", "j", "1", nil) }, 1},
		"one of two that could swap their pods": {0, func(b bench, one, two *state.Machine) {
			b.pod("ReplicaSet", "a", "300m", one)
			b.pod("ReplicaSet", "b", "300m", two)
		}, 1},
		"not the one that keeps an add-on from evicting a pod": {0, func(b bench, one, two *state.Machine) {
			b.pod("StatefulSet", "dns", "100m", one)
			b.pod("ReplicaSet", "b", "1", two)
		}, 0},
		"none with a job or a bare pod": {0, func(b bench, one, two *state.Machine) {
			b.pod("Job", "a", "1m", one)
			b.pod("", "", "1m", two)
		}, 0},
		"none that a budget protects": {0, func(b bench, one, two *state.Machine) {
			b.pod("ReplicaSet", "a", "1m", one)
			b.pod("ReplicaSet", "a", "1m", two)
			b.seen.budgets = []*policyv1.PodDisruptionBudget{{ObjectMeta: metav1.ObjectMeta{Namespace: "default"}, Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}}}
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, c.least, 3)
			b.pool.Spec.ScaleDownAfter.Duration = time.Minute
			c.arrange(b, b.node(), b.node())
			require.Empty(t, b.draining())
			b.now = b.now.Add(time.Minute)
			require.Len(t, b.draining(), c.want)
		})
	}
}

// api stands for the cluster, and returns the writes that it has been sent since the last call.
func (b bench) api(code int) (writes func() []string) {
	var (
		mu   sync.Mutex
		seen []string
	)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		body, _ := io.ReadAll(r.Body)
		if r.Method != http.MethodPatch {
			body = []byte(path.Base(r.URL.Path))
		}
		seen = append(seen, string(body))
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		fmt.Fprint(w, "{}")
	}))
	b.t.Cleanup(server.Close)
	b.link.scaler = coreclient.NewForConfigOrDie(&rest.Config{Host: server.URL})
	return func() (since []string) {
		mu.Lock()
		defer mu.Unlock()
		since, seen = seen, nil
		return since
	}
}

// next runs the part of a round that needs the cluster, a little later.
func (b bench) next(later time.Duration) error {
	b.now, b.needed = b.now.Add(later), nil
	b.recordVolumes()
	b.judge()
	return errors.Join(b.scale(b.t.Context()), b.drain(b.t.Context()))
}

const cordoned, uncordoned = `{"spec":{"unschedulable":true}}`, `{"spec":{"unschedulable":false}}`

func TestADrainIsCalledOffForWhatCameMeanwhile(t *testing.T) {
	for name, arrive := range map[string]func(bench, *state.Machine){
		"a job": func(b bench, m *state.Machine) { b.pod("Job", "j", "1m", m) },
		"a volume, on a node that is outdated": func(b bench, m *state.Machine) {
			m.MarkedForDeletion = true
			b.seen.volumes.Claims = []*corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "c", Annotations: map[string]string{volume.AnnSelectedNode: m.Name}}}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, 0, 1)
			m, writes := b.node(), b.api(http.StatusOK)
			require.NoError(t, b.next(0))
			require.Equal(t, []string{cordoned}, writes())
			b.seen.nodes[0].Spec.Unschedulable = true
			arrive(b, m)

			writes = b.api(http.StatusForbidden)
			require.Error(t, b.next(time.Minute))
			require.Equal(t, []string{uncordoned}, writes())
			require.Equal(t, v1alpha1.ClaimDraining, m.Phase)
			b.api(http.StatusOK)
			require.NoError(t, b.next(0))
			require.Equal(t, v1alpha1.ClaimReady, m.Phase)
		})
	}
}

func TestABlockedDrainHoldsOnlyItsOwnNodeUntilItIsOrdered(t *testing.T) {
	b := newBench(t, 0, 3)
	old, taker, spare := b.node(), b.node(), b.node()
	b.pod("ReplicaSet", "web", "1", old)
	b.doom(old, "it is outdated")
	require.Equal(t, []*state.Machine{old, spare}, b.draining())
	b.machines, b.seen.nodes[0].Spec.Unschedulable = []*state.Machine{old, taker}, true
	writes := b.api(http.StatusTooManyRequests)
	require.NoError(t, b.next(2*drainLimit))
	require.Equal(t, []string{"eviction"}, writes())

	b.Claim = func(name string) *v1alpha1.NodeClaim {
		return map[string]*v1alpha1.NodeClaim{old.Name: {ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: &metav1.Time{}}}}[name]
	}
	for _, want := range []v1alpha1.ClaimPhase{v1alpha1.ClaimDraining, v1alpha1.ClaimDeleting} {
		b.now = b.now.Add(drainLimit)
		require.NoError(t, b.doomUnwanted(t.Context()))
		require.Equal(t, want, old.Phase)
	}
}

func TestOnlyTwoListsWithoutAMachineEndIt(t *testing.T) {
	for _, c := range []struct {
		lists                 int
		failing, volume, lost bool
		want                  v1alpha1.ClaimPhase
	}{
		{lists: 1, want: v1alpha1.ClaimNotReady}, {lists: 2, want: v1alpha1.ClaimDeleting}, {lists: 2, failing: true, want: v1alpha1.ClaimNotReady},
		{lists: 2, volume: true, want: v1alpha1.ClaimNotReady}, {lost: true, want: v1alpha1.ClaimNotReady},
	} {
		b := newBench(t, 0, 1)
		m, sweeper := b.node(), b.sweepers["small"]
		m.ID, b.seen.nodes = "id", nil
		if c.volume {
			b.addVolume("disk", corev1.LabelHostname, m.Name)
		}
		if sweeper.class.Machines = (idleDriver{failing: c.failing}); c.lost {
			clear(b.sweepers) // the operator has removed the class
		}
		require.NoError(t, b.next(0))
		for range c.lists {
			require.Equal(t, c.failing, sweeper.sweep(t.Context()) != nil)
		}
		require.NoError(t, b.next(time.Second))
		require.Equal(t, c.want, m.Phase, "%+v", c)
	}
}

func TestMachinesThatFailTogetherAreOneTry(t *testing.T) {
	b := newBench(t, 3, 3)
	for try := range 2 {
		b.draining()
		for _, m := range b.machines {
			b.ready(m)
			b.fail(m, "it joined, and then ended")
		}
		require.Equal(t, firstRetry<<try, retryPause(b.pool.failures))
		require.Nil(t, b.create(b.pool))
		b.machines = nil
	}
}

func TestAPodThatTheSchedulerKeepsRefusingLetsItsNodeGo(t *testing.T) {
	b := newBench(t, 0, 1)
	m, writes := b.node(), b.api(http.StatusOK)
	b.pod("ReplicaSet", "web", "1m", nil)
	require.NoError(t, b.next(0))
	require.Equal(t, v1alpha1.ClaimReady, m.Phase)
	require.NoError(t, b.next(refusedFor))
	require.Equal(t, []string{"events", cordoned}, writes())
	b.machines, b.seen.nodes = nil, nil
	require.NoError(t, b.next(0))
	require.Empty(t, b.machines)
	require.NoError(t, b.next(hopeFor))
	require.Len(t, b.machines, 1)
}

func TestOutdatedNodesAreReplacedOneAtATime(t *testing.T) {
	b := newBench(t, 2, 2)
	one, two := b.node(), b.node()
	b.Keeper.Served.Version = "next"
	b.pod("Job", "j", "1m", one)
	b.pod("", "", "1m", two)
	require.Empty(t, b.draining())
	require.Len(t, b.machines, 2)
	b.seen.pods = nil
	for range 2 {
		require.Empty(t, b.draining())
		require.Len(t, b.machines, 3)
	}
	b.ready(b.machines[2])
	for range 2 {
		require.Equal(t, []*state.Machine{one}, b.draining())
		require.Len(t, b.machines, 3)
	}
	b.machines = b.machines[1:]
	require.Empty(t, b.draining())
	b.ready(b.machines[2])
	require.Equal(t, []*state.Machine{two}, b.draining())
}

// A release that worked out another shape from the same settings would replace every node.
func TestAShapeStaysTheSame(t *testing.T) {
	b := newBench(t, 0, 1)
	require.Equal(t, "453c20155aaee566", b.shapeOf(b.pool))
}

func TestASpecThatNoNodeCouldMeetIsNamed(t *testing.T) {
	class := &Class{Class: classes.Class{Zones: []string{"a"}, Capacity: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("1Gi")}}}
	for field, spec := range map[string]v1alpha1.NodePoolSpec{
		"reservedMemoryMB":       {Kubelet: v1alpha1.Kubelet{ReservedMemoryMB: 1000}},
		"reservedMilliCPU":       {Kubelet: v1alpha1.Kubelet{ReservedMilliCPU: 1000}},
		corev1.LabelTopologyZone: {Labels: map[string]v1alpha1.LabelValue{corev1.LabelTopologyZone: "b"}},
	} {
		require.Contains(t, impossible(spec, class), field)
	}
	require.Empty(t, impossible(v1alpha1.NodePoolSpec{
		Kubelet: v1alpha1.Kubelet{ReservedMemoryMB: 500, ReservedMilliCPU: 500}, Labels: map[string]v1alpha1.LabelValue{corev1.LabelTopologyRegion: "here"},
	}, class))
}

func TestAnOutdatedMachineSaysWhatKeepsItOrGoesBeforeItJoins(t *testing.T) {
	b := newBench(t, 0, 4)
	held, joining := b.node(), b.create(b.pool)
	joining.Phase = v1alpha1.ClaimJoining
	b.pod("", "bare", "1m", held)
	b.pool.zone = "b"
	b.judge()
	require.Contains(t, held.Message, "out of date: it is replaced once the pod default/bare-pod")
	require.Equal(t, v1alpha1.ClaimDeleting, joining.Phase)
}

func TestARestoredHostSparesTheMachinesThatItFindsFirst(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, dir.Machines().MarkRestored())
	for _, unknown := range [][]driver.Machine{{{Name: "newer"}}, {{Name: "newer"}, {Name: "leaked"}}} {
		l, err := openLedger(dir)
		require.NoError(t, err)
		doomed, err := l.spare("small", slices.Clone(unknown))
		require.NoError(t, err)
		require.Equal(t, unknown[1:], doomed)
	}
}

func TestAFailureFromBeforeAStartIsShownOnceItsPoolHasBeenRead(t *testing.T) {
	b := newBench(t, 2, 2)
	made := []*state.Machine{b.create(b.pool), b.create(b.pool)}
	b.running.Wait()
	clear(b.calls)
	b.pools = nil
	b.hearDriver()
	for _, m := range made {
		b.move(m, v1alpha1.ClaimFailed, m.Failure)
	}
	after := func(pause time.Duration) []*state.Machine {
		b.now, b.machines = b.now.Add(pause), b.ledger.all()
		b.destroy()
		return b.machines
	}
	require.Len(t, after(time.Hour), 2)

	b.Pools = []*v1alpha1.NodePool{b.pool.NodePool}
	require.NoError(t, b.readPools(t.Context()))
	b.pool.memory = b.pools[0].memory
	require.Len(t, after(0), 2)
	require.Len(t, after(firstRetry-time.Second), 2)
	require.Contains(t, b.verdict(b.pool).Message, "the provider was stopped")
	require.Empty(t, after(time.Second))
	require.NotNil(t, b.create(b.pool))
	require.Contains(t, b.verdict(b.pool).Message, "the provider was stopped while the driver made the machine; another machine is being tried")
}
