package workload

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/fit"
)

// State is what one List has read of a cluster. It holds no pod that has finished.
type State struct {
	Nodes      []*corev1.Node
	Pods       []*corev1.Pod
	DaemonSets []*appsv1.DaemonSet
	Volumes    fit.Volumes

	// revision is the resource version of the list of pods.
	revision int64
	pdbs     []*policyv1.PodDisruptionBudget
	// addons is true for the Deployments and StatefulSets that are as Slipway applied them.
	addons map[controllerRef]bool
}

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

// PodsOn returns a new slice with the pods of a node. With an empty name, it returns the pods that are not scheduled.
func (s *State) PodsOn(node string) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(s.Pods), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != node })
}

// IsDaemon is true for a DaemonSet's pod, and for a static pod. Both come and go with their node.
func IsDaemon(pod *corev1.Pod) bool {
	kind := controllerOf(pod).kind
	return kind == "DaemonSet" || kind == "Node"
}

// IsAddon is true for a pod of one of Slipway's add-ons, unless the tenant has edited that add-on.
func (s *State) IsAddon(pod *corev1.Pod) bool { return s.addons[controllerOf(pod)] }

// IsTenantPod is true for a pod that is neither a daemon nor an add-on. Only such a pod is a reason to have a node.
func (s *State) IsTenantPod(pod *corev1.Pod) bool { return !IsDaemon(pod) && !s.IsAddon(pod) }

// IsPinned is true for a tenant's pod that blocks a scale-down, because it would not come back elsewhere or would lose
// its work: a bare pod, a Job's pod, or one that is annotated as not safe to evict.
func (s *State) IsPinned(pod *corev1.Pod) bool {
	kind := controllerOf(pod).kind
	unsafeToEvict := kind == "" || kind == "Job" || pod.Annotations[v1alpha1.SafeToEvictAnnotation] == "false"
	return unsafeToEvict && pod.DeletionTimestamp == nil && s.IsTenantPod(pod)
}

// IsBlockedByPDB is true for a tenant's pod whose eviction a PodDisruptionBudget would refuse now.
func (s *State) IsBlockedByPDB(pod *corev1.Pod) bool {
	return s.IsTenantPod(pod) && slices.ContainsFunc(s.pdbs, func(b *policyv1.PodDisruptionBudget) bool {
		return b.Namespace == pod.Namespace && b.Status.DisruptionsAllowed < 1 && fit.Matches(b.Spec.Selector, pod)
	})
}

// IsUnschedulable reports whether the scheduler has found no node for a pod, even by preemption.
func IsUnschedulable(pod *corev1.Pod) bool {
	preempting := pod.Status.NominatedNodeName != ""
	return !preempting && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse &&
			c.Reason == corev1.PodReasonUnschedulable
	})
}
