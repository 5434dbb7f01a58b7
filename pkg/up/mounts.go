package up

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/state"
)

// frontsDir returns the folder with the CA of each front that kcp allows as the target of a mount.
func (in *instance) frontsDir() string { return in.dir.Path("kcp", "fronts") }

// trustFront allows the instance's front as the target of kcp's mounts. It waits for the front's CA, which the provider
// creates at its first start.
func (in *instance) trustFront(ctx context.Context, address string) error {
	if err := poll(ctx, func() bool { return fileinfo.Exists(in.dir.HostFile()) }); err != nil {
		return err
	}
	host, err := state.Read[state.Host](in.dir.HostFile())
	if err != nil {
		return err
	}
	if err := os.MkdirAll(in.frontsDir(), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(in.frontsDir(), address+".pem"), []byte(host.CA.Cert))
}

// mountsEnabled reports whether kcp is to serve mounts. Only Slipway's own build restricts their targets.
func (in *instance) mountsEnabled() bool { return in.KCPMounts || components.KCP.IsPinnedBuild(in.KCP) }

func (in *instance) warnOfUnpatchedKCP() {
	if components.KCP.IsPinnedBuild(in.KCP) {
		return
	}
	mounts := "Its mounts are off, unless you give --kcp-mounts"
	if in.KCPMounts {
		mounts = "Tenants can point its mounts at any address"
	}
	fmt.Fprintf(in.Progress,
		"warning: %s lacks Slipway's security patches: use v0.31.4, v0.32.2 or later. %s.\n", in.KCP, mounts)
}
