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

const (
	initName = "slipway-node"
	// What process 1 inherits. It writes started to the last, or why it has not.
	lockFD, bridgeFD, verdictFD = 3, 4, 5
	started                     = "started"
	restartPause                = 2 * time.Second
)

// Init never returns in a process that is a part of a local node, and returns at once in any other.
func Init() {
	switch filepath.Base(os.Args[0]) {
	case initName:
		verdict := os.NewFile(verdictFD, "verdict")
		fmt.Fprint(verdict, runInit(verdict))
		os.Exit(1)
	case cniName:
		fmt.Fprintln(os.Stderr, runCNI())
		os.Exit(1)
	}
}

func runInit(verdict *os.File) error {
	for _, fd := range []int{lockFD, bridgeFD, verdictFD} {
		unix.CloseOnExec(fd)
	}
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil || os.Getpid() != 1 {
		return errors.New("a node is started by the local driver")
	}
	m, err := state.Read[machine](machineFile)
	if err != nil {
		return err
	}
	end := make(chan os.Signal, 1)
	signal.Notify(end, syscall.SIGTERM)
	go func() {
		<-end
		os.Exit(0)
	}()
	for _, h := range m.Cgroups {
		if err := h.enter(); err != nil {
			return err
		}
	}
	return onOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWCGROUP); err != nil {
			return err
		}
		for _, step := range []func() error{
			func() error { return unix.Sethostname([]byte(m.Request.Name)) },
			m.mountDisk, m.mountKernel, m.connect, m.configure,
			func() error { return m.openDoors(context.Background()) },
		} {
			if err := step(); err != nil {
				return err
			}
		}
		fmt.Fprint(verdict, started)
		verdict.Close()
		return m.runAgent()
	})
}

// runAgent starts k3s from this thread, and so in the node's network, and again whenever it ends.
func (m *machine) runAgent() error {
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	go func() { _, _ = io.Copy(logfile.New(logFile, logfile.Retention{MaxSizeMB: 5, MaxBackups: 1}), output) }()
	env := []string{"PATH=" + binDir, "HOME=/tmp"}
	if !m.Offline {
		env = append(env, "CONTAINERD_HTTP_PROXY=http://"+pullProxy, "CONTAINERD_HTTPS_PROXY=http://"+pullProxy, "CONTAINERD_NO_PROXY="+m.Server.Addr().String())
	}
	for {
		agent, err := os.StartProcess(binDir+"/k3s", []string{"k3s", "agent"}, &os.ProcAttr{Dir: "/", Env: env, Files: []*os.File{os.Stdin, input, input}})
		if err != nil {
			fmt.Fprintln(input, err)
			return err
		}
		for ended := 0; ended != agent.Pid; { // process 1 reaps the node's orphans too
			ended, _ = unix.Wait4(-1, nil, 0, nil)
		}
		_ = agent.Release() // it cannot fail on Linux
		time.Sleep(restartPause)
	}
}
