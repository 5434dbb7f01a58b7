package sandbox

import (
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
)

const (
	readOnly = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	writable = unix.MOUNT_ATTR_NOEXEC | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	device   = unix.MOUNT_ATTR_NOEXEC | unix.MOUNT_ATTR_NOSUID
)

// caBundles are the paths at which distributions keep the CA bundle. The sandbox gets it at the first, where Go looks
// first.
var caBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// mount is a file or folder of the host that a sandbox sees.
type mount struct {
	Source, Target string
	Attributes     uint64
}

func mountsFor(spec Spec) ([]mount, error) {
	var mounts []mount
	for _, name := range []string{"/dev/null", "/dev/zero", "/dev/urandom"} {
		mounts = append(mounts, mount{name, name, device})
	}
	if i := slices.IndexFunc(caBundles, fileinfo.Exists); i >= 0 {
		mounts = append(mounts, mount{caBundles[i], caBundles[0], readOnly})
	}
	if spec.Dir != "" {
		dir, err := filepath.Abs(spec.Dir)
		if err != nil {
			return nil, err
		}
		mounts = append(mounts, mount{dir, DataDir, writable})
	}
	if spec.Program == "" {
		return mounts, nil
	}
	program, err := filepath.Abs(spec.Program)
	if err != nil {
		return nil, err
	}
	libraries, err := librariesOf(program)
	if err != nil {
		return nil, err
	}
	for _, library := range libraries {
		mounts = append(mounts, mount{library, library, readOnly})
	}
	return append(mounts, mount{program, "/bin/" + spec.Name, readOnly}), nil
}

var libraryLine = regexp.MustCompile(`(?m)=> (/.*) \(0x[0-9a-f]+\)$`)

// librariesOf returns the loader and the shared libraries that a program needs, if any.
func librariesOf(program string) ([]string, error) {
	f, err := elf.Open(program)
	if os.IsNotExist(err) || os.IsPermission(err) {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a Linux binary (a script cannot run in a sandbox): %w", program, err)
	}
	defer f.Close()
	i := slices.IndexFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if i < 0 {
		return nil, nil
	}

	name, err := io.ReadAll(f.Progs[i].Open())
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", program, err)
	}
	loader := strings.TrimRight(string(name), "\x00")
	list := exec.Command(loader, "--list", program) //nolint:noctx // it only reads a few headers
	list.Env = []string{}
	out, err := list.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("list the libraries of %s: %w: %s", program, err, strings.TrimSpace(string(out)))
	}
	paths := []string{loader}
	for _, match := range libraryLine.FindAllStringSubmatch(string(out), -1) {
		if !slices.Contains(paths, match[1]) {
			paths = append(paths, match[1])
		}
	}
	return paths, nil
}

// openTrees returns a detached copy of each mount's source. It needs CAP_SYS_ADMIN over the current mount namespace.
func openTrees(mounts []mount) (fdpass.Files, error) {
	var trees fdpass.Files
	for _, m := range mounts {
		fd, err := unix.OpenTree(unix.AT_FDCWD, m.Source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			trees.Close()
			return nil, fmt.Errorf("open %s: %w", m.Source, err)
		}
		trees = append(trees, os.NewFile(uintptr(fd), m.Source))
	}
	return trees, nil
}
