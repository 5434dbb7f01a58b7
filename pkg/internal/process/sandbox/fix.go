package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const kernelFix = "use Linux 5.12 or later"

// withFix wraps a failure to create a sandbox in one line that says how to fix the host.
func withFix(err error) error {
	return fmt.Errorf("cannot make a sandbox in a user namespace (%w): %s", err, fixFor(err, sysctl))
}

func fixFor(err error, sysctl func(name string) string) string {
	switch {
	case errors.Is(err, unix.ENOSYS):
		return kernelFix
	case errors.Is(err, unix.ENOSPC):
		return "run sysctl -w user.max_user_namespaces=16384, and check that no other user.max_*_namespaces is 0"
	case sysctl("kernel.unprivileged_userns_clone") == "0":
		return "run sysctl -w kernel.unprivileged_userns_clone=1"
	case sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
		return "run sysctl -w kernel.apparmor_restrict_unprivileged_userns=0, " +
			"or give slipway an AppArmor profile that allows userns"
	default:
		return "allow user namespaces; a container needs its seccomp and AppArmor profiles off and /proc unmasked"
	}
}

func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/")) // not every kernel has it
	return strings.TrimSpace(string(value))
}
