package stack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// daemon is a command of slipway that runs in a host's namespace. A nil one has never run.
type daemon struct {
	*os.Process
	cmd   *exec.Cmd
	ended chan struct{}
}

func startDaemon(t *testing.T, space *namespace, logFile string, args []string) *daemon {
	t.Helper()
	log, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	Must(t, err)
	defer log.Close()
	cmd := Slipway(args...).Cmd(context.WithoutCancel(t.Context()))
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	Must(t, space.do(cmd.Start))
	d := &daemon{cmd.Process, cmd, make(chan struct{})}
	go func() {
		defer close(d.ended)
		_ = cmd.Wait() // stop looks at how it ended
	}()
	return d
}

func (d *daemon) runs() bool {
	if d == nil {
		return false
	}
	select {
	case <-d.ended:
		return false
	default:
		return true
	}
}

func (d *daemon) wait() {
	if d != nil {
		<-d.ended
	}
}

func (d *daemon) stop() error {
	if err := d.Signal(syscall.SIGTERM); err != nil {
		return fmt.Errorf("stop the %s: %w", d.cmd.Args[1], err)
	}
	select {
	case <-d.ended:
		return Holds(d.cmd.ProcessState.Success(), "the %s ended with %s", d.cmd.Args[1], d.cmd.ProcessState)
	case <-time.After(Patience):
		return fmt.Errorf("waited in vain for the %s to end", d.cmd.Args[1])
	}
}

// pids returns the processes that are in the namespace, and their descendants, as a sandbox has a namespace
// of its own. Parents alone would not do: a keeper outlives the provider that started it.
func (n *namespace) pids(t *testing.T) (pids []int) {
	t.Helper()
	ours, err := os.Readlink(fmt.Sprint("/proc/self/fd/", int(n.handle)))
	Must(t, err)
	entries, err := os.ReadDir("/proc")
	Must(t, err)
	outside := map[string][]int{} // by parent
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() { // a thread of the test may be in there for a moment
			continue
		}
		if theirs, _ := os.Readlink(filepath.Join("/proc", entry.Name(), "ns", "net")); theirs == ours {
			pids = append(pids, pid)
		} else {
			parent := ProcField(pid, "PPid")
			outside[parent] = append(outside[parent], pid)
		}
	}
	for i := 0; i < len(pids); i++ {
		pids = append(pids, outside[strconv.Itoa(pids[i])]...)
	}
	return pids
}

// freeze stops those processes, and looks again until none has started another meanwhile.
func (n *namespace) freeze(t *testing.T) map[int]*os.Process {
	t.Helper()
	stopped := map[int]*os.Process{}
	for before := -1; len(stopped) > before; {
		before = len(stopped)
		for _, pid := range n.pids(t) {
			if stopped[pid] == nil {
				process, err := os.FindProcess(pid)
				Must(t, err)
				stopped[pid] = process
			}
		}
		signalAll(stopped, syscall.SIGSTOP)
		// One that is in D may stay there, waiting for a stopped child of vfork.
		awaitAll(t, "to stop", stopped, func(pid int) bool { return !strings.ContainsAny(ProcField(pid, "State"), "RS") })
	}
	return stopped
}

func (n *namespace) kill(t *testing.T) {
	t.Helper()
	processes := n.freeze(t)
	signalAll(processes, syscall.SIGKILL)
	// A process is a zombie when its first thread has ended, but holds its locks until its last has.
	awaitAll(t, "to end", processes, func(pid int) bool {
		threads := ProcField(pid, "Threads")
		return !Alive(pid) && (threads == "" || threads == "1")
	})
}

func signalAll(processes map[int]*os.Process, signal syscall.Signal) {
	for _, process := range processes {
		_ = process.Signal(signal) // it may have ended
	}
}

// awaitAll works in a cleanup too, where Eventually does not.
func awaitAll(t *testing.T, what string, processes map[int]*os.Process, done func(pid int) bool) {
	t.Helper()
	for pid := range processes {
		if wait.PollUntilContextTimeout(context.WithoutCancel(t.Context()), 5*time.Millisecond, Patience, true, func(context.Context) (bool, error) {
			return done(pid), nil
		}) != nil {
			t.Fatalf("waited in vain for the process %d %s", pid, what)
		}
	}
}
