package workload

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/fit"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/memsize"
)

// trimPod returns a new pod with only what has a bearing on where a pod can run. It has one container, which stands for
// all. It may change its argument.
func trimPod(pod *corev1.Pod) *corev1.Pod {
	spec := &pod.Spec
	kept := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Labels: pod.Labels,
			CreationTimestamp: pod.CreationTimestamp, DeletionTimestamp: pod.DeletionTimestamp,
		},
		Spec: corev1.PodSpec{
			NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Affinity: spec.Affinity,
			Tolerations: spec.Tolerations, TopologySpreadConstraints: spec.TopologySpreadConstraints,
			Containers: []corev1.Container{
				{Resources: corev1.ResourceRequirements{Requests: totalRequests(pod)}, Ports: fit.HostPorts(pod)},
			},
		},
	}
	if ref := metav1.GetControllerOfNoCopy(pod); ref != nil {
		kept.OwnerReferences = []metav1.OwnerReference{{Kind: ref.Kind, Name: ref.Name, Controller: ref.Controller}}
	}
	if pod.Annotations[v1alpha1.SafeToEvictAnnotation] == "false" {
		kept.Annotations = map[string]string{v1alpha1.SafeToEvictAnnotation: "false"}
	}
	for _, volume := range spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			source := corev1.VolumeSource{PersistentVolumeClaim: claim}
			kept.Spec.Volumes = append(kept.Spec.Volumes, corev1.Volume{VolumeSource: source})
		}
	}
	if IsUnschedulable(pod) {
		kept.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
		}
	}
	return kept
}

// sizeOfPod returns what a budget pays for a trimmed pod.
func sizeOfPod(pod *corev1.Pod) int {
	return memsize.Of(pod) + bytesPerEntry + len(pod.Spec.Volumes)*bytesPerClaim
}

func totalRequests(pod *corev1.Pod) corev1.ResourceList {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			clampQuantities(containers[i].Resources.Requests)
		}
	}
	clampQuantities(pod.Spec.Overhead)
	if pod.Spec.Resources != nil {
		clampQuantities(pod.Spec.Resources.Requests)
	}
	if total := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}); len(total) > 0 {
		return total
	}
	return nil
}

// clampQuantities makes each quantity fit into 64 bits. A quantity can have a million digits, which memsize does not
// see, and adding to 1e999999999 would take hundreds of megabytes.
func clampQuantities(list corev1.ResourceList) {
	const largest = 1 << 53
	for name, quantity := range list {
		switch size := quantity.AsApproximateFloat64(); {
		case size > 0 && size < largest:
			list[name] = *resource.NewMilliQuantity(quantity.MilliValue(), quantity.Format)
		case quantity.Sign() > 0:
			list[name] = *resource.NewQuantity(largest, quantity.Format)
		default:
			list[name] = resource.Quantity{}
		}
	}
}

// trimNode returns a new Node with only what the scaler reads. It may change its argument.
func trimNode(node *corev1.Node) *corev1.Node {
	clampQuantities(node.Status.Allocatable)
	kept := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID, Labels: node.Labels},
		Spec: corev1.NodeSpec{
			ProviderID: node.Spec.ProviderID, Unschedulable: node.Spec.Unschedulable, Taints: node.Spec.Taints,
		},
		Status: corev1.NodeStatus{Allocatable: node.Status.Allocatable},
	}
	isReadiness := func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }
	if i := slices.IndexFunc(node.Status.Conditions, isReadiness); i >= 0 {
		ready := node.Status.Conditions[i]
		kept.Status.Conditions = []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: ready.Status, Message: fmt.Sprintf("%.300s", ready.Message)},
		}
	}
	return kept
}

// copyForUpdate is trimNode for a Node that InitializeNode will write back. The apiserver keeps the managed fields of
// an update that has none.
func copyForUpdate(node *corev1.Node) *corev1.Node {
	clampQuantities(node.Status.Allocatable)
	clampQuantities(node.Status.Capacity)
	node.ManagedFields = nil
	return new(*node)
}
