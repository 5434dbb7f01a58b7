// Package up runs all of Slipway on one machine, on loopback, with a kcp and a vault of its own.
//
// Its state folder holds, besides the host's state:
//
//	admin.kubeconfig      kcp's admin
//	user.kubeconfig       the user "demo", admin of the bound workspace root:demo
//	provider.kubeconfig   the provider's identity
//	bin/                  kubectl and kubectl-slipway
//	up.json               the ports, the flags of the last start, and the authority of kcp's certificate
//	kcp/                  kcp's data, its users in tokens.csv, and in fronts/ where its mounts may lead
//	logs/
package up

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/google/renameio/v2"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/network/ports"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/supervisor"
)

// startTimeout covers all but the building of components.
const startTimeout = 5 * time.Minute

// readyRole's lock is held once the instance can be used.
const readyRole state.Role = "up-ready"

// Config configures an instance.
type Config struct {
	// StateDir holds everything of the instance.
	StateDir string
	// KCP and K3s are paths of binaries. Without them, those are found or built as components.
	KCP, K3s string
	// KCPMounts turns mounts on in a KCP that is not Slipway's own build, and so lets them lead to any address.
	KCPMounts bool
	// CatalogFile lists the k3s versions and channels. Without it, there is one version: K3s.
	CatalogFile string
	// Port is the front's port, and KCPPort is kcp's. Zero means the one of last time, or a free one.
	Port, KCPPort uint16
	// Vault and VaultKeyFile are the provider's settings of those names. With ExternalVault, ProviderArgs
	// name a server that is not supervised.
	Vault, VaultKeyFile string
	ExternalVault       bool
	// Check, if set, is called before anything is started, for what ProviderArgs need of the host.
	Check func(context.Context, io.Writer) error
	// ProviderArgs and FrontArgs are more flags for "slipway provider" and "slipway front".
	ProviderArgs, FrontArgs []string
	// Flags are saved once the instance has started, for ReadLastStart. A flag that fails a start is not remembered.
	Flags Flags
	// Executable is the slipway binary.
	Executable string
	// Progress gets a line for each step. It may be nil.
	Progress io.Writer
	// Ready is called once the instance can be used. It may be nil.
	Ready func()
}

type instance struct {
	Config
	dir      state.Dir
	settings *settings
	children *supervisor.Supervisor
	sockets  *frontSockets
	// noVault is why the vault server will not serve, if that is known beforehand.
	noVault error
}

// Run runs an instance, and restarts what dies, until ctx ends. It then stops everything, the
// clusters too. The next Run on the same folder brings the same data back.
func Run(ctx context.Context, config Config) (err error) {
	if config.Progress == nil {
		config.Progress = io.Discard
	}
	in := &instance{Config: config}
	if in.dir, err = state.Open(config.StateDir); err != nil {
		return err
	}
	lock, err := in.dir.AcquireRole(state.RoleUp)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := in.prepare(ctx); err != nil {
		return err
	}

	if err := in.stopOutdated(ctx); err != nil {
		return err
	}

	keeping, stopKeeping := context.WithCancel(ctx)
	defer stopKeeping()
	if in.sockets, err = keepSockets(keeping, in.dir, in.settings.Port); err != nil {
		return err
	}
	in.children = supervisor.New(in.dir)
	defer func() {
		in.children.Release()
		in.sockets.close()
		err = errors.Join(err, stopAll(context.WithoutCancel(ctx), in.dir))
	}()
	if err := in.start(ctx); err != nil {
		return err
	}
	in.settings.Flags = in.Flags
	if err := state.Write(settingsFile(in.dir), in.settings); err != nil {
		return err
	}
	ready, err := in.dir.AcquireRole(readyRole)
	if err != nil {
		return err
	}
	defer ready.Close()
	if config.Ready != nil {
		config.Ready()
	}
	<-ctx.Done()
	return nil
}

// stopOutdated stops the processes that outlived a killed supervisor, if they have other flags or another kcp than this
// start. They would otherwise be adopted as they are.
func (in *instance) stopOutdated(ctx context.Context) error {
	build := in.KCP
	if components.KCP.IsPinnedBuild(in.KCP) {
		build = components.KCP.PinKey()
	}
	if in.Flags.equal(in.settings.Flags) && build == in.settings.KCPBuild {
		return nil
	}
	if err := stopRoles(ctx, in.dir, state.RoleProvider, state.RoleFront, state.RoleKCP); err != nil {
		return err
	}
	in.settings.KCPBuild = build
	return state.Write(settingsFile(in.dir), in.settings)
}

// prepare does the quick checks first, so that none of them fails after a long build.
func (in *instance) prepare(ctx context.Context) (err error) {
	if err := sandbox.Check(ctx); err != nil {
		return err
	}
	if in.settings, err = loadSettings(ctx, in.dir, in.Port, in.KCPPort); err != nil {
		return err
	}
	if _, err := components.KCP.Find(in.KCP); err != nil {
		return err
	}
	if err := in.prepareVault(ctx); err != nil {
		return err
	}
	versions, err := catalog.Source{File: in.CatalogFile, K3s: in.K3s}.Load(ctx, in.Progress)
	if err != nil {
		return err
	}
	if in.KCP, err = components.KCP.Resolve(ctx, in.KCP, in.Progress); err != nil {
		return err
	}
	in.warnOfUnpatchedKCP()
	if in.Check != nil {
		if err := in.Check(ctx, in.Progress); err != nil {
			return err
		}
	}
	stable, _ := versions.Channel(v1alpha1.DefaultChannel)
	if in.CatalogFile == "" {
		in.K3s = stable.Binary
	}
	return linkTools(in.dir, map[string]string{"kubectl": stable.Binary, "kubectl-slipway": in.Executable, "kubectl_complete-slipway": in.Executable})
}

func (in *instance) start(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("not up after %s: see %s", startTimeout, in.dir.Path("logs")))
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	in.children.Failed = fail

	// The front first: clusters that exist serve again without waiting for kcp.
	address := ports.Loopback(in.settings.Port)
	in.children.Start(supervisor.Child{Role: state.RoleFront, Path: in.Executable, Args: in.frontArgs(address), Sockets: in.sockets.files})
	fmt.Fprintln(in.Progress, "starting kcp")
	admin, err := in.startKCP(ctx)
	if err == nil {
		fmt.Fprintln(in.Progress, "installing Slipway into root:slipway")
		err = in.install(ctx, admin)
	}
	if err == nil {
		in.children.Start(supervisor.Child{Role: state.RoleProvider, Path: in.Executable, Args: in.providerArgs(address)})
		err = in.trustFront(ctx, address)
	}
	if err == nil {
		err = in.ensureDemo(ctx, admin)
	}
	if err == nil {
		err = await(ctx, func() bool { return in.dir.IsRunning(state.RoleProvider) && in.dir.IsRunning(state.RoleFront) })
	}
	if err == nil {
		in.awaitVault(ctx, admin)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (in *instance) frontArgs(address string) []string {
	return append([]string{"front", "--state-dir=" + string(in.dir), "--listen=" + address}, in.FrontArgs...)
}

func (in *instance) providerArgs(address string) []string {
	return append([]string{
		"provider", "--state-dir=" + string(in.dir), "--kubeconfig=" + in.dir.Path(providerKubeconfig), "--public-address=" + address,
		"--catalog=" + in.CatalogFile, "--k3s=" + in.K3s, "--vault=" + in.Vault, "--vault-key-file=" + in.VaultKeyFile,
	}, in.ProviderArgs...)
}

// Running reports whether an instance runs on a state folder. It waits for one that is starting.
func Running(ctx context.Context, stateDir string) (bool, error) {
	dir, err := state.At(stateDir)
	if err != nil {
		return false, err
	}
	err = await(ctx, func() bool { return dir.IsRunning(readyRole) || !dir.IsRunning(state.RoleUp) })
	return dir.IsRunning(readyRole), err
}

// await polls, for what another process does not announce.
func await(ctx context.Context, done func() bool) error {
	if wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) { return done(), nil }) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// linkTools fills bin/ with links. k3s and slipway each act as the program whose name they are called by.
func linkTools(dir state.Dir, targets map[string]string) error {
	if err := os.MkdirAll(dir.Path("bin"), 0o700); err != nil {
		return err
	}
	for name, target := range targets {
		if err := renameio.Symlink(target, dir.Path("bin", name)); err != nil {
			return err
		}
	}
	return nil
}
