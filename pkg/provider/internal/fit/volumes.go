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
	Claims  []corev1.PersistentVolumeClaim
	Volumes []corev1.PersistentVolume
	Classes []*storagev1.StorageClass
}

func reaches(v *corev1.PersistentVolume, node *corev1.Node) bool {
	if v.Spec.NodeAffinity == nil || v.Spec.NodeAffinity.Required == nil {
		return true
	}
	ok, _ := scheduling.MatchNodeSelectorTerms(node, v.Spec.NodeAffinity.Required) // what cannot be read selects nothing
	return ok
}

func (v Volumes) refusal(pod *corev1.Pod, s *Site) string {
	for _, mount := range pod.Spec.Volumes {
		if mount.PersistentVolumeClaim == nil {
			continue
		}
		name := mount.PersistentVolumeClaim.ClaimName
		i := slices.IndexFunc(v.Claims, func(c corev1.PersistentVolumeClaim) bool { return c.Namespace == pod.Namespace && c.Name == name })
		if i < 0 {
			return "the pod's PersistentVolumeClaim " + name + " does not exist"
		}
		claim := v.Claims[i].Spec
		if claim.VolumeName == "" && !slices.ContainsFunc(v.Classes, func(class *storagev1.StorageClass) bool {
			// With no provisioner, its volume is one of those that exist.
			return class.Name == volume.GetPersistentVolumeClaimClass(&v.Claims[i]) && (class.Provisioner != volume.NotSupportedProvisioner ||
				slices.ContainsFunc(v.Volumes, func(pv corev1.PersistentVolume) bool {
					return pv.Spec.StorageClassName == class.Name && reaches(&pv, s.Node)
				}))
		}) {
			return "the pod's PersistentVolumeClaim " + name + " has no volume, and no storage class that could give it one"
		}
		if slices.ContainsFunc(v.Volumes, func(pv corev1.PersistentVolume) bool { return pv.Name == claim.VolumeName && !reaches(&pv, s.Node) }) {
			return "the volume of the pod's PersistentVolumeClaim " + name + " is elsewhere"
		}
	}
	return ""
}

// LocalTo names a volume that a node has, or is getting, and that its successor would not have. That one
// would have the labels of its pool, and others with the same values, such as a storage driver's for the zone.
func (v Volumes) LocalTo(node *corev1.Node, ofPool map[string]string) string {
	twin, shared := &corev1.Node{}, slices.Collect(maps.Values(ofPool))
	twin.Name, twin.Labels = node.Name+"-twin", maps.Clone(node.Labels)
	maps.DeleteFunc(twin.Labels, func(_, value string) bool { return !slices.Contains(shared, value) })
	for i := range v.Volumes {
		if pv := &v.Volumes[i]; reaches(pv, node) && !reaches(pv, twin) {
			return pv.Name
		}
	}
	for _, claim := range v.Claims {
		if claim.Spec.VolumeName == "" && claim.Annotations[volume.AnnSelectedNode] == node.Name {
			return claim.Name
		}
	}
	return ""
}
