package fit

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/storage/volume"
)

// Volumes are a cluster's storage objects.
type Volumes struct {
	Claims  []*corev1.PersistentVolumeClaim
	Volumes []*corev1.PersistentVolume
	Classes []*storagev1.StorageClass
}

// isReachable reports whether a node can mount a volume.
func isReachable(pv *corev1.PersistentVolume, node *corev1.Node) bool {
	affinity := pv.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil {
		return true
	}
	matches, _ := scheduling.MatchNodeSelectorTerms(node, affinity.Required) // an invalid selector selects nothing
	return matches
}

func (v Volumes) check(pod *corev1.Pod, n *NodeInfo) error {
	for _, mount := range pod.Spec.Volumes {
		if mount.PersistentVolumeClaim == nil {
			continue
		}
		name := mount.PersistentVolumeClaim.ClaimName
		i := slices.IndexFunc(v.Claims, func(c *corev1.PersistentVolumeClaim) bool {
			return c.Namespace == pod.Namespace && c.Name == name
		})
		if i < 0 {
			return fmt.Errorf("the pod's PersistentVolumeClaim %s does not exist", name)
		}
		claim := v.Claims[i]
		if claim.Spec.VolumeName == "" && !v.canBind(volume.GetPersistentVolumeClaimClass(claim), n.Node) {
			return fmt.Errorf(
				"the pod's PersistentVolumeClaim %s has no volume, and no storage class that could give it one", name)
		}
		for _, pv := range v.Volumes {
			if pv.Name == claim.Spec.VolumeName && !isReachable(pv, n.Node) {
				return fmt.Errorf("the volume of the pod's PersistentVolumeClaim %s is elsewhere", name)
			}
		}
	}
	return nil
}

// canBind reports whether a storage class could give a claim a volume on a node.
func (v Volumes) canBind(class string, node *corev1.Node) bool {
	i := slices.IndexFunc(v.Classes, func(c *storagev1.StorageClass) bool { return c.Name == class })
	if i < 0 {
		return false
	}
	// With no provisioner, the volume has to exist already.
	return v.Classes[i].Provisioner != volume.NotSupportedProvisioner ||
		slices.ContainsFunc(v.Volumes, func(pv *corev1.PersistentVolume) bool {
			return pv.Spec.StorageClassName == class && isReachable(pv, node)
		})
}

// LocalTo returns a predicate for the volumes that a node can mount, and that its replacement could not. A replacement
// would have the pool's labels, and the node's other labels that share a value with those, such as a CSI driver's label
// for the zone.
func LocalTo(node *corev1.Node, poolLabels map[string]string) func(*corev1.PersistentVolume) bool {
	replacement, poolValues := &corev1.Node{}, slices.Collect(maps.Values(poolLabels))
	replacement.Name = node.Name + "-replacement"
	replacement.Labels = maps.Clone(node.Labels)
	maps.DeleteFunc(replacement.Labels, func(_, value string) bool { return !slices.Contains(poolValues, value) })
	return func(pv *corev1.PersistentVolume) bool { return isReachable(pv, node) && !isReachable(pv, replacement) }
}

// NamesNode reports whether a volume's affinity asks for a node by its name, under any label or field.
func NamesNode(pv *corev1.PersistentVolume, node string) bool {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return false
	}
	for _, term := range pv.Spec.NodeAffinity.Required.NodeSelectorTerms {
		for _, requirement := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			if requirement.Operator == corev1.NodeSelectorOpIn && slices.Contains(requirement.Values, node) {
				return true
			}
		}
	}
	return false
}

// ProvisioningOn reports whether a claim waits for a volume that is being provisioned on a node.
func ProvisioningOn(claim *corev1.PersistentVolumeClaim, node string) bool {
	return claim.Spec.VolumeName == "" && claim.Annotations[volume.AnnSelectedNode] == node
}
