package workload

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/fit"
)

// State is what one List has kept of a cluster, within the budgets of budget.go. It holds no pod that has finished.
type State struct {
	// Nodes has those of the machines, the pools' Nodes that have no machine, and the others that take pods.
	Nodes []*corev1.Node
	// PendingPods are the tenant's pods that wait for a node, and PendingAddons the add-ons', the newest first.
	PendingPods, PendingAddons []*corev1.Pod
	// HasScheduledTenantPods is true if any of the tenant's pods has a node.
	HasScheduledTenantPods bool
	// DaemonPods has a pod for each DaemonSet that a new node of some pool would run.
	DaemonPods []*corev1.Pod
	Volumes    fit.Volumes

	// revision is the resource version of the list of pods.
	revision     int64
	nodesByName  map[string]*corev1.Node
	scheduled    scheduledPods
	localVolumes map[string][]state.LocalVolume
	blocked      sets.Set[*corev1.Pod]
	// addons has the Deployments and StatefulSets that are as Slipway applied them.
	addons sets.Set[controllerRef]
}

func newState() *State {
	return &State{
		nodesByName: map[string]*corev1.Node{},
		scheduled:   scheduledPods{left: scheduledPodsBytes, byNode: map[string]*nodePods{}},
		blocked:     sets.New[*corev1.Pod](),
		addons:      sets.New[controllerRef](),
	}
}

// Node returns one of Nodes, or nil.
func (s *State) Node(name string) *corev1.Node { return s.nodesByName[name] }

// LocalVolumes returns the volumes whose data would be lost with one of the Query's machines.
func (s *State) LocalVolumes(machine string) []state.LocalVolume { return s.localVolumes[machine] }

// controllerRef names what manages a pod. It is zero for a bare pod.
type controllerRef struct{ kind, namespace, name string }

// controllerOf names the Deployment, and not the ReplicaSet, of a pod that has one.
func controllerOf(pod *corev1.Pod) controllerRef {
	ref := metav1.GetControllerOfNoCopy(pod)
	if ref == nil {
		return controllerRef{}
	}
	name, hasHash := strings.CutSuffix(ref.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	if hasHash && ref.Kind == "ReplicaSet" {
		return controllerRef{"Deployment", pod.Namespace, name}
	}
	return controllerRef{ref.Kind, pod.Namespace, ref.Name}
}

// PodsOn returns the pods of a machine or of one of Nodes, unless they are unknown. The caller may append to them.
func (s *State) PodsOn(node string) []*corev1.Pod {
	if on := s.scheduled.byNode[node]; on != nil {
		return slices.Clip(on.pods)
	}
	return nil
}

// PodsUnknownOn reports whether a node's pods have been dropped, because the cluster has too many. Such a node has to
// count as full, and must not be removed.
func (s *State) PodsUnknownOn(node string) bool {
	on := s.scheduled.byNode[node]
	return on != nil && on.podsUnknown
}

// AnyPodsUnknown reports whether PodsUnknownOn is true of any node.
func (s *State) AnyPodsUnknown() bool {
	return slices.ContainsFunc(s.scheduled.inOrder, func(on *nodePods) bool { return on.podsUnknown })
}

// IsDaemon is true for a DaemonSet's pod, and for a static pod. Both come and go with their node.
func IsDaemon(pod *corev1.Pod) bool {
	kind := controllerOf(pod).kind
	return kind == "DaemonSet" || kind == "Node"
}

// IsAddon is true for a pod of one of Slipway's add-ons, unless the tenant has edited that add-on.
func (s *State) IsAddon(pod *corev1.Pod) bool { return s.addons.Has(controllerOf(pod)) }

// IsTenantPod is true for a pod that is neither a daemon nor an add-on. Only such a pod is a reason to have a node.
func (s *State) IsTenantPod(pod *corev1.Pod) bool { return !IsDaemon(pod) && !s.IsAddon(pod) }

// IsPinned is true for a tenant's pod that blocks a scale-down, because it would not come back elsewhere or would lose
// its work: a bare pod, a Job's pod, or one that is annotated as not safe to evict.
func (s *State) IsPinned(pod *corev1.Pod) bool {
	kind := controllerOf(pod).kind
	unsafeToEvict := kind == "" || kind == "Job" || pod.Annotations[v1alpha1.SafeToEvictAnnotation] == "false"
	return unsafeToEvict && pod.DeletionTimestamp == nil && s.IsTenantPod(pod)
}

// IsBlockedByPDB is true for a tenant's pod on a machine whose eviction a PodDisruptionBudget would refuse now.
func (s *State) IsBlockedByPDB(pod *corev1.Pod) bool { return s.blocked.Has(pod) }

// IsUnschedulable reports whether the scheduler has found no node for a pod, even by preemption.
func IsUnschedulable(pod *corev1.Pod) bool {
	preempting := pod.Status.NominatedNodeName != ""
	return !preempting && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse &&
			c.Reason == corev1.PodReasonUnschedulable
	})
}
