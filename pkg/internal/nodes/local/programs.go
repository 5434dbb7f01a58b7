package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"slipway.dev/slipway/pkg/internal/components"
)

const cniPackage = "containernetworking-plugins"

// A node's PATH holds only these programs. modprobe is left out, so that k3s loads no module into the host's kernel.
var (
	// requiredPrograms are listed by the Debian package that has them.
	requiredPrograms = []struct {
		pkg   string
		names []string
	}{
		{"runc", []string{"runc"}},
		{cniPackage, []string{"bridge", "host-local", "loopback", "portmap", "bandwidth"}},
		{"iptables", []string{"iptables", "iptables-save", "iptables-restore"}},
		{"mount", []string{"mount", "umount"}},
	}
	optionalPrograms = []string{"conntrack", "ipset", "nft"}
)

// findProgram returns the absolute path of a program in the first of dirs that has it, or "".
func findProgram(name string, dirs []string) string {
	for _, dir := range dirs {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(path) {
			return path
		}
	}
	return ""
}

// hostPrograms returns the paths of the programs that a node takes from the host, by name.
func hostPrograms() (map[string]string, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("local nodes need root")
	}
	systemDirs := append(filepath.SplitList(os.Getenv("PATH")), "/usr/sbin", "/sbin", "/usr/bin", "/bin")
	paths := map[string]string{}
	for _, required := range requiredPrograms {
		dirs := systemDirs
		if required.pkg == cniPackage { // iproute2 has a program called bridge too
			dirs = []string{"/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"}
		}
		for _, name := range required.names {
			if paths[name] = findProgram(name, dirs); paths[name] == "" {
				return nil, fmt.Errorf("local nodes need the program %s: install the package %s", name, required.pkg)
			}
		}
	}
	for _, name := range optionalPrograms {
		if path := findProgram(name, systemDirs); path != "" {
			paths[name] = path
		}
	}
	return paths, nil
}

// resolvePrograms returns hostPrograms and Slipway's own components, which it builds if they are missing.
func resolvePrograms(ctx context.Context, progress io.Writer) (map[string]string, error) {
	paths, err := hostPrograms()
	for _, c := range []components.Component{components.Shim, components.Pause} {
		if err == nil {
			paths[c.Name], err = c.Resolve(ctx, "", progress)
		}
	}
	return paths, err
}

// Check returns an error that says what this host lacks for local nodes, if anything.
func Check() error {
	_, err := hostPrograms()
	return err
}

// Prepare does what Check does, and builds the components that local nodes need.
func Prepare(ctx context.Context, progress io.Writer) error {
	_, err := resolvePrograms(ctx, progress)
	return err
}
