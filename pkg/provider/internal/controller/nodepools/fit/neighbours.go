package fit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func matches(selector *metav1.LabelSelector, pod *corev1.Pod) bool {
	s, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && s.Matches(labels.Set(pod.Labels))
}

// isAbout reports whether a term of one pod is about another. It takes any namespaceSelector for all.
func isAbout(term corev1.PodAffinityTerm, owner, other *corev1.Pod) bool {
	inScope := term.NamespaceSelector != nil || slices.Contains(term.Namespaces, other.Namespace) || (len(term.Namespaces) == 0 && owner.Namespace == other.Namespace)
	return inScope && matches(term.LabelSelector, other)
}

func together(a, b *NodeInfo, key string) bool {
	ofA, aHas := a.Node.Labels[key]
	ofB, bHas := b.Node.Labels[key]
	return aHas && bHas && ofA == ofB
}

func terms(pod *corev1.Pod) (near, apart []corev1.PodAffinityTerm) {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		near = a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		apart = a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return near, apart
}

func (b *Simulator) with(s *NodeInfo) []*NodeInfo {
	if slices.Contains(b.Sites, s) {
		return b.Sites
	}
	return append(slices.Clone(b.Sites), s)
}

func (b *Simulator) neighbours(pod *corev1.Pod, s *NodeInfo) string {
	sites := b.with(s)
	repels := func(owner, other *corev1.Pod, there *NodeInfo) bool {
		_, apart := terms(owner)
		return slices.ContainsFunc(apart, func(t corev1.PodAffinityTerm) bool {
			return together(s, there, t.TopologyKey) && isAbout(t, owner, other)
		})
	}
	for _, there := range sites {
		if slices.ContainsFunc(there.Pods, func(other *corev1.Pod) bool { return repels(pod, other, there) || repels(other, pod, there) }) {
			return "an anti-affinity keeps the pod from its nodes"
		}
	}
	near, _ := terms(pod)
	for _, term := range near {
		var anywhere, here bool
		for _, there := range sites {
			if slices.ContainsFunc(there.Pods, func(other *corev1.Pod) bool { return isAbout(term, pod, other) }) {
				anywhere, here = true, here || together(s, there, term.TopologyKey)
			}
		}
		// The first of a group that wants to be with its own kind may go anywhere.
		if first := !anywhere && isAbout(term, pod, pod) && together(s, s, term.TopologyKey); !here && !first {
			return "the pod's affinity asks for a pod that would not be there"
		}
	}
	return ""
}

func (b *Simulator) skew(pod *corev1.Pod, s *NodeInfo) string {
	for _, c := range pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable != corev1.DoNotSchedule {
			continue
		}
		domain, ok := s.Node.Labels[c.TopologyKey]
		if !ok {
			return "its nodes have no label " + c.TopologyKey + " to spread the pod by"
		}
		counts := map[string]int32{domain: 0}
		for _, there := range b.with(s) {
			if value, ok := there.Node.Labels[c.TopologyKey]; ok && selects(pod, there.Node) {
				counts[value] += 0
				for _, other := range there.Pods {
					if other.Namespace == pod.Namespace && other.DeletionTimestamp == nil && matches(c.LabelSelector, other) {
						counts[value]++
					}
				}
			}
		}
		least := slices.Min(slices.Collect(maps.Values(counts)))
		if c.MinDomains != nil && len(counts) < int(*c.MinDomains) {
			least = 0
		}
		if counts[domain]+1-least > c.MaxSkew {
			return "the pod's spread by " + c.TopologyKey + " would be too uneven"
		}
	}
	return ""
}
