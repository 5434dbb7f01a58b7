package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"slipway.dev/slipway/pkg/internal/components"
)

// A node's PATH holds only these. Without modprobe, k3s loads no module into the host's kernel.
var (
	// needed holds, by the Debian package that has them, the programs that no node starts without.
	needed = []struct {
		from  string
		names []string
	}{
		{"runc", []string{"runc"}},
		{"containernetworking-plugins", []string{"bridge", "host-local", "loopback", "portmap", "bandwidth"}},
		{"iptables", []string{"iptables", "iptables-save", "iptables-restore"}},
		{"mount", []string{"mount", "umount"}},
	}
	optional = []string{"conntrack", "ipset", "nft"}

	cniFolders = []string{"/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"}
	folders    = []string{"/usr/sbin", "/sbin", "/usr/bin", "/bin"}
)

// find looks for a CNI program only in their folders: iproute2 has a bridge too.
func find(name string, isCNI bool) string {
	in := cniFolders
	if !isCNI {
		in = slices.Concat(filepath.SplitList(os.Getenv("PATH")), folders)
	}
	for _, dir := range in {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(path) {
			return path
		}
	}
	return ""
}

func hostPrograms() (map[string]string, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("local nodes need root")
	}
	paths := map[string]string{}
	for _, group := range needed {
		for _, name := range group.names {
			if paths[name] = find(name, group.from == "containernetworking-plugins"); paths[name] == "" {
				return nil, fmt.Errorf("local nodes need the program %s: install the package %s", name, group.from)
			}
		}
	}
	for _, name := range optional {
		if path := find(name, false); path != "" {
			paths[name] = path
		}
	}
	return paths, nil
}

func programs(ctx context.Context, progress io.Writer) (map[string]string, error) {
	paths, err := hostPrograms()
	for _, c := range []components.Component{components.Shim, components.Pause} {
		if err == nil {
			paths[c.Name], err = c.Resolve(ctx, "", progress)
		}
	}
	return paths, err
}

// Check says what this host lacks for local nodes.
func Check() error {
	_, err := hostPrograms()
	return err
}

// Prepare is Check, and builds the components that they need.
func Prepare(ctx context.Context, progress io.Writer) error {
	_, err := programs(ctx, progress)
	return err
}
