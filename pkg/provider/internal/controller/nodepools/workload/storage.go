package workload

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/component-helpers/storage/volume"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/fit"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/memsize"
)

// MaxLocalVolumes is how many of a machine's local volumes are named. One is enough to keep the machine.
const MaxLocalVolumes = 64

// storageReader keeps what the known pods need of the claims, the classes and the volumes. It looks at every claim and
// volume for whether it is local to a machine, so no budget can make a machine with data look empty.
type storageReader struct {
	claims fit.Volumes
	// ofPendingPods names the claims whose volumes are paid from pendingLeft.
	ofPendingPods sets.Set[types.NamespacedName]
	// byVolume has the keys of the bound claims, and classes the classes of the others.
	byVolume map[string][]types.NamespacedName
	classes  map[string]*fit.Class
	// staticClasses names those of the classes that have no provisioner.
	staticClasses                          sets.Set[string]
	scheduledLeft, pendingLeft, staticLeft budget

	machines map[string]*machineVolumes
}

// machineVolumes collects the volumes whose data would be lost with a machine.
type machineVolumes struct {
	*state.Machine
	// isLocal is nil if the machine's Node, with its labels, has gone.
	isLocal               func(fit.Reach) bool
	volumes, provisioning []state.LocalVolume
}

// readStorage sets s.Volumes and s.localVolumes. The Nodes and the pods have been read.
func readStorage(ctx context.Context, p *pager, s *State, machines []*state.Machine) {
	r := &storageReader{
		claims: fit.Volumes{}, ofPendingPods: sets.New[types.NamespacedName](),
		byVolume: map[string][]types.NamespacedName{},
		classes:  map[string]*fit.Class{}, staticClasses: sets.New[string](),
		scheduledLeft: scheduledVolumesBytes, pendingLeft: pendingVolumesBytes, staticLeft: staticVolumesBytes,
		machines: map[string]*machineVolumes{},
	}
	r.want(s.PendingPods, true)
	r.want(s.PendingAddons, true)
	for _, m := range machines {
		r.want(s.PodsOn(m.Name), false)
		r.machines[m.Name] = &machineVolumes{Machine: m}
		if node := s.Node(m.Name); node != nil {
			r.machines[m.Name].isLocal = fit.LocalTo(node, m.Labels)
		}
	}

	each(ctx, p, "/api/v1/persistentvolumeclaims", &corev1.PersistentVolumeClaimList{}, r.addClaim)
	each(ctx, p, "/apis/storage.k8s.io/v1/storageclasses", &storagev1.StorageClassList{}, r.addClass)
	each(ctx, p, "/api/v1/persistentvolumes", &corev1.PersistentVolumeList{}, r.addVolume)

	s.Volumes, s.localVolumes = r.claims, map[string][]state.LocalVolume{}
	for name, m := range r.machines {
		all := slices.Concat(m.volumes, m.provisioning)
		s.localVolumes[name] = all[:min(len(all), MaxLocalVolumes)]
	}
}

// want marks the claims of pods as ones to keep. sizeOfPod includes their cost.
func (r *storageReader) want(pods []*corev1.Pod, arePending bool) {
	for _, pod := range pods {
		for _, mount := range pod.Spec.Volumes {
			key := types.NamespacedName{Namespace: pod.Namespace, Name: mount.PersistentVolumeClaim.ClaimName}
			if r.claims[key] = nil; arePending {
				r.ofPendingPods.Insert(key)
			}
		}
	}
}

func (r *storageReader) addClaim(claim *corev1.PersistentVolumeClaim) error {
	if m := r.machines[fit.ProvisioningNode(claim)]; m != nil && len(m.provisioning) < MaxLocalVolumes {
		m.provisioning = append(m.provisioning, state.LocalVolume{Claim: claim.Namespace + "/" + claim.Name})
	}

	key := types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}
	name, class := claim.Spec.VolumeName, volume.GetPersistentVolumeClaimClass(claim)
	_, wanted := r.claims[key]
	switch {
	case !wanted || max(len(name), len(class)) > validation.DNS1123SubdomainMaxLength: // no object has such a name
	case name != "":
		r.claims[key] = &fit.Claim{Bound: true}
		r.byVolume[name] = append(r.byVolume[name], key)
	default:
		if r.classes[class] == nil {
			r.classes[class] = &fit.Class{}
		}
		r.claims[key] = &fit.Claim{Class: r.classes[class]}
	}
	return nil
}

func (r *storageReader) addClass(class *storagev1.StorageClass) error {
	if wanted := r.classes[class.Name]; wanted != nil {
		if wanted.Provisions = class.Provisioner != volume.NotSupportedProvisioner; !wanted.Provisions {
			r.staticClasses.Insert(class.Name)
		}
	}
	return nil
}

func (r *storageReader) addVolume(pv *corev1.PersistentVolume) error {
	affinity := fit.AffinityOf(pv)
	reach := fit.ReachOf(affinity)
	for _, m := range r.machines {
		if len(m.volumes) < MaxLocalVolumes && m.holds(pv, reach) {
			found := state.LocalVolume{Name: pv.Name}
			if claim := pv.Spec.ClaimRef; claim != nil { // Kubernetes does not validate its names
				found.Claim = fmt.Sprintf("%.63s/%.253s", claim.Namespace, claim.Name)
			}
			m.volumes = append(m.volumes, found)
		}
	}

	if keys := r.byVolume[pv.Name]; len(keys) > 0 && affinity != nil {
		left, kept := &r.scheduledLeft, affinity
		if r.ofPendingPods.HasAny(keys...) {
			left = &r.pendingLeft
		}
		if !left.take(memsize.Of(affinity)) {
			kept = &corev1.NodeSelector{} // it selects no node
		}
		for _, key := range keys {
			r.claims[key].Affinity = kept
		}
	}
	name := pv.Spec.StorageClassName
	if r.staticClasses.Has(name) && r.staticLeft.take(memsize.Of(affinity)+bytesPerEntry) {
		r.classes[name].Affinities = append(r.classes[name].Affinities, affinity)
	}
	return nil
}

func (m *machineVolumes) holds(pv *corev1.PersistentVolume, reach fit.Reach) bool {
	if m.isLocal != nil {
		return m.isLocal(reach)
	}
	return fit.NamesNode(fit.AffinityOf(pv), m.Name) ||
		slices.ContainsFunc(m.Volumes, func(known state.LocalVolume) bool { return known.Name == pv.Name })
}
