package local

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	ownDir = "/run/slipway"
	binDir = ownDir + "/bin"
)

// The kubelet sets these for the whole host, unless it finds them so.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
	"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func writeFile(path, content string, mode os.FileMode) error {
	_ = os.Remove(path) // it may be a link to what the node does not have
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), mode))
}

func bindReadOnly(source, target string) error {
	return errors.Join(mount(source, target, "", unix.MS_BIND, ""), mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
}

// mountDisk gives the node its own of each folder that k3s writes to. Its own paths are relative, as its
// folder may be under one of those, and may have a comma in its path.
func (m *machine) mountDisk() error {
	resolver, _ := os.ReadFile("/etc/resolv.conf") // a host can do without
	hosts, _ := os.ReadFile("/etc/hosts")
	for _, dir := range []string{"run", "var/lib", "var/log", "var/tmp", "opt/cni/bin", "tmp", "etc/upper", "etc/work"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	_ = os.Symlink("/run", "var/run") // it is there from an earlier start
	if err := errors.Join(mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), mount("tmpfs", "run", "tmpfs", 0, "mode=755")); err != nil {
		return err
	}
	for name, path := range m.Programs {
		if err := errors.Join(writeFile("."+binDir+"/"+name, "", 0o755), bindReadOnly(path, "."+binDir+"/"+name)); err != nil {
			return err
		}
	}
	_ = os.Symlink(binDir+"/loopback", "opt/cni/bin/loopback") // containerd needs it beside a tenant's own CNI
	for _, dir := range []string{"run", "opt", "tmp", "var"} {
		if err := mount(dir, "/"+dir, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return err
		}
	}
	if err := mount("overlay", "/etc", "overlay", 0, "lowerdir=/etc,upperdir=etc/upper,workdir=etc/work"); err != nil {
		return err
	}
	if _, err := os.Stat("etc/upper/machine-id"); err != nil { // a first start hides the host's own k3s, if it has one
		if err := errors.Join(os.RemoveAll("/etc/rancher"), os.RemoveAll("/etc/cni"), os.RemoveAll("/etc/containerd")); err != nil {
			return err
		}
	}
	return errors.Join(
		writeFile("/etc/resolv.conf", string(resolver), 0o644),
		writeFile("/etc/hosts", fmt.Sprintf("%s\n%s %s\n", hosts, m.Address, m.Request.Name), 0o644),
		writeFile("/etc/machine-id", fmt.Sprintf("%032x\n", m.Address.AsSlice()), 0o644),
	)
}

// mountKernel shows this thread's namespaces, and makes the host's settings read-only.
func (m *machine) mountKernel() error {
	if err := errors.Join(mount("proc", "/proc", "proc", 0, ""), mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY, ""), mountCgroups(m.Cgroups)); err != nil {
		return err
	}
	for _, dir := range []string{"/proc/sys/vm", "/proc/sys/kernel", "/proc/sys/fs"} {
		if err := bindReadOnly(dir, dir); err != nil {
			return err
		}
	}
	for name, value := range kubeletSysctls {
		if _, err := os.Stat("/proc/sys/" + name); err == nil {
			shadow := ownDir + "/sysctl/" + strings.ReplaceAll(name, "/", ".")
			if err := errors.Join(writeFile(shadow, value+"\n", 0o644), bindReadOnly(shadow, "/proc/sys/"+name)); err != nil {
				return err
			}
		}
	}
	return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") // among the node's pods, and no longer with the host
}
