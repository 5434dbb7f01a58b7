package stack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// daemon is a long-running command of slipway that a test has started. A nil daemon is one that has never run.
type daemon struct {
	*os.Process
	cmd    *exec.Cmd
	exited chan struct{}
}

// startDaemon appends the command's output to logFile. The daemon outlives the test that starts it, so that a subtest
// can restart a process of its parent's host.
func startDaemon(t *testing.T, command Command, logFile string) *daemon {
	t.Helper()
	log, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(t, err)
	defer log.Close()

	cmd := command.Cmd(context.WithoutCancel(t.Context()))
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, command.netns.do(cmd.Start))

	d := &daemon{cmd.Process, cmd, make(chan struct{})}
	go func() {
		defer close(d.exited)
		_ = cmd.Wait() // stop checks the exit code
	}()
	return d
}

func (d *daemon) running() bool {
	if d == nil {
		return false
	}
	select {
	case <-d.exited:
		return false
	default:
		return true
	}
}

func (d *daemon) wait() {
	if d != nil {
		<-d.exited
	}
}

// stop sends SIGTERM, and returns an error unless the daemon exits with code 0.
func (d *daemon) stop() error {
	if d == nil {
		return nil
	}
	_ = d.Signal(syscall.SIGTERM) // if it has already exited, its exit code says why
	return d.waitForSuccess()
}

func (d *daemon) waitForSuccess() error {
	select {
	case <-d.exited:
		return Expect(d.cmd.ProcessState.Success(), "the %s exited with %s", d.cmd.Args[1], d.cmd.ProcessState)
	case <-time.After(Timeout):
		return fmt.Errorf("timed out waiting for the %s to exit", d.cmd.Args[1])
	}
}

// logTail returns the end of a log file, or nothing if the file cannot be read.
func logTail(path string) []byte {
	log, _ := os.ReadFile(path)
	return log[max(0, len(log)-4000):]
}
