package fit

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// matches reports whether a selector selects a pod. An invalid selector selects nothing.
func matches(selector *metav1.LabelSelector, pod *corev1.Pod) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(pod.Labels))
}

// termMatches reports whether an affinity term of owner selects the other pod. Any namespaceSelector counts as
// selecting all namespaces.
func termMatches(term corev1.PodAffinityTerm, owner, other *corev1.Pod) bool {
	inNamespace := term.NamespaceSelector != nil || slices.Contains(term.Namespaces, other.Namespace) ||
		(len(term.Namespaces) == 0 && owner.Namespace == other.Namespace)
	return inNamespace && matches(term.LabelSelector, other)
}

func inSameDomain(a, b *NodeInfo, topologyKey string) bool {
	domainA, hasA := a.Node.Labels[topologyKey]
	domainB, hasB := b.Node.Labels[topologyKey]
	return hasA && hasB && domainA == domainB
}

// nodesWith yields the Nodes, and n if it is not among them. It stops at the Deadline.
func (s *Simulator) nodesWith(n *NodeInfo) iter.Seq[*NodeInfo] {
	return func(yield func(*NodeInfo) bool) {
		for _, other := range s.Nodes {
			if other != n && (s.isOutOfTime() || !yield(other)) {
				return
			}
		}
		if !s.isOutOfTime() {
			yield(n)
		}
	}
}

// repels reports whether the anti-affinity of owner keeps it and other from being on the nodes a and b.
func repels(owner, other *corev1.Pod, a, b *NodeInfo) bool {
	affinity := owner.Spec.Affinity
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return false
	}
	terms := affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		return inSameDomain(a, b, term.TopologyKey) && termMatches(term, owner, other)
	})
}

func (s *Simulator) checkAntiAffinity(pod *corev1.Pod, n *NodeInfo) error {
	for otherNode := range s.nodesWith(n) {
		for _, other := range otherNode.Pods {
			if repels(pod, other, n, otherNode) || repels(other, pod, n, otherNode) {
				return errors.New("an anti-affinity keeps the pod from its nodes")
			}
		}
	}
	return nil
}

func (s *Simulator) checkAffinity(pod *corev1.Pod, n *NodeInfo) error {
	affinity := pod.Spec.Affinity
	if affinity == nil || affinity.PodAffinity == nil {
		return nil
	}
	for _, term := range affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		isSelected := func(other *corev1.Pod) bool { return termMatches(term, pod, other) }
		var matchesAnywhere, matchesInDomain bool
		for otherNode := range s.nodesWith(n) {
			if slices.ContainsFunc(otherNode.Pods, isSelected) {
				matchesAnywhere = true
				matchesInDomain = matchesInDomain || inSameDomain(n, otherNode, term.TopologyKey)
			}
		}
		// The first of a group of pods with an affinity to each other may go to any node that has the topology key.
		isFirst := !matchesAnywhere && isSelected(pod) && inSameDomain(n, n, term.TopologyKey)
		if !matchesInDomain && !isFirst {
			return errors.New("the pod's affinity asks for a pod that would not be there")
		}
	}
	return nil
}

func (s *Simulator) checkTopologySpread(pod *corev1.Pod, n *NodeInfo) error {
	for _, c := range pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable != corev1.DoNotSchedule {
			continue
		}
		domain, ok := n.Node.Labels[c.TopologyKey]
		if !ok {
			return fmt.Errorf("its nodes have no label %s to spread the pod by", c.TopologyKey)
		}
		counts := map[string]int32{domain: 0}
		for otherNode := range s.nodesWith(n) {
			if otherDomain, ok := otherNode.Node.Labels[c.TopologyKey]; ok && selectsNode(pod, otherNode.Node) {
				counts[otherDomain] += countMatching(otherNode, pod.Namespace, c.LabelSelector)
			}
		}
		least := slices.Min(slices.Collect(maps.Values(counts)))
		if c.MinDomains != nil && len(counts) < int(*c.MinDomains) {
			least = 0
		}
		if counts[domain]+1-least > c.MaxSkew {
			return fmt.Errorf("the pod's spread by %s would be too uneven", c.TopologyKey)
		}
	}
	return nil
}

func countMatching(n *NodeInfo, namespace string, selector *metav1.LabelSelector) (count int32) {
	for _, pod := range n.Pods {
		if pod.Namespace == namespace && pod.DeletionTimestamp == nil && matches(selector, pod) {
			count++
		}
	}
	return count
}
