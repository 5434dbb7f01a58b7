//go:build unix

package kubeconfigfile

import (
	"os"
	"syscall"
)

// keepOwner gives a new file the owner of the one that it replaces, so that sudo does not lock a user out of their own
// kubeconfig. Only root can, and only root needs to.
func keepOwner(file *os.File, replaced string) {
	var stat syscall.Stat_t
	if syscall.Stat(replaced, &stat) == nil {
		_ = file.Chown(int(stat.Uid), int(stat.Gid))
	}
}
