package local

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
)

const (
	runDir = "/run/slipway"
	binDir = runDir + "/bin"
)

// kubeletSysctls are the sysctls that the kubelet sets for the whole host, unless it finds these values. So the node
// gets read-only files that hold them.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/keys/root_maxbytes": "25000000",
}

func mount(source, target, fsType string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, fsType, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func bindReadOnly(source, target string) error {
	return errors.Join(
		mount(source, target, "", unix.MS_BIND, ""),
		mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
}

func writeFile(path, content string, mode os.FileMode) error {
	_ = os.Remove(path) // it may be a link to a path that the node does not have
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), mode))
}

// mountDisk mounts a part of the machine's folder over each folder that k3s writes to. It names the parts relative to
// the working directory, because the machine's folder may be under one of those mounts, or have a comma in its path.
func (m *machine) mountDisk() error {
	resolvConf, _ := os.ReadFile("/etc/resolv.conf") // a host need not have these two
	hosts, _ := os.ReadFile("/etc/hosts")
	for _, dir := range []string{
		"run", "var/lib", "var/log", "var/tmp", "opt/cni/bin", "tmp", "etc/upper", "etc/work",
	} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	// The links exist already if the machine has run before.
	_ = os.Symlink("/run", "var/run")
	_ = os.Symlink(binDir+"/loopback", "opt/cni/bin/loopback") // containerd needs it beside a tenant's own CNI

	if err := errors.Join(
		mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		mount("tmpfs", "run", "tmpfs", 0, "mode=755"),
	); err != nil {
		return err
	}
	for name, path := range m.Programs {
		target := "." + binDir + "/" + name
		if err := errors.Join(writeFile(target, "", 0o755), bindReadOnly(path, target)); err != nil {
			return err
		}
	}
	for _, dir := range []string{"run", "opt", "tmp", "var"} {
		if err := mount(dir, "/"+dir, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return err
		}
	}

	if err := mount("overlay", "/etc", "overlay", 0, "lowerdir=/etc,upperdir=etc/upper,workdir=etc/work"); err != nil {
		return err
	}
	// At the first start, hide the configuration of any k3s that the host itself has.
	if !fileinfo.Exists("etc/upper/machine-id") {
		err := errors.Join(os.RemoveAll("/etc/rancher"), os.RemoveAll("/etc/cni"), os.RemoveAll("/etc/containerd"))
		if err != nil {
			return err
		}
	}
	return errors.Join(
		writeFile("/etc/resolv.conf", string(resolvConf), 0o644),
		writeFile("/etc/hosts", fmt.Sprintf("%s\n%s %s\n", hosts, m.Address, m.Request.Name), 0o644),
		writeFile("/etc/machine-id", fmt.Sprintf("%032x\n", m.Address.AsSlice()), 0o644),
	)
}

// mountKernel mounts /proc, /sys and the cgroups of this thread's namespaces, with the host's sysctls read-only.
func (m *machine) mountKernel() error {
	if err := errors.Join(
		mount("proc", "/proc", "proc", 0, ""),
		mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY, ""),
		mountCgroups(m.Cgroups),
	); err != nil {
		return err
	}
	for _, dir := range []string{"/proc/sys/vm", "/proc/sys/kernel", "/proc/sys/fs"} {
		if err := bindReadOnly(dir, dir); err != nil {
			return err
		}
	}
	for name, value := range kubeletSysctls {
		sysctl := "/proc/sys/" + name
		if !fileinfo.Exists(sysctl) {
			continue
		}
		fake := runDir + "/sysctl/" + name
		if err := errors.Join(writeFile(fake, value+"\n", 0o644), bindReadOnly(fake, sysctl)); err != nil {
			return err
		}
	}
	// Mounts now propagate among the node's pods. mountDisk has cut them off from the host.
	return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
}
