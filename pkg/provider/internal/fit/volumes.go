package fit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/storage/volume"
)

// Volumes are all of a cluster's.
type Volumes struct {
	Claims  []corev1.PersistentVolumeClaim
	Volumes []corev1.PersistentVolume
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
		if claim.VolumeName == "" && (claim.StorageClassName == nil || *claim.StorageClassName == "") {
			return "the pod's PersistentVolumeClaim " + name + " has no volume and no storage class"
		}
		if slices.ContainsFunc(v.Volumes, func(pv corev1.PersistentVolume) bool { return pv.Name == claim.VolumeName && !reaches(&pv, s.Node) }) {
			return "the volume of the pod's PersistentVolumeClaim " + name + " is elsewhere"
		}
	}
	return ""
}

// LocalTo names a volume that a node has, or is getting, and that its twin by another name would not have.
func (v Volumes) LocalTo(node *corev1.Node) string {
	twin := &corev1.Node{}
	twin.Labels = maps.Clone(node.Labels)
	maps.DeleteFunc(twin.Labels, func(_, value string) bool { return value == node.Name })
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
