package state

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
)

// Machine is the record of one machine of a NodePool. It is written before the driver is asked to create the machine,
// and removed after the machine has been destroyed.
type Machine struct {
	// Name is also the name of the machine's Node and NodeClaim.
	Name    string `json:"name"`
	Cluster ID     `json:"cluster"`
	// Owner is the Cluster object.
	Owner   Owner     `json:"owner"`
	Pool    string    `json:"pool"`
	PoolUID string    `json:"poolUID"`
	Class   string    `json:"class"`
	Version string    `json:"version"`
	Created time.Time `json:"created"`
	// SpecHash changes with every setting that defines the machine.
	SpecHash string `json:"shape"`
	// Labels are the labels of the machine's Node.
	Labels map[string]string `json:"labels,omitempty"`
	// Token is a join token for this machine only.
	Token JoinToken `json:"token,omitzero"`

	// DriverOwner is the name under which the driver knows this host. It is set once the record is shared with other
	// hosts.
	DriverOwner string `json:"driverOwner,omitempty"`

	// ID and Addresses come from the driver.
	ID        string           `json:"id,omitempty"`
	Addresses MachineAddresses `json:"addresses,omitzero"`

	Phase   v1alpha1.ClaimPhase `json:"phase"`
	Since   time.Time           `json:"since"`
	Message string              `json:"message,omitempty"`
	// MarkedForDeletion is true once the machine has to be removed, even if its capacity is still needed.
	MarkedForDeletion bool `json:"doomed,omitempty"`
	// DeleteRequested is true if a user's deletion marked the machine. Its drain then has a time limit.
	DeleteRequested bool `json:"ordered,omitempty"`
	// Failure is the reason, if the machine was marked for deletion because it did not work.
	Failure string `json:"failure,omitempty"`
	// HoldsVolume is true if the machine had a local volume when its cluster last answered. A record from the first
	// release may have it set with no Volumes.
	HoldsVolume bool `json:"holdsVolume,omitempty"`
	// Volumes lists up to 64 local volumes, followed by up to 64 that a restore has removed.
	Volumes []LocalVolume `json:"volumes,omitempty"`
	// RestoreState identifies the cluster's last restore and its progress, as they were just before Volumes was read.
	// If they have changed since, a restore may have removed volumes.
	RestoreState string `json:"restoreState,omitempty"`
}

// LocalVolume is a PersistentVolume whose data is on one machine.
type LocalVolume struct {
	// Name is empty while the volume is being provisioned.
	Name string `json:"name,omitempty"`
	// Claim is the "namespace/name" of its PersistentVolumeClaim, if it has one.
	Claim string `json:"claim,omitempty"`
	// KeepUntil is set if a restore has removed the PersistentVolume. It is the time at which that restore can no
	// longer be undone.
	KeepUntil time.Time `json:"keepUntil,omitzero"`
}

// MachineAddresses are a machine's IP addresses.
type MachineAddresses struct {
	Internal []string `json:"internal,omitempty"`
	External []string `json:"external,omitempty"`
}

const machinesDir = "machines"

// MachineStore holds the records of the machines that the host has asked its drivers for.
type MachineStore struct{ dir Dir }

// Machines returns the host's MachineStore.
func (d Dir) Machines() MachineStore { return MachineStore{d} }

// OwnerFile returns the path of the file with the name under which drivers know this host.
func (s MachineStore) OwnerFile() string { return s.dir.Path(machinesDir, "owner.json") }

func (s MachineStore) file(m *Machine) string {
	return s.dir.Path(machinesDir, string(m.Cluster), m.Name+".json")
}

// Save replaces a machine's file.
func (s MachineStore) Save(m *Machine) error {
	if err := os.Mkdir(filepath.Dir(s.file(m)), 0o700); err == nil {
		if err := atomicfile.SyncDir(s.dir.Path(machinesDir)); err != nil {
			return err
		}
	}
	return Write(s.file(m), m)
}

// Remove removes a machine's file.
func (s MachineStore) Remove(m *Machine) error {
	if err := os.Remove(s.file(m)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	_ = os.Remove(filepath.Dir(s.file(m))) // This fails while the cluster has other machines.
	return nil
}

// List returns a cluster's machines. unreadable has the error of each file that cannot be read, by machine name.
func (s MachineStore) List(id ID) (machines []*Machine, unreadable map[string]error, err error) {
	entries, err := os.ReadDir(s.dir.Path(machinesDir, string(id)))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil, nil
	}
	unreadable = map[string]error{}
	for _, entry := range entries {
		name, isRecord := strings.CutSuffix(entry.Name(), ".json")
		if !isRecord {
			continue
		}
		m, err := Read[Machine](s.dir.Path(machinesDir, string(id), entry.Name()))
		if err != nil {
			unreadable[name] = err
			continue
		}
		machines = append(machines, m)
	}
	return machines, unreadable, err
}

// Clusters lists the clusters that have machines.
func (s MachineStore) Clusters() ([]ID, error) {
	return listNames[ID](s.dir.Path(machinesDir), "", idPattern)
}

// UntrackedMachines maps each class to the names of the machines that a restored host had no record of when it first
// listed them. They were created after the backup, and are left alone.
type UntrackedMachines map[string][]string

// UntrackedFile returns the path of the UntrackedMachines. Only a restored host has that file.
func (s MachineStore) UntrackedFile() string { return s.dir.Path(machinesDir, "spared.json") }

// MarkRestored tells the next provider to leave alone the machines that it has no record of.
func (s MachineStore) MarkRestored() error {
	if err := os.MkdirAll(s.dir.Path(machinesDir), 0o700); err != nil {
		return err
	}
	return Write(s.UntrackedFile(), &UntrackedMachines{})
}
