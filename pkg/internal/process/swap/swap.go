// Package swap moves the memory of processes to the host's swap space, and back.
package swap

import (
	"context"
	"fmt"
	"os"
	"strings"
	"unsafe"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/cap"
)

// chunkBytes is how much one system call covers. A call cannot be interrupted, and takes milliseconds.
const chunkBytes = 4 << 20

// Size returns the size of the host's swap space, and how much of it is free, in bytes.
func Size() (total, free int64) {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // It fails only for a bad address.
	unit := int64(info.Unit)
	return int64(info.Totalswap) * unit, int64(info.Freeswap) * unit //nolint:gosec // both are far below the maximum
}

// MayPageOut reports whether this process has the capability that PageOut needs.
func MayPageOut() bool {
	has, err := cap.GetProc().GetFlag(cap.Effective, cap.SYS_NICE)
	return has && err == nil
}

// PageOut writes a process's private memory to the swap space, as far as there is room. The process gets each page
// back when it next uses it. PageOut needs CAP_SYS_NICE, and Linux 5.10.
func PageOut(ctx context.Context, pid int) error { return adviseAll(ctx, pid, unix.MADV_PAGEOUT) }

// PageIn starts to read back all that PageOut has written. It reads in large requests. That takes less than half as
// long as the page faults for just the quarter of its memory that k3s uses at a thaw.
func PageIn(ctx context.Context, pid int) error { return adviseAll(ctx, pid, unix.MADV_WILLNEED) }

// adviseAll applies an advice of madvise to each private, writable mapping of a process.
func adviseAll(ctx context.Context, pid int, advice uintptr) error {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(pidfd)
	process, err := procfs.NewProc(pid)
	if err != nil {
		return err
	}
	mappings, err := process.ProcMaps()
	if err != nil {
		return err
	}
	for _, mapping := range mappings {
		isKernels := strings.HasPrefix(mapping.Pathname, "[v") // such as [vvar]
		if !mapping.Perms.Write || !mapping.Perms.Private || isKernels {
			continue
		}
		for start := mapping.StartAddr; start < mapping.EndAddr && ctx.Err() == nil; start += chunkBytes {
			chunk := unix.RemoteIovec{Base: start, Len: int(min(chunkBytes, mapping.EndAddr-start))}
			// ENOMEM means that the process has unmapped the range since.
			if errno := advise(pidfd, &chunk, advice); errno != 0 && errno != unix.ENOMEM {
				return fmt.Errorf("process_madvise on %d: %w", pid, errno)
			}
		}
	}
	return ctx.Err()
}

// advise calls process_madvise, for which package unix has no wrapper.
func advise(pidfd int, chunk *unix.RemoteIovec, advice uintptr) unix.Errno {
	_, _, errno := unix.Syscall6(unix.SYS_PROCESS_MADVISE, uintptr(pidfd),
		uintptr(unsafe.Pointer(chunk)), 1, advice, 0, 0) //nolint:gosec // the kernel only reads the vector
	return errno
}
