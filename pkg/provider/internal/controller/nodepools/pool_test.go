package nodepools

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

func TestAPoolGetsItsMinimumAndThenGoesQuiet(t *testing.T) {
	run(t, func(e *env) {
		e.createPool("work", 2, 3, func(spec *v1alpha1.NodePoolSpec) {
			spec.Labels = map[string]v1alpha1.LabelValue{"team": "shop"}
		})
		e.requirePool("work", v1alpha1.ReasonScaled, "")
		pool := kcptest.Get(e, e.pools, "work")
		require.Contains(e, pool.Finalizers, v1alpha1.MachinesFinalizer)
		require.Equal(e, []int32{2, 2}, []int32{pool.Status.Machines, pool.Status.ReadyNodes})

		name := e.driver.names()[0]
		request := e.driver.request(name)
		require.NotEmpty(e, request.Owner)
		require.Equal(e, driver.Request{
			Owner: request.Owner, Class: "small", Name: name, Cluster: string(e.view.Record.ID), Zone: "a",
			MilliCPU: 1000, MemoryMB: 1024,
		}, request)
		require.Equal(e, "i-"+name, kcptest.Get(e, e.claims, name).Status.MachineID)

		node := e.cluster.node(name)
		require.Empty(e, node.Spec.Taints)
		require.Equal(e, "slipway://small/i-"+name, node.Spec.ProviderID)
		require.Subset(e, node.Labels, map[string]string{"team": "shop", corev1.LabelTopologyZone: "a"})
		require.Equal(e, []corev1.NodeAddress{
			{Type: corev1.NodeInternalIP, Address: "10.0.0.7"}, {Type: corev1.NodeHostName, Address: name},
		}, node.Status.Addresses)

		kcptest.Advance(2 * time.Minute)
		require.Equal(e, pool.ResourceVersion, kcptest.Get(e, e.pools, "work").ResourceVersion)
	})
}

func TestAPoolThatIsNotAdmittedSaysWhy(t *testing.T) {
	type spec = v1alpha1.NodePoolSpec
	type testCase struct {
		arrange         func(*env)
		edit            func(*spec)
		reason, message string
	}
	runTable(t, map[string]testCase{
		"no such Cluster": {
			edit:   func(s *spec) { s.ClusterName = "other" },
			reason: v1alpha1.ReasonWaitingForCluster, message: "there is no Cluster other",
		},
		"no classes": {
			arrange: func(e *env) {
				e.classes = nil
				e.restart()
			},
			reason: v1alpha1.ReasonUnknownClass, message: "--node-classes",
		},
		"unknown class": {
			edit:   func(s *spec) { s.Class = "huge" },
			reason: v1alpha1.ReasonUnknownClass, message: "choose from large, small",
		},
		"unknown zone": {
			edit:   func(s *spec) { s.Zone = "c" },
			reason: v1alpha1.ReasonUnknownClass, message: "it has a, b",
		},
		"class that a Policy does not list": {
			arrange: func(e *env) { e.createPolicy(v1alpha1.PolicySpec{NodeClasses: []string{"tiny"}}) },
			reason:  v1alpha1.ReasonPolicyLimit, message: "only the node classes tiny",
		},
		"all memory reserved": {
			edit:   func(s *spec) { s.Kubelet.ReservedMemoryMB = 1000 },
			reason: v1alpha1.ReasonInvalidSpec, message: "reservedMemoryMB",
		},
		"all processors reserved": {
			edit:   func(s *spec) { s.Kubelet.ReservedMilliCPU = 1000 },
			reason: v1alpha1.ReasonInvalidSpec, message: "reservedMilliCPU",
		},
		"label that Slipway sets": {
			edit:   func(s *spec) { s.Labels = map[string]v1alpha1.LabelValue{corev1.LabelTopologyZone: "b"} },
			reason: v1alpha1.ReasonInvalidSpec, message: corev1.LabelTopologyZone,
		},
		"no node route": {
			arrange: func(e *env) {
				e.observe(
					func(v *View) { v.NodeRouteErr = reconcile.Stalled(v1alpha1.ReasonNoNodeRoute, "no address") },
				)
			},
			reason: v1alpha1.ReasonNoNodeRoute, message: "no address",
		},
		"cluster with no record yet": {
			arrange: func(e *env) { e.controller.Observe(clusterKey, View{}) },
			reason:  v1alpha1.ReasonWaitingForCluster, message: "to take nodes",
		},
	}, func(e *env, c testCase) {
		if c.arrange != nil {
			c.arrange(e)
		}
		if c.edit == nil {
			c.edit = func(*spec) {}
		}
		e.createPool("work", 1, 1, c.edit)
		e.requirePool("work", c.reason, c.message)
		require.Empty(e, e.driver.names())
	})
}

// A release that computed another hash from the same settings would replace every node.
func TestTheSpecHashIsStable(t *testing.T) {
	run(t, func(e *env) {
		e.createPool("plain", 1, 1)
		e.createPool("tuned", 1, 1, func(spec *v1alpha1.NodePoolSpec) {
			spec.Zone = "b"
			spec.Kubelet = v1alpha1.Kubelet{ReservedMemoryMB: 500, ReservedMilliCPU: 500}
			spec.Labels = map[string]v1alpha1.LabelValue{corev1.LabelTopologyRegion: "here"} // the class has no region
			spec.Taints = []v1alpha1.Taint{{Key: "team", Effect: "NoSchedule"}}
		})
		records, _, err := e.host.Dir.Machines().List(e.view.Record.ID)
		require.NoError(e, err)
		require.Len(e, records, 2)
		require.Equal(e, "be070c65f27e6bd8", records[0].SpecHash)
		require.Equal(e, "536be91aa985a229", records[1].SpecHash)
	})
}

func TestAClassLimitsThePoolsTogether(t *testing.T) {
	run(t, func(e *env) {
		e.createNodes(4, 4)
		e.createPool("other", 2, 2)
		e.requirePool("other", v1alpha1.ReasonClassFull, "all the 5 machines")
		require.Len(e, e.driver.names(), 5)

		e.resize(3, 3)
		kcptest.Advance(10 * time.Second)
		e.requirePool("other", v1alpha1.ReasonScaled, "")

		e.resize(6, 6)
		e.requirePool("work", v1alpha1.ReasonClassFull, "spec.min is above the 5 machines")
	})
}

func TestMaxNodesLimitsAPoolUntilItIsRaised(t *testing.T) {
	run(t, func(e *env) {
		e.createPolicy(v1alpha1.PolicySpec{MaxNodes: new(int64(1))})
		e.createPool("work", 2, 2)
		e.requirePool("work", v1alpha1.ReasonPolicyLimit, "maxNodes")
		require.Len(e, e.driver.names(), 1)

		kcptest.Edit(e, kube.Policies.On(e.kcp.Export()), "team", func(p *v1alpha1.Policy) { *p.Spec.MaxNodes = 2 })
		e.settle()
		e.requirePool("work", v1alpha1.ReasonScaled, "")
		require.Len(e, e.driver.names(), 2)
	})
}

func TestAHostThatCannotRecordAMachineCreatesNone(t *testing.T) {
	run(t, func(e *env) {
		obstacle := e.host.Dir.Path("machines", string(e.view.Record.ID))
		require.NoError(e, os.WriteFile(obstacle, nil, 0o600))
		e.createPool("work", 1, 1)
		e.requirePool("work", v1alpha1.ReasonHostError, "the provider's log")
		require.Empty(e, e.driver.names())

		require.NoError(e, os.Remove(obstacle))
		kcptest.Advance(6 * time.Second)
		e.requirePool("work", v1alpha1.ReasonScaled, "")
	})
}

func TestNodeClaimsAreOutputOnly(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		kcptest.Edit(e, e.claims, name, func(c *v1alpha1.NodeClaim) { c.Status.Phase = v1alpha1.ClaimFailed })
		forged := &v1alpha1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "forged"}}
		forged.Status.ClusterName = clusterKey.Name
		kcptest.Create(e, e.claims, forged)
		e.settle()
		e.requireClaim(name, v1alpha1.ClaimReady, "takes pods")
		require.Nil(e, kcptest.Get(e, e.claims, "forged"))
	})
}
