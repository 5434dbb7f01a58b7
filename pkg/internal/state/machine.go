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

// Machine is one machine of a NodePool. Its file is written before the machine is asked for, and removed
// after it has been destroyed.
type Machine struct {
	// Name is also its Node's and its NodeClaim's.
	Name    string `json:"name"`
	Cluster ID     `json:"cluster"`
	// Owner is its Cluster.
	Owner   Owner     `json:"owner"`
	Pool    string    `json:"pool"`
	PoolUID string    `json:"poolUID"`
	Class   string    `json:"class"`
	Version string    `json:"version"`
	Created time.Time `json:"created"`
	// SpecHash changes with all that decides what the machine is. Labels are for its Node.
	SpecHash string            `json:"shape"`
	Labels   map[string]string `json:"labels,omitempty"`
	// Token joins this machine alone.
	Token JoinToken `json:"token,omitzero"`

	// DriverOwner is the name that the driver was given for its host. It is set once other hosts know of the machine.
	DriverOwner string `json:"driverOwner,omitempty"`

	// ID and Addresses are what the driver has said of it.
	ID        string           `json:"id,omitempty"`
	Addresses MachineAddresses `json:"addresses,omitzero"`

	Phase   v1alpha1.ClaimPhase `json:"phase"`
	Since   time.Time           `json:"since"`
	Message string              `json:"message,omitempty"`
	// MarkedForDeletion is true once it has to go, needed or not.
	MarkedForDeletion bool `json:"doomed,omitempty"`
	// DeleteRequested is true if a user's deletion has doomed it. Its drain then has a time limit.
	DeleteRequested bool `json:"ordered,omitempty"`
	// Failure says why, if it was doomed because it did not work.
	Failure string `json:"failure,omitempty"`
	// HoldsVolume is true if it had a local volume when its cluster last answered. Older records have no Volumes with it.
	HoldsVolume bool `json:"holdsVolume,omitempty"`
	// Volumes lists up to 64 of those volumes, and then up to 64 that a restore has removed.
	Volumes []LocalVolume `json:"volumes,omitempty"`
	// RestoreState is the state of the cluster's last restore just before Volumes was read.
	RestoreState string `json:"restoreState,omitempty"`
}

// LocalVolume is a PersistentVolume whose data is on one machine.
type LocalVolume struct {
	// Name is empty while the volume is being provisioned.
	Name string `json:"name,omitempty"`
	// Claim is the "namespace/name" of its PersistentVolumeClaim, if it has one.
	Claim string `json:"claim,omitempty"`
	// KeepUntil is set if a restore has removed the PersistentVolume. It is when that restore can no longer be undone.
	KeepUntil time.Time `json:"keepUntil,omitzero"`
}

// MachineAddresses are a machine's IP addresses.
type MachineAddresses struct {
	Internal []string `json:"internal,omitempty"`
	External []string `json:"external,omitempty"`
}

const machinesDir = "machines"

// MachineStore is the records of the machines that the host has asked for.
type MachineStore struct{ dir Dir }

// Machines returns the host's MachineStore.
func (d Dir) Machines() MachineStore { return MachineStore{d} }

// OwnerFile returns the path of the name that this host's machines are known by.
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

// Remove removes it.
func (s MachineStore) Remove(m *Machine) error {
	if err := os.Remove(s.file(m)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	_ = os.Remove(filepath.Dir(s.file(m))) // it fails until the cluster's last machine has gone
	return nil
}

// List returns a cluster's machines, and the names of those whose files cannot be read.
func (s MachineStore) List(id ID) (machines []*Machine, unreadable map[string]error, err error) {
	entries, err := os.ReadDir(s.dir.Path(machinesDir, string(id)))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil, nil
	}
	unreadable = map[string]error{}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			if m, err := Read[Machine](s.dir.Path(machinesDir, string(id), entry.Name())); err == nil {
				machines = append(machines, m)
			} else {
				unreadable[name] = err
			}
		}
	}
	return machines, unreadable, err
}

// Clusters lists the clusters that have machines.
func (s MachineStore) Clusters() ([]ID, error) { return idsIn(s.dir.Path(machinesDir)) }

// UntrackedMachines holds the names of the machines that each class had, and a restored host had no record of, when it
// first looked. They were made after its backup, and are left alone.
type UntrackedMachines map[string][]string

// UntrackedFile returns the path of the Spared. Only a restored host has one.
func (s MachineStore) UntrackedFile() string { return s.dir.Path(machinesDir, "spared.json") }

// MarkRestored has the next provider spare the machines that it finds.
func (s MachineStore) MarkRestored() error {
	if err := os.MkdirAll(s.dir.Path(machinesDir), 0o700); err != nil {
		return err
	}
	return Write(s.UntrackedFile(), &UntrackedMachines{})
}
