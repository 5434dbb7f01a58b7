package nodepools

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/fit"
)

// snapshot is what a round has read of its cluster. It holds no pod that has finished.
type snapshot struct {
	// revision is the resource version of pods.
	revision int64
	nodes    []*corev1.Node
	pods     []*corev1.Pod
	daemons  []*appsv1.DaemonSet
	budgets  []*policyv1.PodDisruptionBudget
	volumes  fit.Volumes
	// baseline is true for the workloads that are as Slipway applied them.
	baseline map[owner]bool
}

type owner struct{ kind, namespace, name string }

func (s *snapshot) node(name string) *corev1.Node {
	if i := slices.IndexFunc(s.nodes, func(n *corev1.Node) bool { return n.Name == name }); i >= 0 {
		return s.nodes[i]
	}
	return nil
}

func (s *snapshot) podsOn(node string) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(s.pods), func(p *corev1.Pod) bool { return p.Spec.NodeName != node })
}

func ownerOf(pod *corev1.Pod) owner {
	ref := metav1.GetControllerOfNoCopy(pod)
	if ref == nil {
		return owner{}
	} else if name, ok := strings.CutSuffix(ref.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok && ref.Kind == "ReplicaSet" {
		return owner{"Deployment", pod.Namespace, name}
	}
	return owner{ref.Kind, pod.Namespace, ref.Name}
}

// comesWithNode is true for a DaemonSet's pod, and for a static one.
func comesWithNode(pod *corev1.Pod) bool {
	kind := ownerOf(pod).kind
	return kind == "DaemonSet" || kind == "Node"
}

// isTenants reports whether a pod is a reason to have a node.
func (s *snapshot) isTenants(pod *corev1.Pod) bool {
	return !comesWithNode(pod) && !s.baseline[ownerOf(pod)]
}

// isPinned reports whether a tenant's pod would not come back elsewhere, or would lose its work.
func (s *snapshot) isPinned(pod *corev1.Pod) bool {
	kind := ownerOf(pod).kind
	return s.isTenants(pod) && pod.DeletionTimestamp == nil && (kind == "" || kind == "Job" || pod.Annotations[v1alpha1.SafeToEvictAnnotation] == "false")
}

// isProtected reports whether a disruption budget would refuse a pod's eviction now.
func (s *snapshot) isProtected(pod *corev1.Pod) bool {
	return slices.ContainsFunc(s.budgets, func(b *policyv1.PodDisruptionBudget) bool {
		selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector)
		return b.Namespace == pod.Namespace && b.Status.DisruptionsAllowed < 1 && err == nil && selector.Matches(labels.Set(pod.Labels))
	})
}

func isUnschedulable(pod *corev1.Pod) bool {
	return pod.Status.NominatedNodeName == "" && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable
	})
}

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// whyNotReady returns "" for a node that is Ready.
func whyNotReady(node *corev1.Node) string {
	if node == nil {
		return "it has no Node"
	}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue {
			return ""
		} else if c.Type == corev1.NodeReady {
			return "its Node says: " + strings.ToValidUTF8(c.Message[:min(len(c.Message), 300)], "")
		}
	}
	return "its Node has not reported"
}
