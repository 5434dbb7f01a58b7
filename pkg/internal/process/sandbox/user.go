package sandbox

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// insideID is the program's user and group in its own namespace.
	insideID = 1000
	// Neither useradd nor systemd hands out ids from this range.
	firstHostID = 0x7000_0000
	hostIDs     = 0x0800_0000
	nobody      = 65534
)

// user is the identity of a sandbox's processes on the host.
type user struct {
	uid, gid int
	// assigned is true if the caller is root, and has assigned the sandbox another user's id.
	assigned bool
}

func userFor(owner string) user {
	if os.Geteuid() != 0 {
		return user{uid: os.Geteuid(), gid: os.Getegid()}
	}
	// Each owner gets its own user, so that one owner cannot use up another's inotify instances or processes.
	hash := fnv.New32a()
	hash.Write([]byte(owner))
	id := firstHostID + int(hash.Sum32()%hostIDs)
	if idMap, err := os.ReadFile("/proc/self/uid_map"); err != nil || !isMapped(string(idMap), id) {
		id = nobody // a container has only a few ids
	}
	return user{uid: id, gid: id, assigned: true}
}

func isMapped(idMap string, id int) bool {
	for line := range strings.Lines(idMap) {
		var first, outside, count int64
		_, err := fmt.Sscan(line, &first, &outside, &count)
		if err == nil && int64(id) >= first && int64(id) < first+count {
			return true
		}
	}
	return false
}

// chown makes u the owner of dir and its contents.
func (u user) chown(dir string) error {
	if dir == "" || !u.assigned {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return root.Lchown(name, u.uid, u.gid)
	})
}

// cloneAttributes returns the attributes for process 1. It starts as the caller's user, so that it can open the
// caller's files. Inside the new namespaces only, it has the capabilities to build the sandbox and to switch to u.
func (u user) cloneAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID |
			unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP,
		UidMappings:                []syscall.SysProcIDMap{{ContainerID: insideID, HostID: u.uid, Size: 1}},
		GidMappings:                []syscall.SysProcIDMap{{ContainerID: insideID, HostID: u.gid, Size: 1}},
		GidMappingsEnableSetgroups: u.assigned,
		AmbientCaps: []uintptr{
			unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SYS_RESOURCE, unix.CAP_SETUID, unix.CAP_SETGID,
			unix.CAP_SETPCAP,
		},
		Setpgid: true,
	}
}

// switchUser switches process 1 to the sandbox's user.
func switchUser() error {
	// Dropping the supplementary groups fails for an unprivileged caller. That is accepted, because only root's groups
	// are worth dropping.
	err := syscall.Setgroups(nil)
	unprivileged := os.Geteuid() == insideID && errors.Is(err, unix.EPERM)
	if err != nil && !unprivileged {
		return fmt.Errorf("drop groups: %w", err)
	}
	if err := syscall.Setresgid(insideID, insideID, insideID); err != nil {
		return fmt.Errorf("set group: %w", err)
	}
	if err := syscall.Setresuid(insideID, insideID, insideID); err != nil {
		return fmt.Errorf("set user: %w", err)
	}
	return nil
}
