package fit

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/volume"
)

// Volumes holds the PersistentVolumeClaims that pods name. It is nil for one that does not exist.
type Volumes map[types.NamespacedName]*Claim

// Claim is what a PersistentVolumeClaim says about the nodes on which its pods can run.
type Claim struct {
	Bound bool
	// Affinity is that of a bound claim's volume. It is nil if every node can mount that.
	Affinity *corev1.NodeSelector
	// Class is that of a claim that is not bound.
	Class *Class
}

// Class is a storage class. The zero value is one that does not exist.
type Class struct {
	Provisions bool
	// Affinities are those of the volumes of a class that has no provisioner.
	Affinities []*corev1.NodeSelector
}

// AffinityOf returns a volume's node affinity, or nil.
func AffinityOf(pv *corev1.PersistentVolume) *corev1.NodeSelector {
	if pv.Spec.NodeAffinity == nil {
		return nil
	}
	return pv.Spec.NodeAffinity.Required
}

// Reach reports whether a node can mount a volume.
type Reach func(*corev1.Node) bool

// ReachOf parses a volume's affinity, which may be nil.
func ReachOf(affinity *corev1.NodeSelector) Reach {
	if affinity == nil {
		return func(*corev1.Node) bool { return true }
	}
	selector := nodeaffinity.NewLazyErrorNodeSelector(affinity)
	return func(node *corev1.Node) bool {
		selected, _ := selector.Match(node) // an invalid selector selects nothing
		return selected
	}
}

func (s *Simulator) checkVolumes(pod *corev1.Pod, n *NodeInfo) error {
	isReachable := func(affinity *corev1.NodeSelector) bool { return !s.isOutOfTime() && ReachOf(affinity)(n.Node) }
	for _, mount := range pod.Spec.Volumes {
		if mount.PersistentVolumeClaim == nil {
			continue
		}
		name := mount.PersistentVolumeClaim.ClaimName
		switch claim := s.Volumes[types.NamespacedName{Namespace: pod.Namespace, Name: name}]; {
		case claim == nil:
			return fmt.Errorf("the pod's PersistentVolumeClaim %.253s does not exist", name)
		case claim.Bound && !isReachable(claim.Affinity):
			return fmt.Errorf("the volume of the pod's PersistentVolumeClaim %s is elsewhere", name)
		case !claim.Bound && !claim.Class.Provisions && !slices.ContainsFunc(claim.Class.Affinities, isReachable):
			return fmt.Errorf(
				"the pod's PersistentVolumeClaim %s has no volume, and no storage class that could give it one", name)
		}
	}
	return nil
}

// LocalTo returns a predicate for the volumes that a node can mount, and that its replacement could not. A replacement
// would have the pool's labels, and the node's other labels that share a value with those, such as a CSI driver's label
// for the zone.
func LocalTo(node *corev1.Node, poolLabels map[string]string) func(Reach) bool {
	replacement, poolValues := &corev1.Node{}, slices.Collect(maps.Values(poolLabels))
	replacement.Name = node.Name + "-replacement"
	replacement.Labels = maps.Clone(node.Labels)
	maps.DeleteFunc(replacement.Labels, func(_, value string) bool { return !slices.Contains(poolValues, value) })
	return func(reaches Reach) bool { return reaches(node) && !reaches(replacement) }
}

// NamesNode reports whether a volume's affinity asks for a node by its name, under any label or field.
func NamesNode(affinity *corev1.NodeSelector, node string) bool {
	if affinity == nil {
		return false
	}
	for _, term := range affinity.NodeSelectorTerms {
		for _, requirement := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			if requirement.Operator == corev1.NodeSelectorOpIn && slices.Contains(requirement.Values, node) {
				return true
			}
		}
	}
	return false
}

// ProvisioningNode returns the node on which a claim's volume is being provisioned, or "".
func ProvisioningNode(claim *corev1.PersistentVolumeClaim) string {
	if claim.Spec.VolumeName != "" {
		return ""
	}
	return claim.Annotations[volume.AnnSelectedNode]
}
