package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/files/logfile"
	"slipway.dev/slipway/pkg/internal/state"
)

// initName is the program name under which slipway is a node's init process.
const initName = "slipway-node"

// The file descriptors that the init process inherits from the driver.
const (
	lockFD   = 3
	bridgeFD = 4 // the network namespace of the cluster's bridge
	statusFD = 5 // a pipe for statusStarted, or for the reason why the node did not start
)

const (
	statusStarted     = "started"
	agentRestartDelay = 2 * time.Second
)

// Init takes over a process that was started as a local node's init process or CNI plugin, and then never returns. In
// any other process, it returns at once.
func Init() {
	switch filepath.Base(os.Args[0]) {
	case initName:
		status := os.NewFile(statusFD, "status")
		fmt.Fprint(status, runInit(status))
		os.Exit(1)
	case cniName:
		fmt.Fprintln(os.Stderr, runCNI())
		os.Exit(1)
	}
}

// runInit is process 1 of a node: it sets the node up, and runs k3s agent. It returns only if it fails.
func runInit(status *os.File) error {
	for _, fd := range []int{lockFD, bridgeFD, statusFD} {
		unix.CloseOnExec(fd)
	}
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil || os.Getpid() != 1 {
		return errors.New("a node is started by the local driver")
	}
	m, err := state.Read[machine](machineFile)
	if err != nil {
		return err
	}

	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	defer context.AfterFunc(terminated, func() { os.Exit(0) })()

	for _, c := range m.Cgroups {
		if err := c.enter(); err != nil {
			return err
		}
	}
	return onOwnThread(func() error {
		if err := m.setUp(); err != nil {
			return err
		}
		fmt.Fprint(status, statusStarted)
		status.Close()
		return m.runAgent()
	})
}

// setUp moves this thread into new network and cgroup namespaces, and prepares all of the node's namespaces for k3s.
func (m *machine) setUp() error {
	if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWCGROUP); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(m.Request.Name)); err != nil {
		return err
	}
	for _, step := range []func() error{m.mountDisk, m.mountKernel, m.joinBridge, m.writeAgentFiles, m.startProxies} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// runAgent starts k3s from this thread, and so in the node's network, and starts it again whenever it exits.
func (m *machine) runAgent() error {
	logReader, logWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(logfile.New(logFile, logfile.Retention{MaxSizeMB: 5, MaxBackups: 1}), logReader)
	}()

	attr := &os.ProcAttr{
		Dir: "/", Env: []string{"PATH=" + binDir, "HOME=/tmp"}, Files: []*os.File{os.Stdin, logWriter, logWriter},
	}
	if !m.Offline {
		attr.Env = append(attr.Env,
			"CONTAINERD_HTTP_PROXY=http://"+pullProxy,
			"CONTAINERD_HTTPS_PROXY=http://"+pullProxy,
			"CONTAINERD_NO_PROXY="+m.Server.Addr().String())
	}
	for {
		agent, err := os.StartProcess(binDir+"/k3s", []string{"k3s", "agent"}, attr)
		if err != nil {
			fmt.Fprintln(logWriter, err)
			return err
		}
		for exited := 0; exited != agent.Pid; { // as process 1, this also reaps the node's orphans
			exited, _ = unix.Wait4(-1, nil, 0, nil)
		}
		_ = agent.Release() // it cannot fail on Linux
		time.Sleep(agentRestartDelay)
	}
}
