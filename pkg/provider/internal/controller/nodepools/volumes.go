package nodepools

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/fit"
)

const (
	// maxRecordedVolumes bounds a machine's record.
	maxRecordedVolumes = 64
	// maxNamedVolumes is how many volumes of one machine a message names.
	maxNamedVolumes = 8
	// maxNamedMachines is how many machines a message names.
	maxNamedMachines = 5
)

// volumeFreshness tells whether a cluster's volumes are still as they were last read. That is all that can be known of a
// cluster that has been switched off. The zero value is not fresh.
type volumeFreshness struct {
	// changes is raised by the watches of volumes and their claims.
	changes atomic.Int64
	// changesAtRead is what changes was when the last read began, or nil.
	changesAtRead *int64
}

func (v *volumeFreshness) noteRead(changes int64) { v.changesAtRead = &changes }

func (v *volumeFreshness) forgetRead() { v.changesAtRead = nil }

func (v *volumeFreshness) isFresh() bool {
	return v.changesAtRead != nil && *v.changesAtRead == v.changes.Load()
}

// localVolumes returns the volumes whose data would be lost with a machine.
func (s *snapshot) localVolumes(m *state.Machine) (local []state.LocalVolume) {
	isLocal := func(volume *corev1.PersistentVolume) bool { // for a machine whose Node, with its labels, has gone
		return fit.NamesNode(volume, m.Name) ||
			slices.ContainsFunc(m.Volumes, func(known state.LocalVolume) bool { return known.Name == volume.Name })
	}
	if node := s.node(m.Name); node != nil {
		isLocal = fit.LocalTo(node, m.Labels)
	}
	for _, volume := range s.volumes.Volumes {
		if !isLocal(volume) {
			continue
		}
		found := state.LocalVolume{Name: volume.Name}
		if claim := volume.Spec.ClaimRef; claim != nil {
			found.Claim = fmt.Sprintf("%.63s/%.253s", claim.Namespace, claim.Name) // Kubernetes does not validate them
		}
		local = append(local, found)
	}
	for _, claim := range s.volumes.Claims {
		if fit.ProvisioningOn(claim, m.Name) {
			local = append(local, state.LocalVolume{Claim: claim.Namespace + "/" + claim.Name})
		}
	}
	return local[:min(len(local), maxRecordedVolumes)]
}

// recordVolumes saves each machine's local volumes, for when the cluster cannot be asked.
func (r *round) recordVolumes() {
	for _, m := range r.machines {
		if m.Phase == v1alpha1.ClaimCreating || isLeaving(m) {
			continue
		}
		volumes := r.seen.localVolumes(m)
		volumes = append(volumes, r.removedByRestore(m, volumes)...)
		holds, restore := len(volumes) > 0, restoreState(r.Record.Restore)
		if holds != m.HoldsVolume || !slices.Equal(volumes, m.Volumes) || restore != m.RestoreState {
			m.HoldsVolume, m.Volumes, m.RestoreState = holds, volumes, restore
			r.ledger.save(m)
		}
	}
}

// mayHoldVolumes is false only for a machine that is known to have no local volume.
func (r *round) mayHoldVolumes(m *state.Machine) bool {
	tookPods := m.Phase != v1alpha1.ClaimCreating && m.Phase != v1alpha1.ClaimJoining
	known := r.seen != nil || (r.isOff() && r.link.volumes.isFresh())
	return m.HoldsVolume || (tookPods && !known)
}

// mayDiscardVolumes reports whether the user has said that a deletion need not wait for a machine's volumes.
func (r *round) mayDiscardVolumes(m *state.Machine) bool {
	p, claim := r.poolOf(m), r.Claim(m.Name)
	return (p != nil && p.Annotations[v1alpha1.DiscardVolumesAnnotation] == "true") ||
		(claim != nil && claim.Annotations[v1alpha1.DiscardVolumesAnnotation] == "true")
}

// describeVolumes says what a machine that mayHoldVolumes holds, as the rest of a sentence about it.
func describeVolumes(m *state.Machine) string {
	var names []string
	for _, volume := range m.Volumes[:min(len(m.Volumes), maxNamedVolumes)] {
		names = append(names, describeVolume(volume))
	}
	switch len(names) {
	case 0:
		return "may hold local volumes, and its cluster cannot be asked"
	case 1:
		return "holds the volume " + names[0]
	case len(m.Volumes):
		return "holds the volumes " + strings.Join(names, ", ")
	}
	return "holds the volumes " + strings.Join(names, ", ") + " and more"
}

func describeVolume(volume state.LocalVolume) string {
	text := fmt.Sprintf("%s (claimed by %s)", volume.Name, volume.Claim)
	if volume.Name == "" {
		text = "being made for " + volume.Claim
	} else if volume.Claim == "" {
		text = volume.Name
	}
	if !volume.KeepUntil.IsZero() {
		text += " for an undo of the restore that removed it, until " + volume.KeepUntil.Format(time.RFC3339)
	}
	return text
}

// waitingMessage tells the user how to let the deletion of a "nodepool" or a "nodeclaim" go on.
func (r *round) waitingMessage(kind, name string, machines ...*state.Machine) string {
	var held []string
	for _, m := range machines[:min(len(machines), maxNamedMachines)] {
		held = append(held, fmt.Sprintf("machine %s %s", m.Name, describeVolumes(m)))
	}
	if more := len(machines) - len(held); more > 0 {
		held = append(held, fmt.Sprintf("kubectl get nodeclaims shows %d more", more))
	}
	fix := "delete them in the cluster"
	switch {
	case r.isOff():
		fix = "switch the Cluster on and delete them"
	case !slices.ContainsFunc(machines, func(m *state.Machine) bool { return !holdsOnlyForUndo(m) }):
		fix = "wait until then"
	}
	return fmt.Sprintf("waiting for local volumes: %s; %s, or to discard their data, run kubectl annotate --overwrite %s %s %s=true",
		strings.Join(held, "; "), fix, kind, name, v1alpha1.DiscardVolumesAnnotation)
}
