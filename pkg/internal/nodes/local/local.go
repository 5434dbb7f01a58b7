// Package local is the driver whose machines are namespaces of this host. It needs root, and whoever can
// run a pod on such a node is root of the host.
//
// A machine is a folder, and while it runs, one process 1 with k3s agent under it. The nodes of a cluster
// share a bridge in a network namespace that only they hold. The host's own network is left as it is:
// process 1 stays in it, and relays the node's connections to the front, and its image pulls.
package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

// Names in a machine's folder.
const (
	machineFile = "machine.json"
	lockFile    = "node.lock"
	logFile     = "node.log"
)

// machine is the content of a machineFile.
type machine struct {
	Request driver.Request `json:"request"`
	Address netip.Addr     `json:"address"`
	// Server is what the node dials, and Front the host that this leads to.
	Server netip.AddrPort `json:"server"`
	Front  string         `json:"front"`
	Files  []join.File    `json:"files"`
	// OwnPause is true if the user data names no pause image.
	OwnPause bool `json:"ownPause,omitempty"`
	// Programs holds the paths of the node's programs, by name.
	Programs    map[string]string `json:"programs"`
	Offline     bool              `json:"offline,omitempty"`
	EgressAllow []netip.Prefix    `json:"egressAllow,omitempty"`
	// Cgroups are those of its last start.
	Cgroups []hierarchy `json:"cgroups,omitempty"`
}

// Driver implements driver.Driver.
type Driver struct {
	Dir state.Dir
	// Executable is the slipway binary.
	Executable string
	// Offline keeps its nodes from pulling images, and EgressAllow opens private ranges for that.
	Offline     bool
	EgressAllow []netip.Prefix
}

func folder(dir state.Dir, name string, elem ...string) string {
	return dir.Path(append([]string{"nodes", name}, elem...)...)
}

// locked keeps two processes from changing the machines at once.
func locked(ctx context.Context, dir state.Dir, change func() error) error {
	lock, err := proclock.Acquire(ctx, dir.LockFile(state.RoleNode))
	if err != nil {
		return err
	}
	defer lock.Close()
	return change()
}

// machines passes over a folder whose file has not been written: nothing has been started from it.
func machines(dir state.Dir) (all []*machine, err error) {
	entries, err := os.ReadDir(folder(dir, ""))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if m, failure := state.Read[machine](folder(dir, entry.Name(), machineFile)); failure == nil {
			all = append(all, m)
		} else if !errors.Is(failure, os.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return all, err
}

func checkName(name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("the name %q is not a DNS label", name)
	}
	return nil
}

// Create implements driver.Driver. It writes the user data's files, and in place of its commands runs the
// host's copy of the k3s that they would install.
func (d Driver) Create(ctx context.Context, request driver.Request, userData string) (driver.Machine, error) {
	m, err := d.describe(ctx, request, userData)
	if err != nil {
		return driver.Machine{}, err
	}
	err = locked(ctx, d.Dir, func() error {
		others, err := machines(d.Dir)
		if err != nil {
			return err
		} else if slices.ContainsFunc(others, func(other *machine) bool { return other.Request.Name == request.Name }) {
			return fmt.Errorf("there is a local node %s already", request.Name)
		}
		m.Address = freeAddress(others)
		if err := os.MkdirAll(folder(d.Dir, request.Name), 0o700); err != nil {
			return err
		}
		return d.start(ctx, m, others)
	})
	return m.public(), err
}

func (m *machine) public() driver.Machine {
	return driver.Machine{ID: m.Request.Name, Name: m.Request.Name, Addresses: state.MachineAddresses{Internal: []string{m.Address.String()}}}
}

func (d Driver) describe(ctx context.Context, request driver.Request, userData string) (*machine, error) {
	cloud, agent, version, err := join.Parse(userData)
	if err = errors.Join(err, checkName(request.Name)); err != nil {
		return nil, err
	}
	host, err := state.Read[state.Host](d.Dir.HostFile())
	if err != nil {
		return nil, err
	}
	m := &machine{Request: request, Front: host.PublicHost, Files: cloud.Files, OwnPause: agent.PauseImage == "", Offline: d.Offline, EgressAllow: d.EgressAllow}
	if m.Server, err = netip.ParseAddrPort(strings.TrimPrefix(agent.Server, "https://")); err != nil {
		return nil, fmt.Errorf("the user data's server: %w", err)
	}
	if m.Programs, err = programs(ctx, io.Discard); err != nil {
		return nil, err
	}
	k3s := d.Dir.Path("k3s", url.PathEscape(version), "k3s")
	if _, err := os.Stat(k3s); err != nil {
		return nil, fmt.Errorf("this host has no k3s %s", version)
	}
	m.Programs["k3s"], m.Programs["containerd"] = k3s, k3s
	return m, nil
}

// start returns when the node's process 1 has made its namespaces.
func (d Driver) start(ctx context.Context, m *machine, others []*machine) (err error) {
	dir := folder(d.Dir, m.Request.Name)
	m.Programs[cniName] = d.Executable
	if m.Cgroups, err = hierarchies("slipway-node-" + m.Request.Name + "-" + m.Address.String()); err != nil {
		return err
	}
	if err := state.Write(filepath.Join(dir, machineFile), m); err != nil {
		return err
	}
	lock, err := proclock.TryAcquire(filepath.Join(dir, lockFile))
	if err != nil {
		return err
	}
	defer lock.Close()
	bridge, err := bridgeOf(d.Dir, m, others)
	if err != nil {
		return fmt.Errorf("make the nodes' network: %w", err)
	}
	defer bridge.Close()
	verdict, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer verdict.Close()
	cmd := &exec.Cmd{
		Path: d.Executable, Args: []string{initName, m.Request.Name}, Dir: dir, Env: []string{}, ExtraFiles: []*os.File{lock.File, bridge, theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC},
	}
	goAhead, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	theirs.Close()
	if err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // only to reap it
	// Process 1 ends unless it gets this line, so no node runs whose process id has not been recorded.
	if err := lock.SetPID(cmd.Process.Pid); err == nil {
		_, _ = io.WriteString(goAhead, "\n") // a failure shows in the verdict
	}
	goAhead.Close()
	defer context.AfterFunc(ctx, func() { verdict.Close() })()
	if said, err := io.ReadAll(verdict); string(said) != started {
		return fmt.Errorf("start the node: %w", errors.Join(errors.New(string(said)), err))
	}
	return nil
}

// Destroy implements driver.Driver.
func (d Driver) Destroy(ctx context.Context, request driver.Request) error {
	if err := checkName(request.Name); err != nil {
		return err
	}
	return locked(ctx, d.Dir, func() error {
		m, err := state.Read[machine](folder(d.Dir, request.Name, machineFile))
		if err == nil {
			err = m.stop(ctx, d.Dir)
		}
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		// The file last: until it has gone, the machine is listed.
		entries, _ := os.ReadDir(folder(d.Dir, request.Name))
		for _, entry := range entries {
			if entry.Name() != machineFile {
				if err := os.RemoveAll(folder(d.Dir, request.Name, entry.Name())); err != nil {
					return err
				}
			}
		}
		return os.RemoveAll(folder(d.Dir, request.Name))
	})
}

// stop ends process 1, and with that the kernel ends the rest, and drops the mounts and the network.
func (m *machine) stop(ctx context.Context, dir state.Dir) error {
	lock, err := proclock.Seize(ctx, folder(dir, m.Request.Name, lockFile), time.Second)
	if err != nil {
		return err
	}
	defer lock.Close()
	return removeCgroups(ctx, m.Cgroups)
}

// List implements driver.Driver.
func (d Driver) List(_ context.Context, request driver.Request) ([]driver.Machine, error) {
	all, err := machines(d.Dir)
	listed := []driver.Machine{}
	for _, m := range all {
		if m.Request.Owner == request.Owner && m.Request.Class == request.Class {
			listed = append(listed, m.public())
		}
	}
	return listed, err
}

// Resume starts the machines that do not run, as after Stop or a reboot.
func (d Driver) Resume(ctx context.Context) error {
	return locked(ctx, d.Dir, func() error {
		all, err := machines(d.Dir)
		for _, m := range all {
			if m.pid(d.Dir) == 0 {
				err = errors.Join(err, m.stop(ctx, d.Dir), d.start(ctx, m, all))
			}
		}
		return err
	})
}

// Stop ends every local node of a state folder, and keeps its disk.
func Stop(ctx context.Context, dir state.Dir) error {
	all, err := machines(dir)
	for _, m := range all {
		err = errors.Join(err, m.stop(ctx, dir))
	}
	return err
}

// Process is a local node that runs.
type Process struct {
	PID     int
	Cluster string
}

// Processes lists them.
func Processes(dir state.Dir) (running []Process) {
	all, _ := machines(dir) // the provider logs one that cannot be read
	for _, m := range all {
		if pid := m.pid(dir); pid > 0 {
			running = append(running, Process{pid, m.Request.Cluster})
		}
	}
	return running
}

func (m *machine) pid(dir state.Dir) int {
	pid, _, _ := proclock.Holder(folder(dir, m.Request.Name, lockFile))
	return pid
}
