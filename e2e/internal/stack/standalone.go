package stack

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/internal/ports"
)

// Standalone is a second installation of Slipway on an Instance's kcp, with a single host whose provider and front the
// test starts itself. It costs a quarter of a new Instance, most of whose start is kcp's.
//
// The embedded Instance stands for the host's state folder. It has no "up" and no kcp of its own.
type Standalone struct {
	*Instance
	// Home is the provider's workspace.
	Home string
	// Address is where the next front listens, and what the next provider publishes.
	Address string
	// Identity is the provider's kubeconfig, which Install writes.
	Identity Login
	// Env is added to the environment of the next provider or front.
	Env []string

	kcp             *Instance
	provider, front *daemon
}

// NewStandalone prepares a host, and neither installs nor starts anything.
func NewStandalone(t *testing.T, kcp *Instance) *Standalone {
	t.Helper()
	root, err := os.MkdirTemp("", "slipway-e2e-") //nolint:usetesting // a failed test keeps its folder
	require.NoError(t, err)
	s := &Standalone{
		Instance: &Instance{Dir: filepath.Join(root, "state")},
		Home:     "root:home-" + strings.ToLower(rand.Text()[:8]),
		Address:  ReserveAddress(t, "127.0.0.2"),
		Identity: Login{kcp, filepath.Join(root, "provider.kubeconfig")},
		kcp:      kcp,
	}
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(s.provider.stop(), s.front.stop()))
		if t.Failed() {
			t.Logf("the end of the provider's log:\n%s", logTail(s.logFile("provider")))
			t.Logf("the end of the front's log:\n%s", logTail(s.logFile("front")))
		}
		assert.NoError(t, s.Close(t.Failed()))
	})
	return s
}

// StartStandalone installs a host, and starts its front and its provider. Every provider of the host gets the flags.
func StartStandalone(t *testing.T, kcp *Instance, flags ...string) *Standalone {
	t.Helper()
	s := NewStandalone(t, kcp)
	s.Flags = flags
	s.Install(t)
	s.StartFront(t)
	s.StartProvider(t)
	return s
}

// ReserveAddress returns an address on a loopback IP for a server to listen on. It is reserved until the test ends.
func ReserveAddress(t *testing.T, ip string) string {
	t.Helper()
	port, err := ports.ReserveEphemeral(t.Context())
	require.NoError(t, err)
	return fmt.Sprint(ip, ":", port)
}

// Install runs "slipway install", and allows alice to bind the export.
func (s *Standalone) Install(t *testing.T) {
	t.Helper()
	s.InstallCommand(t, "--allow-bind", "alice-team").Run(t)
}

// InstallCommand returns a command line of "slipway install" for this host.
func (s *Standalone) InstallCommand(t *testing.T, flags ...string) Command {
	t.Helper()
	return Command{Path: s.binary(), Args: append([]string{
		"install", "--kubeconfig", s.kcp.Admin(t, "root").Kubeconfig,
		"--workspace", s.Home, "--provider-kubeconfig", s.Identity.Kubeconfig,
	}, flags...)}
}

// Operator returns kcp's admin in the provider's workspace.
func (s *Standalone) Operator(t *testing.T) Workspace {
	t.Helper()
	return s.kcp.Admin(t, s.Home)
}

// Workspace returns alice in a new workspace that is bound to this installation.
func (s *Standalone) Workspace(t *testing.T) Workspace {
	t.Helper()
	w := s.kcp.NewWorkspace(t, Unbound, "alice")
	s.Bind(t, w)
	return w
}

// Bind binds a workspace to this installation.
func (s *Standalone) Bind(t *testing.T, w Workspace) {
	t.Helper()
	w.Plugin("bind", "--export-path", s.Home).Run(t)
}

// StartProvider starts a provider with s.Flags and then flags, and waits until it holds the state folder.
func (s *Standalone) StartProvider(t *testing.T, flags ...string) {
	t.Helper()
	require.Nil(t, s.provider, "a provider has already been started")
	args := []string{"provider", noSpares, "--kubeconfig", s.Identity.Kubeconfig, "--public-address", s.Address}
	s.provider = s.start(t, slices.Concat(args, ProviderFlags, s.Flags, flags))
}

// StopProvider stops the provider with SIGTERM. The clusters and the vault server keep running.
func (s *Standalone) StopProvider(t *testing.T) {
	t.Helper()
	require.NoError(t, s.provider.stop())
	s.provider = nil
}

// KillProvider stops the provider with SIGKILL.
func (s *Standalone) KillProvider(t *testing.T) {
	t.Helper()
	require.NoError(t, s.provider.Kill())
	s.provider.wait()
	s.provider = nil
}

// RestartProvider is StopProvider and then StartProvider.
func (s *Standalone) RestartProvider(t *testing.T, flags ...string) {
	t.Helper()
	s.StopProvider(t)
	s.StartProvider(t, flags...)
}

// StartFront starts a front, and waits until it holds the state folder.
func (s *Standalone) StartFront(t *testing.T, flags ...string) {
	t.Helper()
	require.Nil(t, s.front, "a front has already been started")
	s.front = s.start(t, append([]string{"front", "--listen", s.Address}, flags...))
}

// ReplaceFront starts a front with --replace, and checks that the old front, if StartFront started it, exits cleanly.
func (s *Standalone) ReplaceFront(t *testing.T) {
	t.Helper()
	old := s.front
	s.front = nil
	s.StartFront(t, "--replace")
	if old != nil {
		require.NoError(t, old.waitForSuccess())
	}
}

// StopFront stops the front with SIGTERM.
func (s *Standalone) StopFront(t *testing.T) {
	t.Helper()
	require.NoError(t, s.front.stop())
	s.front = nil
}

// Stop stops the provider, the front, the clusters and the vault server.
func (s *Standalone) Stop(t *testing.T) {
	t.Helper()
	s.StopProvider(t)
	s.StopFront(t)
	require.NoError(t, s.Down())
}

func (s *Standalone) start(t *testing.T, args []string) *daemon {
	t.Helper()
	role, command := args[0], s.Slipway(args...)
	command.Env = s.Env
	d := startDaemon(t, command, s.logFile(role))
	Eventually(t, "the "+role+" to start", func() error {
		require.True(t, d.running(), "the %s has exited:\n%s", role, logTail(s.logFile(role)))
		status, err := s.tryStatus()
		return cmp.Or(err, Expect(status.PID(role, "") == d.Pid, "it does not hold the state folder"))
	})
	return d
}

func (s *Standalone) logFile(role string) string {
	return filepath.Join(filepath.Dir(s.Dir), role+".log")
}
