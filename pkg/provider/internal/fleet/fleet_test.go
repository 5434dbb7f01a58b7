package fleet

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/nodes/classes"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

type idleDriver struct{ driver.Driver }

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
	class := Class{classes.Class{Name: "small", MaxMachines: 9, Capacity: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}}, idleDriver{}}
	c, err := NewController(Config{KCP: &kcpwatch.Watcher{}, Keepers: keeperlink.Client{Dir: dir}, Classes: []Class{class}})
	require.NoError(t, err)
	p := &pool{NodePool: &v1alpha1.NodePool{Spec: v1alpha1.NodePoolSpec{Min: least, Max: &most}}, memory: &memory{}, class: &class}
	p.Name = "work"
	r := &round{fleet: newFleet(c, kcpwatch.Key{}), View: View{Record: record}, life: t.Context(), now: time.Now(), pools: []*pool{p}}
	r.seen = &snapshot{baseline: map[owner]bool{{"StatefulSet", "", "dns"}: true}}
	t.Cleanup(r.running.Wait)
	return bench{r, t, p}
}

// ready makes a machine a node.
func (b bench) ready(m *state.Machine) *state.Machine {
	m.Phase, m.Since = v1alpha1.ClaimReady, time.Time{}
	node := b.template(b.pool, m.Name)
	node.Spec.ProviderID = providerPrefix + m.Name
	b.seen.nodes = append(b.seen.nodes, node)
	return m
}

func (b bench) node() *state.Machine { return b.ready(b.create(b.pool)) }

// pod adds one that is unschedulable, or on a machine.
func (b bench) pod(kind, name, cpu string, on *state.Machine) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}}}}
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
			b.seen.budgets = []*policyv1.PodDisruptionBudget{{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}}}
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

func TestAPodThatComesDuringADrainCallsItOff(t *testing.T) {
	b, patches := newBench(t, 0, 1), make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		patches <- r.Method + " " + path.Base(r.URL.Path)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, "{}")
	}))
	defer server.Close()
	b.link.scaler = coreclient.NewForConfigOrDie(&rest.Config{Host: server.URL})
	m := b.node()
	require.Len(t, b.draining(), 1)
	b.pod("ReplicaSet", "web", "1m", m)
	require.Empty(t, b.draining())
	require.Equal(t, "PATCH "+m.Name, <-patches)
}

func TestOutdatedNodesAreReplacedOneAtATime(t *testing.T) {
	b := newBench(t, 2, 2)
	one, two := b.node(), b.node()
	b.Keeper.Served.Version = "next"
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

func TestAFailedListIsNeverAnEmptyCluster(t *testing.T) {
	for _, broken := range []string{"", "nodes", "pods", "persistentvolumeclaims", "persistentvolumes", "daemonsets", "poddisruptionbudgets", "deployments", "statefulsets"} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if w.Header().Set("Content-Type", "application/json"); path.Base(r.URL.Path) == broken {
				w.WriteHeader(http.StatusForbidden)
			} else if path.Dir(r.URL.Path) == "/api/v1" {
				fmt.Fprint(w, "{}")
			} else {
				fmt.Fprint(w, `{"kind":"List","apiVersion":"v1","items":[]}`)
			}
		}))
		config := &rest.Config{Host: server.URL}
		seen, err := (&link{scaler: coreclient.NewForConfigOrDie(config), objects: dynamic.NewForConfigOrDie(config)}).look(t.Context())
		server.Close()
		require.Equal(t, broken == "", err == nil, "%s: %v", broken, err)
		require.Equal(t, broken == "", seen != nil, broken)
	}
}

// A release that worked out another shape from the same settings would replace every node.
func TestAShapeStaysTheSame(t *testing.T) {
	b := newBench(t, 0, 1)
	require.Equal(t, "453c20155aaee566", b.shapeOf(b.pool))
}
