package stack

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"testing"
)

// ProcField returns the first word of a field of /proc/PID/status, or "" if the process has gone.
func ProcField(pid int, name string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if match := regexp.MustCompile(`(?m)^` + name + `:\s+(\S+)`).FindSubmatch(status); match != nil {
		return string(match[1])
	}
	return ""
}

// Alive is false for a zombie too: not every machine's process 1 reaps.
func Alive(pid int) bool {
	state := ProcField(pid, "State")
	return state != "" && state != "Z" && state != "X"
}

// Family returns a cluster's processes: its keeper, its sandbox's process 1, and its k3s.
func (in *Instance) Family(t *testing.T, id string) []int {
	t.Helper()
	slot := in.PID(t, "slot", id)
	sandbox, err := strconv.Atoi(ProcField(slot, "PPid"))
	Must(t, err)
	return []int{in.PID(t, "keeper", id), sandbox, slot}
}

// Mentioning returns the processes whose command lines hold text.
func Mentioning(t *testing.T, text string) []int {
	t.Helper()
	entries, err := os.ReadDir("/proc")
	Must(t, err)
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
	Must(t, syscall.Kill(pid, syscall.SIGKILL))
	Eventually(t, "a killed process to end", func() error { return Holds(!Alive(pid), "%d runs", pid) })
}

// Freeze stops a process of the test's own instance, where "up" would restart a killed one at once.
func Freeze(t *testing.T, pid int) (thaw func()) {
	t.Helper()
	process, err := os.FindProcess(pid)
	Must(t, err)
	Must(t, process.Signal(syscall.SIGSTOP))
	thaw = func() { _ = process.Signal(syscall.SIGCONT) } // it may have been killed since
	t.Cleanup(thaw)
	return thaw
}
