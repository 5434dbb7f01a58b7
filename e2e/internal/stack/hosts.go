package stack

import (
	"context"
	"errors"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"filippo.io/age"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/internal/pgtest"
)

// Hosts is an installation of several hosts, each in a network namespace of its own, and what they share.
type Hosts struct {
	// Address is the load balancer's, on the machine's loopback.
	Address  string
	Postgres *pgtest.Server
	// Vault is the root login of the external vault.
	Vault VaultLogin
	// ProviderKubeconfig is the file that "slipway install" wrote.
	ProviderKubeconfig string
	// KeyFile holds the installation key.
	KeyFile string

	kcp           *Instance
	home          string
	network       *network
	providerFlags []string
	// services are the addresses on the machine's loopback that each host's own loopback forwards to.
	services map[string]*forwarder
	toKCP    *forwarder

	mu    sync.Mutex
	hosts []*Host
	// next is the load balancer's round-robin counter.
	next int
}

// NewHosts installs Slipway in the workspace home of an instance's kcp, with no host yet.
func NewHosts(t *testing.T, kcp *Instance, home string) *Hosts {
	t.Helper()
	RequireRoot(t)
	h := &Hosts{
		Postgres: pgtest.Start(t), ProviderKubeconfig: filepath.Join(t.TempDir(), "provider.kubeconfig"),
		kcp: kcp, home: home, network: newNetwork(t),
	}
	admin := kcp.Admin(t, "root")
	Slipway("install", "--kubeconfig", admin.Kubeconfig, "--workspace", home, "--provider-kubeconfig",
		h.ProviderKubeconfig, "--allow-bind", "alice-team").Run(t)
	h.Vault, _ = ExternalVault(t)
	key, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	h.KeyFile = File(t, "installation.key", key.String()+"\n")
	balancer := newForwarder(h.dialNext)
	h.Address = balancer.serve(t, listenOnLoopback(t))

	kcpAddress, vaultAddress := parseURL(t, admin.Config(t).Host).Host, parseURL(t, h.Vault.URL).Host
	h.toKCP = forwarderTo(kcpAddress)
	h.services = map[string]*forwarder{
		kcpAddress: h.toKCP, vaultAddress: forwarderTo(vaultAddress),
		h.Postgres.Address: forwarderTo(h.Postgres.Address), h.Address: balancer,
	}
	h.providerFlags = []string{
		"--kubeconfig", h.ProviderKubeconfig, "--public-address", h.Address,
		"--postgres-url-file", h.Postgres.URLFile(t), "--installation-key-file", h.KeyFile, "--snapshot-store",
		t.TempDir(),
		"--vault-address", h.Vault.URL, "--vault-token-file", File(t, "token", h.Vault.ProviderToken(t)),
		"--vault-ca-file", h.Vault.CAFile,
	}
	return h
}

func parseURL(t *testing.T, text string) *url.URL {
	t.Helper()
	parsed, err := url.Parse(text)
	require.NoError(t, err)
	return parsed
}

// Add starts a host, and returns when it is Ready. The flags are given to its provider at each start.
func (h *Hosts) Add(t *testing.T, name string, flags ...string) *Host {
	t.Helper()
	netns, ip := h.network.attach(t)
	for address, service := range h.services {
		service.serve(t, netns.listen(t, address))
	}
	host := &Host{
		Instance: &Instance{Dir: filepath.Join(t.TempDir(), "state"), Flags: flags, netns: netns},
		Name:     name, PeerAddress: ip + ":7443", group: h, logs: t.TempDir(),
	}
	host.Address = newForwarder(host.Dial).serve(t, listenOnLoopback(t))
	t.Cleanup(func() { host.close(t) })
	h.mu.Lock()
	h.hosts = append(h.hosts, host)
	h.mu.Unlock()
	host.Start(t)
	return host
}

// dialNext is the load balancer. Its health checks take no time, and it leaves open connections alone.
func (h *Hosts) dialNext(ctx context.Context) (net.Conn, error) {
	h.mu.Lock()
	healthy := slices.DeleteFunc(slices.Clone(h.hosts), func(host *Host) bool {
		return !host.started.Load() || host.frozen.Load()
	})
	h.next++
	first := h.next
	h.mu.Unlock()
	for i := range healthy {
		if conn, err := healthy[(first+i)%len(healthy)].Dial(ctx); err == nil {
			return conn, nil
		}
	}
	return nil, errors.New("no host serves")
}

// Operator returns kcp's admin, in the provider's workspace.
func (h *Hosts) Operator(t *testing.T) Workspace {
	t.Helper()
	return h.kcp.Admin(t, h.home)
}

// Workspace returns alice in a new workspace, which binds this installation's export.
func (h *Hosts) Workspace(t *testing.T) Workspace {
	t.Helper()
	w := h.kcp.NewWorkspace(t, Unbound, "alice")
	w.Plugin("bind", "--export-path", h.home).Run(t)
	return w
}

// CutKCP disconnects all the hosts from kcp. The test itself still reaches kcp.
func (h *Hosts) CutKCP(t *testing.T) (restore func()) {
	restore = h.toKCP.cut()
	t.Cleanup(restore)
	return restore
}
