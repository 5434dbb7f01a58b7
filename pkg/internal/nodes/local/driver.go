// Package local is the driver whose machines are namespaces of this host. It needs root, and whoever can run a pod on
// such a node is root of the host.
//
// A machine is a folder and, while it runs, an init process with k3s agent under it. A cluster's nodes share a bridge,
// in a network namespace that only they hold open. The host's own network is not changed: the init process stays in
// it, relays the node's connections to the front, and proxies its image pulls.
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

	"k8s.io/apimachinery/pkg/util/validation"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

// Driver implements driver.Driver.
type Driver struct {
	Dir state.Dir
	// Executable is the slipway binary.
	Executable string
	// Offline keeps the nodes from pulling images.
	Offline bool
	// EgressAllow lists the private ranges from which the nodes may pull images.
	EgressAllow []netip.Prefix
}

// lock keeps other processes from changing the machines.
func (d Driver) lock(ctx context.Context) (io.Closer, error) {
	return proclock.Acquire(ctx, d.Dir.LockFile(state.RoleNode))
}

// validateName keeps a machine's name safe to use as the name of a folder.
func validateName(name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("the name %q is not a DNS label", name)
	}
	return nil
}

// Create implements driver.Driver. It writes the files of the user data, but does not run its commands. It runs the
// host's copy of the k3s version that the commands would install.
func (d Driver) Create(ctx context.Context, request driver.Request, userData string) (driver.Machine, error) {
	m, err := d.newMachine(ctx, request, userData)
	if err != nil {
		return driver.Machine{}, err
	}
	err = d.add(ctx, m)
	return m.describe(), err
}

func (d Driver) newMachine(ctx context.Context, request driver.Request, userData string) (*machine, error) {
	data, err := join.Parse(userData)
	if err = errors.Join(err, validateName(request.Name)); err != nil {
		return nil, err
	}
	host, err := state.Read[state.Host](d.Dir.HostFile())
	if err != nil {
		return nil, err
	}
	m := &machine{
		Request: request, Front: host.PublicHost, Files: data.Files, OwnPause: data.Agent.PauseImage == "",
		Offline: d.Offline, EgressAllow: d.EgressAllow,
	}
	if m.Server, err = netip.ParseAddrPort(strings.TrimPrefix(data.Agent.Server, "https://")); err != nil {
		return nil, fmt.Errorf("the user data's server: %w", err)
	}

	if m.Programs, err = resolvePrograms(ctx, io.Discard); err != nil {
		return nil, err
	}
	k3s := d.Dir.Path("k3s", url.PathEscape(data.Version), "k3s")
	if !fileinfo.Exists(k3s) {
		return nil, fmt.Errorf("this host has no k3s %s", data.Version)
	}
	m.Programs["k3s"], m.Programs["containerd"] = k3s, k3s
	return m, nil
}

// add gives a new machine its address and its folder, and starts it.
func (d Driver) add(ctx context.Context, m *machine) error {
	lock, err := d.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()

	others, err := listMachines(d.Dir)
	if err != nil {
		return err
	}
	name := m.Request.Name
	if slices.ContainsFunc(others, func(other *machine) bool { return other.Request.Name == name }) {
		return fmt.Errorf("there is a local node %s already", name)
	}
	m.Address = freeAddress(others)
	if err := os.MkdirAll(d.Dir.Path(machinesDir, name), 0o700); err != nil {
		return err
	}
	return d.start(ctx, m, others)
}

// start saves a machine's file and starts its init process. It returns when that has set up the namespaces.
func (d Driver) start(ctx context.Context, m *machine, others []*machine) (err error) {
	dir := d.Dir.Path(machinesDir, m.Request.Name)
	m.Programs[cniName] = d.Executable
	if m.Cgroups, err = nodeCgroups("slipway-node-" + m.Request.Name + "-" + m.Address.String()); err != nil {
		return err
	}
	if err := state.Write(filepath.Join(dir, machineFile), m); err != nil {
		return err
	}

	lock, err := proclock.TryAcquire(m.lockPath(d.Dir))
	if err != nil {
		return err
	}
	defer lock.Close()
	bridge, err := bridgeNamespace(d.Dir, m, others)
	if err != nil {
		return fmt.Errorf("create the nodes' network: %w", err)
	}
	defer bridge.Close()
	statusReader, statusWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer statusReader.Close()

	cmd := &exec.Cmd{
		Path: d.Executable, Args: []string{initName, m.Request.Name}, Dir: dir, Env: []string{},
		ExtraFiles: []*os.File{lock.File, bridge, statusWriter}, // lockFD, bridgeFD and statusFD
		SysProcAttr: &syscall.SysProcAttr{
			Setsid:     true,
			Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		},
	}
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	statusWriter.Close()
	if err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // only to reap it

	// The init process exits unless it gets this line, so no node runs whose process id has not been recorded.
	if err := lock.SetPID(cmd.Process.Pid); err == nil {
		_, _ = io.WriteString(stdin, "\n") // a failure shows in the status
	}
	stdin.Close()
	defer context.AfterFunc(ctx, func() { statusReader.Close() })()
	if status, err := io.ReadAll(statusReader); string(status) != statusStarted {
		return fmt.Errorf("start the node: %w", errors.Join(errors.New(string(status)), err))
	}
	return nil
}

// Destroy implements driver.Driver.
func (d Driver) Destroy(ctx context.Context, request driver.Request) error {
	if err := validateName(request.Name); err != nil {
		return err
	}
	// Stopping a machine and removing its disk can take long, so that is done before the host's lock is taken. It is
	// repeated under the lock, because Resume may have started the machine again.
	dir := d.Dir.Path(machinesDir, request.Name)
	if err := d.stopAndEmpty(ctx, dir); err != nil {
		return err
	}
	lock, err := d.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := d.stopAndEmpty(ctx, dir); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// stopAndEmpty stops the machine in a folder, and removes its files. It leaves machineFile, so that the machine stays
// listed until nothing else of it is left.
func (d Driver) stopAndEmpty(ctx context.Context, dir string) error {
	m, err := state.Read[machine](filepath.Join(dir, machineFile))
	if err == nil {
		err = m.stop(ctx, d.Dir)
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}

	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() == machineFile {
			continue
		}
		if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// List implements driver.Driver.
func (d Driver) List(_ context.Context, request driver.Request) ([]driver.Machine, error) {
	all, err := listMachines(d.Dir)
	listed := []driver.Machine{}
	for _, m := range all {
		if m.Request.Owner == request.Owner && m.Request.Class == request.Class {
			listed = append(listed, m.describe())
		}
	}
	return listed, err
}

// Resume starts the machines that are not running, as after Stop or a reboot.
func (d Driver) Resume(ctx context.Context) error {
	lock, err := d.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()

	all, err := listMachines(d.Dir)
	for _, m := range all {
		if m.pid(d.Dir) == 0 {
			err = errors.Join(err, m.stop(ctx, d.Dir), d.start(ctx, m, all))
		}
	}
	return err
}
