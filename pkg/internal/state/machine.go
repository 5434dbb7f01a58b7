package state

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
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
	// Shape changes with all that decides what the machine is. Labels are for its Node.
	Shape  string            `json:"shape"`
	Labels map[string]string `json:"labels,omitempty"`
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
	// Doomed is true once it has to go, needed or not.
	Doomed bool `json:"doomed,omitempty"`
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

// MachineOwnerFile returns the path of the name that this host's machines are known by.
func (d Dir) MachineOwnerFile() string { return d.Path(machinesDir, "owner.json") }

func (d Dir) machineFile(m *Machine) string {
	return d.Path(machinesDir, string(m.Cluster), m.Name+".json")
}

// SaveMachine replaces a machine's file.
func (d Dir) SaveMachine(m *Machine) error {
	if err := os.Mkdir(filepath.Dir(d.machineFile(m)), 0o700); err == nil {
		if err := SyncDir(d.Path(machinesDir)); err != nil {
			return err
		}
	}
	return Write(d.machineFile(m), m)
}

// RemoveMachine removes it.
func (d Dir) RemoveMachine(m *Machine) error {
	if err := os.Remove(d.machineFile(m)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	_ = os.Remove(filepath.Dir(d.machineFile(m))) // it fails until the cluster's last machine has gone
	return nil
}

// Machines returns a cluster's machines, and the names of those whose files cannot be read.
func (d Dir) Machines(id ID) (machines []*Machine, unreadable map[string]error, err error) {
	entries, err := os.ReadDir(d.Path(machinesDir, string(id)))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil, nil
	}
	unreadable = map[string]error{}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			if m, err := Read[Machine](d.Path(machinesDir, string(id), entry.Name())); err == nil {
				machines = append(machines, m)
			} else {
				unreadable[name] = err
			}
		}
	}
	return machines, unreadable, err
}

// MachineClusters lists the clusters that have machines.
func (d Dir) MachineClusters() ([]ID, error) { return idsIn(d.Path(machinesDir)) }

// Spared holds the names of the machines that each class had, and a restored host had no record of, when it
// first looked. They were made after its backup, and are left alone.
type Spared map[string][]string

// SparedFile returns the path of the Spared. Only a restored host has one.
func (d Dir) SparedFile() string { return d.Path(machinesDir, "spared.json") }

// NoteRestored has the next provider spare the machines that it finds.
func (d Dir) NoteRestored() error {
	if err := os.MkdirAll(d.Path(machinesDir), 0o700); err != nil {
		return err
	}
	return Write(d.SparedFile(), &Spared{})
}
