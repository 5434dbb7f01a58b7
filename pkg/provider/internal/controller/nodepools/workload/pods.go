package workload

import (
	"cmp"
	"slices"
	"sort"

	corev1 "k8s.io/api/core/v1"
)

// maxPendingPods is how many pods one reconciliation places.
const maxPendingPods = 1000

// pendingPods keeps the newest pods that fit into its budget, the newest first.
type pendingPods struct {
	left budget
	pods []*corev1.Pod
}

func (p *pendingPods) add(pod *corev1.Pod) {
	isOlder := func(i int) bool { return p.pods[i].CreationTimestamp.Before(&pod.CreationTimestamp) }
	i := sort.Search(len(p.pods), isOlder)
	if i >= maxPendingPods {
		return
	}
	pod = trimPod(pod)
	p.pods = slices.Insert(p.pods, i, pod)
	for p.left -= budget(sizeOfPod(pod)); p.left < 0 || len(p.pods) > maxPendingPods; {
		last := len(p.pods) - 1
		p.left += budget(sizeOfPod(p.pods[last]))
		p.pods = slices.Delete(p.pods, last, last+1)
	}
}

// The weight of a node multiplies the size of its pods, when the fullest node is chosen. So the scaler goes on knowing
// the machines that it has to empty.
const (
	weightOfDraining = 0
	weightOfOutdated = 1
	weightOfMachine  = 4
	weightOfOther    = 16
)

// nodePods are the pods of one node.
type nodePods struct {
	weight int
	pods   []*corev1.Pod
	bytes  int
	// podsUnknown is true if the pods have been dropped.
	podsUnknown bool
}

// scheduledPods keeps the pods of some nodes. It has all of a node's pods, or none. When its budget runs out, it drops
// those of the fullest node, because a scale-down is about the emptiest.
type scheduledPods struct {
	left   budget
	byNode map[string]*nodePods
	// inOrder makes the choice among equal nodes the same in each list.
	inOrder []*nodePods
}

// track marks a node whose pods are to be kept.
func (s *scheduledPods) track(node string, weight int) {
	if s.byNode[node] == nil {
		s.byNode[node] = &nodePods{weight: weight}
		s.inOrder = append(s.inOrder, s.byNode[node])
	}
}

func (s *scheduledPods) add(pod *corev1.Pod) {
	node := s.byNode[pod.Spec.NodeName]
	if node == nil || node.podsUnknown {
		return
	}
	pod = trimPod(pod)
	size := sizeOfPod(pod)
	node.pods, node.bytes = append(node.pods, pod), node.bytes+size
	for s.left -= budget(size); s.left < 0; {
		fullest := slices.MaxFunc(s.inOrder, func(a, b *nodePods) int {
			return cmp.Or(cmp.Compare(a.bytes*a.weight, b.bytes*b.weight), cmp.Compare(a.bytes, b.bytes))
		})
		s.left += budget(fullest.bytes)
		fullest.pods, fullest.bytes, fullest.podsUnknown = nil, 0, true
	}
}
