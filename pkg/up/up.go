// Package up runs all of Slipway on one machine, on loopback, with a kcp and a vault of its own. Users manages the
// people who can log in to that kcp.
//
// Its state folder holds, besides the host's state:
//
//	admin.kubeconfig      kcp's admin
//	user.kubeconfig       the user "demo", admin of the bound workspace root:demo
//	provider.kubeconfig   the provider's identity
//	bin/                  kubectl and kubectl-slipway
//	up.json               the ports, the flags of the last start, and the CA of kcp's certificate
//	kcp/                  kcp's data, its users in tokens.csv, and the allowed targets of mounts in fronts/
//	logs/                 the logs of kcp, the provider, the front and a detached "slipway up"
package up

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"time"

	"github.com/google/renameio/v2"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/internal/ports"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/supervisor"
)

// startTimeout bounds a start, apart from the building of components.
const startTimeout = 5 * time.Minute

// readyRole names a second lock, which Run holds once the instance can be used.
const readyRole state.Role = "up-ready"

// Config configures an instance.
type Config struct {
	// StateDir holds all of the instance's state.
	StateDir string
	// KCP and K3s are paths of binaries. If a path is empty, the component is found or built.
	KCP, K3s string
	// KCPMounts enables mounts in a kcp that is not Slipway's own build, where they can lead to any address.
	KCPMounts bool
	// CatalogFile lists the k3s versions and channels. Without it, K3s is the only version.
	CatalogFile string
	// Port is the front's port, and KCPPort is kcp's. Zero means the port of the last start, or else a free port.
	Port, KCPPort uint16
	// Vault and VaultKeyFile are the provider's settings of the same names.
	Vault, VaultKeyFile string
	// ExternalVault is true if ProviderArgs name a vault server that Slipway does not supervise.
	ExternalVault bool
	// Check verifies that the host has what ProviderArgs need. It is called before anything is started.
	Check func(context.Context, io.Writer) error
	// ProviderArgs and FrontArgs are extra flags for "slipway provider" and "slipway front".
	ProviderArgs, FrontArgs []string
	// Flags are saved once the instance has started, so a flag that fails a start is not remembered.
	Flags Flags
	// Executable is the slipway binary.
	Executable string
	// Progress gets a line for each step.
	Progress io.Writer
	// Ready is called once the instance can be used.
	Ready func()
}

type instance struct {
	Config
	dir      state.Dir
	settings *Settings
	children *supervisor.Supervisor
	// etcdClientPort and etcdPeerPort are the ports of kcp's embedded etcd.
	etcdClientPort, etcdPeerPort uint16
	// tokens are those of kcp's users at the start, by name.
	tokens map[string]string
	// vaultErr says why the vault server will not serve, if that is known before it starts.
	vaultErr error
}

// Run runs an instance, and restarts any process that dies, until ctx ends. It then stops everything, the clusters
// too. The next Run on the same folder brings the same data back.
func Run(ctx context.Context, config Config) (err error) {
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

	serveCtx, stopServing := context.WithCancel(ctx)
	defer stopServing()
	sockets, err := newSocketStore(serveCtx, in.dir, in.settings.Port)
	if err != nil {
		return err
	}
	in.children = supervisor.New(in.dir)
	defer func() {
		in.children.Detach()
		sockets.close()
		err = errors.Join(err, stopAll(context.WithoutCancel(ctx), in.dir))
	}()
	if err := in.prepareUsers(serveCtx); err != nil {
		return err
	}
	if err := in.start(ctx, sockets); err != nil {
		return err
	}

	in.settings.Flags = in.Flags
	if err := in.settings.save(in.dir); err != nil {
		return err
	}
	ready, err := in.dir.AcquireRole(readyRole)
	if err != nil {
		return err
	}
	defer ready.Close()
	config.Ready()
	<-ctx.Done()
	return nil
}

// prepare checks the host, and finds or builds the components. The quick checks come first, so that none of them fails
// after a long build. It also reserves the ports, so ctx has to last for the whole run.
func (in *instance) prepare(ctx context.Context) (err error) {
	if err := sandbox.Check(ctx); err != nil {
		return err
	}
	if in.settings, err = initSettings(ctx, in.dir, in.Port, in.KCPPort); err != nil {
		return err
	}
	if err := in.reserveEtcdPorts(ctx); err != nil {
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
	if err := in.Check(ctx, in.Progress); err != nil {
		return err
	}

	stable, _ := versions.Channel(v1alpha1.DefaultChannel)
	if in.CatalogFile == "" {
		in.K3s = stable.Binary
	}
	kubectl, err := components.Kubectl.Resolve(ctx, "", in.Progress)
	if err != nil && components.Kubectl.CheckTools() != nil {
		kubectl = stable.Binary // it acts as a slower kubectl when it is called by that name
	} else if err != nil {
		return err
	}
	return in.linkTools(kubectl)
}

// linkTools fills bin/ with symbolic links. slipway acts as the program by whose name it is called.
func (in *instance) linkTools(kubectl string) error {
	return errors.Join(
		os.MkdirAll(in.dir.Path("bin"), 0o700),
		renameio.Symlink(kubectl, in.dir.Path("bin", "kubectl")),
		renameio.Symlink(in.Executable, in.dir.Path("bin", "kubectl-slipway")),
		renameio.Symlink(in.Executable, in.dir.Path("bin", "kubectl_complete-slipway")),
	)
}

// stopOutdated stops the processes that have outlived a killed supervisor, if they have other flags or another kcp
// than this start. They would otherwise be adopted as they are.
func (in *instance) stopOutdated(ctx context.Context) error {
	build := in.KCP
	if components.KCP.IsPinnedBuild(in.KCP) {
		build = components.KCP.PinKey()
	}
	last := in.settings.Flags
	sameFlags := maps.Equal(in.Flags.Given, last.Given) && maps.Equal(in.Flags.FromFile, last.FromFile)
	if sameFlags && build == in.settings.KCPBuild {
		return nil
	}
	if err := stopRoles(ctx, in.dir, state.RoleProvider, state.RoleFront, state.RoleKCP); err != nil {
		return err
	}
	in.settings.KCPBuild = build
	return in.settings.save(in.dir)
}

// start returns when the instance can be used. It gives up after startTimeout, or as soon as a process fails.
func (in *instance) start(ctx context.Context, sockets *socketStore) error {
	tooSlow := fmt.Errorf("not up after %s: see %s", startTimeout, in.dir.Path("logs"))
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, tooSlow)
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	in.children.OnFailure = fail

	err := in.startProcesses(ctx, sockets)
	return cmp.Or(context.Cause(ctx), err)
}

func (in *instance) startProcesses(ctx context.Context, sockets *socketStore) error {
	address := ports.Loopback(in.settings.Port)
	stateDir := "--state-dir=" + string(in.dir)

	// The front comes first, so that existing clusters serve again without waiting for kcp.
	in.children.Start(supervisor.Child{
		Role:    state.RoleFront,
		Path:    in.Executable,
		Args:    append([]string{"front", stateDir, "--listen=" + address}, in.FrontArgs...),
		Sockets: sockets.extraFiles,
	})

	fmt.Fprintln(in.Progress, "starting kcp")
	admin, err := in.startKCP(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintln(in.Progress, "installing Slipway into root:slipway")
	if err := in.install(ctx, admin); err != nil {
		return err
	}

	in.children.Start(supervisor.Child{
		Role: state.RoleProvider,
		Path: in.Executable,
		Args: append([]string{
			"provider", stateDir,
			"--kubeconfig=" + in.dir.Path(providerKubeconfig),
			"--public-address=" + address,
			"--catalog=" + in.CatalogFile,
			"--k3s=" + in.K3s,
			"--vault=" + in.Vault,
			"--vault-key-file=" + in.VaultKeyFile,
		}, in.ProviderArgs...),
	})
	if err := in.trustFront(ctx, address); err != nil {
		return err
	}
	if err := in.ensureDemoWorkspace(ctx, admin); err != nil {
		return err
	}
	err = poll(ctx, func() bool { return in.dir.IsRunning(state.RoleProvider) && in.dir.IsRunning(state.RoleFront) })
	if err != nil {
		return err
	}

	if err := in.waitForVault(ctx, admin); err != nil && ctx.Err() == nil {
		fmt.Fprintf(in.Progress, "warning: clusters will work, but secrets will not: %v\n", err)
	}
	return nil
}

// IsRunning reports whether an instance runs on a state folder. If one is starting, IsRunning waits for the outcome.
func IsRunning(ctx context.Context, dir state.Dir) (bool, error) {
	err := poll(ctx, func() bool { return dir.IsRunning(readyRole) || !dir.IsRunning(state.RoleUp) })
	return dir.IsRunning(readyRole), err
}

// poll calls done until it returns true, for changes that cannot be watched. If ctx ends first, it returns the cause.
func poll(ctx context.Context, done func() bool) error {
	condition := func(context.Context) (bool, error) { return done(), nil }
	if wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, condition) != nil {
		return context.Cause(ctx)
	}
	return nil
}
