package sandbox

import (
	"fmt"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/seccomp"
)

// OOMScoreAdj is the oom_score_adj of a sandbox's processes. It is the highest, so the kernel kills them first.
const OOMScoreAdj = 1000

// scratchOptions bound each of the two folders that a program can write. Their content counts as its memory.
const scratchOptions = "mode=0700,size=16m,nr_inodes=1024"

// deniedCalls are allowed in a container, but are of no use to k3s or External Secrets.
var deniedCalls = []string{
	// The caller finds a sandbox's processes by their session, and the scheduler may give each session a share.
	"setsid",
	// These hold memory that belongs to no process, which only a cgroup would count.
	"memfd_create", "memfd_secret", "shmget", "msgget", "semget", "mq_open",
	// This flushes every disk of the host.
	"sync",
	"ptrace", "process_vm_readv", "process_vm_writev",
}

// MaxTasks returns how many processes and threads a sandbox may have. A Go program has a thread for each processor.
func MaxTasks() int { return max(512, 4*runtime.NumCPU()) }

// LimitsTasks reports whether this kernel can enforce MaxTasks. Before Linux 5.14, RLIMIT_NPROC counted all the
// processes of a user, and not those in one user namespace.
func LimitsTasks() bool { return isAtLeast(sysctl("kernel.osrelease"), 5, 14) }

func isAtLeast(release string, major, minor int) bool {
	var hasMajor, hasMinor int
	_, _ = fmt.Sscanf(release, "%d.%d", &hasMajor, &hasMinor) // an unreadable release counts as old
	return hasMajor > major || hasMajor == major && hasMinor >= minor
}

// raiseOOMScore applies OOMScoreAdj to process 1, before it starts the program.
func raiseOOMScore(pid int) error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte(strconv.Itoa(OOMScoreAdj)), 0)
}

// restrict applies the limits that process 1 passes on to the program.
func restrict(limitTasks bool) error {
	// The host may pipe a core dump to a program that stores it.
	if err := lowerLimit(unix.RLIMIT_CORE, 0); err != nil {
		return fmt.Errorf("turn off core dumps: %w", err)
	}
	if limitTasks {
		if err := lowerLimit(unix.RLIMIT_NPROC, uint64(MaxTasks())); err != nil { //nolint:gosec // it is positive
			return fmt.Errorf("limit the number of processes: %w", err)
		}
	}
	return seccomp.Apply(deniedCalls...)
}

func lowerLimit(resource int, value uint64) error {
	var current unix.Rlimit
	if err := unix.Getrlimit(resource, &current); err != nil {
		return err
	}
	value = min(value, current.Max)
	return unix.Setrlimit(resource, &unix.Rlimit{Cur: value, Max: value})
}
