package nodepools

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func TestPendingPodsArePackedOntoNewMachinesOnce(t *testing.T) {
	run(t, func(e *env) {
		e.driver.noJoin.Store(true)
		e.cluster.addAddon("1", "", false)
		e.cluster.addPod("DaemonSet", "agent", "1", "")
		e.createPool("work", 0, 4)
		require.Empty(e, e.driver.names())

		for i := range 5 {
			e.cluster.addPod("ReplicaSet", fmt.Sprint("web", i), "400m", "")
		}
		kcptest.Advance(40 * time.Second)
		require.Len(e, e.driver.names(), 3)
		e.requirePool("work", v1alpha1.ReasonScaling, "3 of its machines")
		for _, name := range e.driver.names() {
			e.cluster.join(name, 1000)
		}
		e.settle()
		e.requirePool("work", v1alpha1.ReasonScaled, "")

		e.driver.noJoin.Store(false)
		for i := range 9 {
			e.cluster.addPod("Job", fmt.Sprint("job", i), "1", "")
		}
		e.settle()
		require.Len(e, e.driver.names(), 4)
		e.requirePool("work", v1alpha1.ReasonAtMaximum, "pods wait")
	})
}

func TestWhichPoolGrowsForAPod(t *testing.T) {
	type testCase struct {
		arrange func(*fakeCluster)
		// class is that of the new machine, if there is one. event is a part of the pod's Event, if there is one.
		class, event string
	}
	runTable(t, map[string]testCase{
		"the smallest that fits": {
			arrange: func(c *fakeCluster) { c.addPod("Job", "job", "1", "") }, class: "small",
		},
		"a larger one for a larger pod": {
			arrange: func(c *fakeCluster) { c.addPod("Job", "job", "2", "") }, class: "large",
		},
		"a larger one if a DaemonSet leaves too little": {
			arrange: func(c *fakeCluster) {
				daemonSet := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "agent"}}
				daemonSet.Spec.Template.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{
					Requests: corev1.ResourceList{"cpu": resource.MustParse("1m")},
				}}}
				c.put("daemonsets", daemonSet)
				c.addPod("Job", "job", "1", "")
			},
			class: "large",
		},
		"one for an add-on that the tenant has edited": {
			arrange: func(c *fakeCluster) { c.addAddon("1m", "", true) }, class: "small",
		},
		"none for a pod that the scheduler has not tried": {
			arrange: func(c *fakeCluster) {
				c.addPod("Job", "job", "1", "", func(pod *corev1.Pod) { pod.Status.Conditions = nil })
			},
		},
		"none for a pod that fits no pool": {
			arrange: func(c *fakeCluster) { c.addPod("Job", "job", "5", "") },
			event:   "job: no new node would take this pod: for the NodePool work, the pod requests 5 of cpu",
		},
		"none for an add-on that the tenant's pods lack": {
			arrange: func(c *fakeCluster) {
				c.addPod("Job", "job", "1", "joined-by-hand")
				c.addAddon("1m", "", false)
			},
			event: "dns: no node takes this add-on",
		},
	}, func(e *env, c testCase) {
		e.createPool("big", 0, 1, func(spec *v1alpha1.NodePoolSpec) { spec.Class = "large" })
		e.createPool("work", 0, 1)
		c.arrange(e.cluster)
		kcptest.Advance(40 * time.Second)

		var created string
		for _, name := range e.driver.names() {
			created += e.driver.request(name).Class
		}
		require.Equal(e, c.class, created)
		events := strings.Join(e.cluster.takeWrites(), "\n")
		require.Contains(e, events, c.event)
		require.Equal(e, c.event == "", events == "", events)
	})
}

func TestAPodThatTheSchedulerKeepsRefusingLetsItsNodeGo(t *testing.T) {
	run(t, func(e *env) {
		e.createPool("work", 0, 1)
		e.cluster.addPod("ReplicaSet", "web", "1m", "")
		kcptest.Advance(5 * time.Minute)
		require.Len(e, e.inPhase(v1alpha1.ClaimReady), 1)
		require.Empty(e, e.cluster.takeWrites())

		kcptest.Advance(54 * time.Minute)
		writes := e.cluster.takeWrites()
		require.Len(e, writes, 2)
		require.Contains(e, writes[0], "web: the scheduler refuses this pod")
		require.Equal(e, cordon, writes[1])
		require.Empty(e, e.driver.names())

		kcptest.Advance(2 * time.Minute)
		require.Len(e, e.driver.names(), 1)
	})
}
