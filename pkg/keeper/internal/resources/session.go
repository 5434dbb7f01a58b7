package resources

import (
	"log/slog"
	"os"
	"strconv"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/sandbox"
)

// sessionPIDs returns this process, and then the others of the session that it leads. No process of a sandbox can leave
// that session.
func sessionPIDs() []int {
	self := os.Getpid()
	pids := []int{self}
	dir, err := os.Open("/proc")
	if err != nil {
		return pids // no sandbox starts without it
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil && pid != self {
			if session, _ := unix.Getsid(pid); session == self {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// killIfOver kills one process if the session uses more memory than limit, and reports whether it has.
func killIfOver(limit int64) bool {
	bytesByPID := map[int]int64{}
	for _, pid := range sessionPIDs() {
		bytesByPID[pid] = privateBytes(pid)
	}
	victim := chooseVictim(bytesByPID, os.Getpid(), limit)
	if victim == 0 {
		return false
	}
	slog.Error("killing a process, because the cluster is over its memory limit",
		"pid", victim, "megabytes", bytesByPID[victim]>>20)
	return unix.Kill(victim, unix.SIGKILL) == nil
}

// chooseVictim returns the process that the kernel would kill in a cgroup with this limit, or 0 if all fit. The kernel
// adds a thousandth of the limit to a process's size for each point of its oom_score_adj.
func chooseVictim(bytesByPID map[int]int64, keeper int, limit int64) (victim int) {
	var total, worst int64
	for pid, size := range bytesByPID {
		total += size
		score := size + limit*sandbox.OOMScoreAdj/1000
		if pid == keeper {
			score = size + limit*keeperOOMScoreAdj/1000
		}
		if score > worst {
			victim, worst = pid, score
		}
	}
	if total <= limit {
		return 0
	}
	return victim
}

// privateBytes leaves out the pages of binaries, which all clusters share. It is 0 for a process that has exited.
func privateBytes(pid int) int64 {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	status, _ := process.NewStatus()
	return int64(status.RssAnon + status.RssShmem + status.VmSwap) //nolint:gosec // it is far below the maximum
}

// residentBytes returns the part of the processes' private memory that is neither paged out nor a file.
func residentBytes(pids []int) (sum int64) {
	for _, pid := range pids {
		if process, err := procfs.NewProc(pid); err == nil {
			status, _ := process.NewStatus()
			sum += int64(status.RssAnon) //nolint:gosec // it is far below the maximum
		}
	}
	return sum
}
