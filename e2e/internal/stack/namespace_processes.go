package stack

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// pids returns the processes that are in the namespace, and their descendants, because a sandbox has its own
// namespace. Following parents alone is not enough, because a keeper outlives the provider that started it.
func (n *namespace) pids(t *testing.T) (pids []int) {
	t.Helper()
	ours, err := os.Readlink(fmt.Sprint("/proc/self/fd/", int(n.handle)))
	require.NoError(t, err)
	entries, err := os.ReadDir("/proc")
	require.NoError(t, err)
	outside := map[string][]int{} // by parent
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() { // a thread of the test may be in the namespace for a moment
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

// freeze sends SIGSTOP to the namespace's processes, and repeats that until no new process has appeared.
func (n *namespace) freeze(t *testing.T) map[int]*os.Process {
	t.Helper()
	stopped := map[int]*os.Process{}
	for before := -1; len(stopped) > before; {
		before = len(stopped)
		for _, pid := range n.pids(t) {
			if stopped[pid] == nil {
				process, err := os.FindProcess(pid)
				require.NoError(t, err)
				stopped[pid] = process
			}
		}
		signalAll(stopped, syscall.SIGSTOP)
		// A process in the state D may stay there, waiting for a stopped child of vfork.
		waitForAll(t, "to stop", stopped, func(pid int) bool {
			return !strings.ContainsAny(ProcField(pid, "State"), "RS") || isInFreezer(pid)
		})
	}
	return stopped
}

// isInFreezer reports whether a process sleeps on with a SIGSTOP pending, which only the cgroup freezer makes it do.
func isInFreezer(pid int) bool {
	pending, _ := strconv.ParseUint(ProcField(pid, "ShdPnd"), 16, 64)
	return pending&(1<<(syscall.SIGSTOP-1)) != 0 && strings.HasPrefix(ProcField(pid, "State"), "S")
}

func (n *namespace) kill(t *testing.T) {
	t.Helper()
	processes := n.freeze(t)
	signalAll(processes, syscall.SIGKILL)
	// A process is a zombie when its first thread has exited, but holds its locks until its last thread exits.
	waitForAll(t, "to end", processes, func(pid int) bool {
		threads := ProcField(pid, "Threads")
		return !Alive(pid) && (threads == "" || threads == "1")
	})
}

func signalAll(processes map[int]*os.Process, signal syscall.Signal) {
	for _, process := range processes {
		_ = process.Signal(signal) // it may have ended
	}
}

// waitForAll waits until done is true for each process.
func waitForAll(t *testing.T, what string, processes map[int]*os.Process, done func(pid int) bool) {
	t.Helper()
	for pid := range processes {
		EventuallyFast(t, "a process "+what, func() error {
			return Expect(done(pid), "%d has the state %s", pid, ProcField(pid, "State"))
		})
	}
}
