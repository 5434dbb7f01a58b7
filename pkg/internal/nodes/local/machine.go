package local

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"time"

	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// machinesDir is in the state folder, and has a folder for each machine.
	machinesDir = "nodes"

	// The files in a machine's folder.
	machineFile = "machine.json"
	lockFile    = "node.lock"
	logFile     = "node.log"
)

// machine is the content of a machineFile.
type machine struct {
	Request driver.Request `json:"request"`
	Address netip.Addr     `json:"address"`
	// Server is the address that the node dials. The init process relays those connections to the same port at Front,
	// which is the front's host name or address.
	Server netip.AddrPort `json:"server"`
	Front  string         `json:"front"`
	Files  []join.File    `json:"files"`
	// OwnPause is true if the user data names no pause image, so that the node uses pauseImage.
	OwnPause bool `json:"ownPause,omitempty"`
	// Programs holds the paths of the node's programs, by name.
	Programs    map[string]string `json:"programs"`
	Offline     bool              `json:"offline,omitempty"`
	EgressAllow []netip.Prefix    `json:"egressAllow,omitempty"`
	// Cgroups are the cgroups of the machine's last start.
	Cgroups []cgroup `json:"cgroups,omitempty"`
}

// listMachines reads the host's machines. It skips a folder that has no machineFile yet, because nothing has been
// started from it.
func listMachines(dir state.Dir) (all []*machine, err error) {
	entries, err := os.ReadDir(dir.Path(machinesDir))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		m, readErr := state.Read[machine](dir.Path(machinesDir, entry.Name(), machineFile))
		switch {
		case readErr == nil:
			all = append(all, m)
		case !errors.Is(readErr, os.ErrNotExist):
			err = errors.Join(err, readErr)
		}
	}
	return all, err
}

func (m *machine) describe() driver.Machine {
	return driver.Machine{
		ID: m.Request.Name, Name: m.Request.Name,
		Addresses: state.MachineAddresses{Internal: []string{m.Address.String()}},
	}
}

func (m *machine) lockPath(dir state.Dir) string {
	return dir.Path(machinesDir, m.Request.Name, lockFile)
}

// pid returns the host's process id of the machine's init process, or zero if the machine is not running.
func (m *machine) pid(dir state.Dir) int {
	pid, _, _ := proclock.Holder(m.lockPath(dir))
	return pid
}

// stop ends the init process. The kernel then kills the node's other processes, and drops its mounts and its network.
func (m *machine) stop(ctx context.Context, dir state.Dir) error {
	lock, err := proclock.Preempt(ctx, m.lockPath(dir), time.Second)
	if err != nil {
		return err
	}
	defer lock.Close()
	return removeCgroups(ctx, m.Cgroups)
}

// Stop stops every local node of a state folder, and keeps their disks.
func Stop(ctx context.Context, dir state.Dir) error {
	all, err := listMachines(dir)
	for _, m := range all {
		err = errors.Join(err, m.stop(ctx, dir))
	}
	return err
}

// Process is a running local node.
type Process struct {
	PID     int
	Cluster string
}

// Processes lists the running local nodes of a state folder.
func Processes(dir state.Dir) (running []Process) {
	all, _ := listMachines(dir) // the provider logs a machine that cannot be read
	for _, m := range all {
		if pid := m.pid(dir); pid > 0 {
			running = append(running, Process{pid, m.Request.Cluster})
		}
	}
	return running
}
