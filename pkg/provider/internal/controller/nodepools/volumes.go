package nodepools

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// maxNamedVolumes is how many volumes of one machine a message names.
	maxNamedVolumes = 8
	// maxNamedMachines is how many machines a message names.
	maxNamedMachines = 5
)

// recordVolumes saves a machine's local volumes, for when its cluster cannot be listed.
func recordVolumes(s *scope, m *machine) {
	volumes := s.observed.LocalVolumes(m.Name)
	volumes = append(volumes, volumesKeptForUndo(s, m, volumes)...)
	holds, restore := len(volumes) > 0, restoreState(s.Record.Restore)
	if holds != m.HoldsVolume || !slices.Equal(volumes, m.Volumes) || restore != m.RestoreState {
		m.HoldsVolume, m.Volumes, m.RestoreState = holds, volumes, restore
		s.store.Save(m.Machine)
	}
}

// isHeldByVolume is true for a machine that must not be drained, because no user has agreed to lose its volumes.
func isHeldByVolume(m *machine) bool { return m.HoldsVolume && !m.DeleteRequested }

// mayHoldVolumes is false only for a machine that is known to have no local volume.
func mayHoldVolumes(s *scope, m *machine) bool {
	tookPods := m.Phase != v1alpha1.ClaimCreating && m.Phase != v1alpha1.ClaimJoining
	client := s.worker.client
	recordIsCurrent := s.observed != nil || (s.isPoweredOff() && client != nil && client.VolumesUnchanged())
	return m.HoldsVolume || (tookPods && !recordIsCurrent)
}

// mayDiscardVolumes reports whether the user has said that a deletion need not wait for a machine's volumes.
func mayDiscardVolumes(s *scope, m *machine) bool {
	claim := s.Claim(m.Name)
	return (m.pool != nil && m.pool.Annotations[v1alpha1.DiscardVolumesAnnotation] == "true") ||
		(claim != nil && claim.Annotations[v1alpha1.DiscardVolumesAnnotation] == "true")
}

// describeVolumes says what a machine holds, as the rest of a sentence about the machine.
func describeVolumes(m *machine) string {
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
	text := volume.Name
	switch {
	case volume.Name == "":
		text = "being provisioned for " + volume.Claim
	case volume.Claim != "":
		text += " (claimed by " + volume.Claim + ")"
	}
	if !volume.KeepUntil.IsZero() {
		text += " for an undo of the restore that removed it, until " + volume.KeepUntil.Format(time.RFC3339)
	}
	return text
}

// waitingForVolumesMessage tells the user how to let the deletion of a "nodepool" or a "nodeclaim" go on.
func waitingForVolumesMessage(s *scope, kind, name string, waiting ...*machine) string {
	var held []string
	for _, m := range waiting[:min(len(waiting), maxNamedMachines)] {
		held = append(held, "machine "+m.Name+" "+describeVolumes(m))
	}
	if more := len(waiting) - len(held); more > 0 {
		held = append(held, fmt.Sprintf("kubectl get nodeclaims shows %d more", more))
	}
	fix := "wait until then"
	switch {
	case s.isPoweredOff():
		fix = "switch the Cluster on and delete them"
	case slices.ContainsFunc(waiting, mayHoldPresentVolumes):
		fix = "delete them in the cluster"
	}
	return fmt.Sprintf(
		"waiting for local volumes: %s; %s, or to discard their data, run kubectl annotate --overwrite %s %s %s=true",
		strings.Join(held, "; "), fix, kind, name, v1alpha1.DiscardVolumesAnnotation)
}
