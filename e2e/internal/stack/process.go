package stack

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
)

// ProcField returns the first word of a field of /proc/PID/status, or "" if the process has gone.
func ProcField(pid int, name string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if match := regexp.MustCompile(`(?m)^` + name + `:\s+(\S+)`).FindSubmatch(status); match != nil {
		return string(match[1])
	}
	return ""
}

// Alive reports whether a process is running. A zombie is not, because process 1 does not reap on every machine.
func Alive(pid int) bool {
	state := ProcField(pid, "State")
	return state != "" && state != "Z" && state != "X"
}

// ClusterPIDs returns a cluster's processes: its keeper, its sandbox's process 1, and its k3s.
func (in *Instance) ClusterPIDs(t *testing.T, id string) []int {
	t.Helper()
	slot := in.PID(t, "slot", id)
	sandbox, err := strconv.Atoi(ProcField(slot, "PPid"))
	require.NoError(t, err)
	return []int{in.PID(t, "keeper", id), sandbox, slot}
}

// ProcessesMatching returns the processes whose command lines contain text.
func ProcessesMatching(t *testing.T, text string) []int {
	t.Helper()
	entries, err := os.ReadDir("/proc")
	require.NoError(t, err)
	var pids []int
	for _, entry := range entries {
		line, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
		if pid, err := strconv.Atoi(entry.Name()); err == nil && bytes.Contains(line, []byte(text)) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Kill sends SIGKILL to a process of the test's own instance, and waits for it to end.
func Kill(t *testing.T, pid int) {
	t.Helper()
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	WaitForExit(t, pid)
}

// WaitForExit waits until none of the processes is running.
func WaitForExit(t *testing.T, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		Eventually(t, "a process to exit", func() error { return Expect(!Alive(pid), "%d is running", pid) })
	}
}

// Freeze sends SIGSTOP to a process of the test's own instance. Use it for an outage, because "up" restarts a killed
// process at once.
func Freeze(t *testing.T, pid int) (thaw func()) {
	t.Helper()
	process, err := os.FindProcess(pid)
	require.NoError(t, err)
	require.NoError(t, process.Signal(syscall.SIGSTOP))
	thaw = func() { _ = process.Signal(syscall.SIGCONT) } // it may have been killed since
	t.Cleanup(thaw)
	return thaw
}

// CPUTime returns how long the processes' threads have run, to the nanosecond.
func CPUTime(t *testing.T, pids ...int) (sum time.Duration) {
	t.Helper()
	for _, pid := range pids {
		threads, err := procfs.AllThreads(pid)
		require.NoError(t, err)
		for _, thread := range threads {
			stat, _ := thread.Schedstat() // the thread may have ended
			sum += time.Duration(stat.RunningNanoseconds)
		}
	}
	return sum
}
