package fit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/storage/volume"
)

// Volumes are all of a cluster's.
type Volumes struct {
	Claims  []*corev1.PersistentVolumeClaim
	Volumes []*corev1.PersistentVolume
	Classes []*storagev1.StorageClass
}

func reaches(v *corev1.PersistentVolume, node *corev1.Node) bool {
	if v.Spec.NodeAffinity == nil || v.Spec.NodeAffinity.Required == nil {
		return true
	}
	ok, _ := scheduling.MatchNodeSelectorTerms(node, v.Spec.NodeAffinity.Required) // what cannot be read selects nothing
	return ok
}

func (v Volumes) refusal(pod *corev1.Pod, s *NodeInfo) string {
	for _, mount := range pod.Spec.Volumes {
		if mount.PersistentVolumeClaim == nil {
			continue
		}
		name := mount.PersistentVolumeClaim.ClaimName
		i := slices.IndexFunc(v.Claims, func(c *corev1.PersistentVolumeClaim) bool { return c.Namespace == pod.Namespace && c.Name == name })
		if i < 0 {
			return "the pod's PersistentVolumeClaim " + name + " does not exist"
		}
		claim := v.Claims[i].Spec
		if claim.VolumeName == "" && !slices.ContainsFunc(v.Classes, func(class *storagev1.StorageClass) bool {
			// With no provisioner, its volume is one of those that exist.
			return class.Name == volume.GetPersistentVolumeClaimClass(v.Claims[i]) && (class.Provisioner != volume.NotSupportedProvisioner ||
				slices.ContainsFunc(v.Volumes, func(pv *corev1.PersistentVolume) bool {
					return pv.Spec.StorageClassName == class.Name && reaches(pv, s.Node)
				}))
		}) {
			return "the pod's PersistentVolumeClaim " + name + " has no volume, and no storage class that could give it one"
		}
		if slices.ContainsFunc(v.Volumes, func(pv *corev1.PersistentVolume) bool { return pv.Name == claim.VolumeName && !reaches(pv, s.Node) }) {
			return "the volume of the pod's PersistentVolumeClaim " + name + " is elsewhere"
		}
	}
	return ""
}

// LocalTo returns a test for the volumes that a node reaches, and that its successor would not. That one would have
// the labels of its pool, and others with the same values, such as a storage driver's for the zone.
func LocalTo(node *corev1.Node, ofPool map[string]string) func(*corev1.PersistentVolume) bool {
	twin, shared := &corev1.Node{}, slices.Collect(maps.Values(ofPool))
	twin.Name, twin.Labels = node.Name+"-twin", maps.Clone(node.Labels)
	maps.DeleteFunc(twin.Labels, func(_, value string) bool { return !slices.Contains(shared, value) })
	return func(pv *corev1.PersistentVolume) bool { return reaches(pv, node) && !reaches(pv, twin) }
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

// ProvisioningOn reports whether a claim waits for a volume that is being made for a node.
func ProvisioningOn(claim *corev1.PersistentVolumeClaim, node string) bool {
	return claim.Spec.VolumeName == "" && claim.Annotations[volume.AnnSelectedNode] == node
}
