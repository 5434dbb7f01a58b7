// Package seccomp restricts a process to an allow list of system calls.
//
// The list is Docker's default profile for a container without capabilities, from github.com/moby/profiles. A call
// that is not on it fails with EPERM. A call that is newer than the profile fails with ENOSYS, so that a C library
// falls back to an older one. A call of another ABI, such as the 32-bit one, kills the process.
package seccomp

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/elastic/go-seccomp-bpf/arch"
	profiles "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Apply filters the calls of every thread of this process, and of the processes that it starts. It also denies the
// named calls. The process must have no_new_privs.
func Apply(deny ...string) error {
	program, err := filterFor(runtime.GOARCH, deny)
	if err != nil {
		return fmt.Errorf("build the seccomp filter: %w", err)
	}
	if err := load(program); err != nil {
		return fmt.Errorf("load the seccomp filter: %w", err)
	}
	return nil
}

func filterFor(goarch string, deny []string) ([]bpf.Instruction, error) {
	abi, err := arch.GetInfo(goarch)
	if err != nil {
		return nil, err
	}
	profile, err := profiles.GetDefaultProfile(&specs.Spec{
		Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{}},
	})
	if err != nil {
		return nil, err
	}
	// The first rule that matches decides.
	denied := specs.LinuxSyscall{Names: deny, Action: specs.ActErrno}
	return compile(abi, slices.Insert(profile.Syscalls, 0, denied))
}

func load(program []bpf.Instruction) error {
	raw, err := bpf.Assemble(program)
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, in := range raw {
		filter[i] = unix.SockFilter{Code: in.Op, Jt: in.Jt, Jf: in.Jf, K: in.K}
	}
	header := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]} //nolint:gosec // it has under a thousand
	const allThreads = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, allThreads,
		uintptr(unsafe.Pointer(&header))) //nolint:gosec // x/sys has no wrapper for this call
	if errno != 0 {
		return errno
	}
	return nil
}
