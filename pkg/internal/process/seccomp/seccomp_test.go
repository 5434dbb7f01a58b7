package seccomp

import (
	"encoding/binary"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	allowed = unix.SECCOMP_RET_ALLOW
	denied  = unix.SECCOMP_RET_ERRNO | int(unix.EPERM)
	unknown = unix.SECCOMP_RET_ERRNO | int(unix.ENOSYS)
)

// TestVerdicts runs each filter in an interpreter, so that it covers both architectures on any host. The tests of
// package sandbox run one in the kernel.
func TestVerdicts(t *testing.T) {
	for goarch, abi := range map[string]*arch.Info{"amd64": arch.X86_64, "arm64": arch.AARCH64} {
		program, err := filterFor(goarch, []string{"setsid"})
		require.NoError(t, err)
		vm, err := bpf.NewVM(program)
		require.NoError(t, err)
		run := func(id arch.AuditArch, number int, arg uint64) int {
			var data []byte
			for _, word := range []uint32{uint32(number), uint32(id), 0, 0, uint32(arg), uint32(arg >> 32)} {
				data = binary.BigEndian.AppendUint32(data, word) // the interpreter reads in network order
			}
			verdict, err := vm.Run(data)
			require.NoError(t, err)
			return verdict
		}

		for _, test := range []struct {
			call string
			arg  uint64
			want int
		}{
			{"read", 0, allowed},
			{"writev", 0, allowed},
			{"setsid", 0, denied},
			{"keyctl", 0, denied},
			{"bpf", 0, denied},
			{"io_uring_setup", 0, denied},
			{"unshare", 0, denied},
			{"clone", unix.CLONE_VM | unix.CLONE_THREAD, allowed},
			{"clone", unix.CLONE_VM | unix.CLONE_NEWUSER, denied},
			{"clone3", 0, unknown},
			{"socket", unix.AF_UNIX, allowed},
			{"socket", unix.AF_INET6, allowed},
			{"socket", unix.AF_ALG, denied},
			{"socket", unix.AF_VSOCK, denied},
			{"socket", 1<<32 | unix.AF_INET, denied},
			{"socket", uint64(abi.SyscallNames["clone"]), denied},
		} {
			require.Contains(t, abi.SyscallNames, test.call)
			require.Equal(t, test.want, run(abi.ID, abi.SyscallNames[test.call], test.arg), "%s: %v", goarch, test)
		}
		read := abi.SyscallNames["read"]
		require.Equal(t, unknown, run(abi.ID, 1000, 0), "a future call")
		require.Equal(t, unknown, run(abi.ID, arch.X32.SeccompMask|read, 0), "a call of x32")
		require.Equal(t, unix.SECCOMP_RET_KILL_PROCESS, run(arch.I386.ID, read, 0), "a call of another ABI")
	}
}

// A newer profile may have such rules. Ignoring a part of one could allow more than the profile does.
func TestARuleThatCannotBeExpressedIsRefused(t *testing.T) {
	equal := specs.LinuxSeccompArg{Op: specs.OpEqualTo}
	for name, rule := range map[string]specs.LinuxSyscall{
		"another action":   {Action: specs.ActTrace},
		"another operator": {Action: specs.ActAllow, Args: []specs.LinuxSeccompArg{{Op: specs.OpNotEqual}}},
		"two conditions":   {Action: specs.ActAllow, Args: []specs.LinuxSeccompArg{equal, equal}},
		"a wide value":     {Action: specs.ActAllow, Args: []specs.LinuxSeccompArg{{Op: equal.Op, Value: 1 << 32}}},
		"a mask with bits": {Action: specs.ActAllow, Args: []specs.LinuxSeccompArg{{Op: equal.Op, ValueTwo: 1}}},
	} {
		_, err := compile(arch.X86_64, []specs.LinuxSyscall{rule})
		require.ErrorContains(t, err, "not supported", name)
	}
}
