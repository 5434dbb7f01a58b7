package stack

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Host is one member of Hosts. The embedded Instance stands for its state folder, and has no "up" and no kcp.
type Host struct {
	*Instance
	Name string
	// Address is on the machine's loopback, and leads to this host's front only.
	Address string
	// PeerAddress is where the front listens. The machine's own namespace cannot reach it.
	PeerAddress string

	group           *Hosts
	logs            string
	provider, front *daemon
	// The load balancer skips a host that is not started, or is frozen.
	started, frozen atomic.Bool
}

// Start starts the provider and the front, unless they are running, and returns when the Host is Ready.
func (h *Host) Start(t *testing.T) {
	t.Helper()
	if !h.provider.running() {
		own := []string{"provider", noSpares, "--host-name", h.Name, "--peer-address", h.PeerAddress}
		args := slices.Concat(own, ProviderFlags, h.group.providerFlags, h.Flags)
		h.provider = startDaemon(t, h.Slipway(args...), h.logFile("provider"))
	}
	if !h.front.running() {
		h.front = startDaemon(t, h.Slipway("front", "--listen", h.PeerAddress), h.logFile("front"))
	}
	phase := h.group.Operator(t).Kubectl("get", "host", h.Name, "-o", "jsonpath={.status.phase}")
	Eventually(t, "the host "+h.Name, func() error {
		if !h.provider.running() || !h.front.running() {
			t.Fatalf("the provider or the front of %s has ended", h.Name)
		}
		conn, err := h.Dial(t.Context())
		if err != nil {
			return err
		}
		conn.Close()
		// The phase may be left from the last provider, so the new provider must hold the state folder too.
		now := phase.Try(t.Context())
		return cmp.Or(now.Err(), Expect(now.Stdout == string(v1alpha1.HostReady), "it is %q", now.Stdout),
			Expect(h.Status(t).PID("provider", "") == h.provider.Pid, "its provider is starting"))
	})
	h.started.Store(true)
}

func (h *Host) logFile(role string) string { return filepath.Join(h.logs, role+".log") }

// StopProvider ends the provider as an operator would. The front and the clusters run on, but the load
// balancer skips the host until Start.
func (h *Host) StopProvider(t *testing.T) {
	t.Helper()
	h.started.Store(false)
	require.NoError(t, h.provider.stop())
}

// Kill sends SIGKILL to every process of the host, and waits for them to exit. They are all stopped first, so
// none of them sees another exit.
func (h *Host) Kill(t *testing.T) {
	t.Helper()
	h.started.Store(false)
	h.netns.kill(t)
	h.provider.wait()
	h.front.wait()
	h.frozen.Store(false)
}

// Freeze stops every process of the host. The kernel still accepts connections and data for them.
func (h *Host) Freeze(t *testing.T) (thaw func()) {
	t.Helper()
	h.frozen.Store(true)
	processes := h.netns.freeze(t)
	thaw = sync.OnceFunc(func() {
		signalAll(processes, syscall.SIGCONT)
		h.frozen.Store(false)
	})
	t.Cleanup(thaw)
	return thaw
}

// Dial connects to the front from ClientIP, with no forwarder in between.
func (h *Host) Dial(ctx context.Context) (net.Conn, error) {
	return h.group.network.dial(ctx, h.PeerAddress)
}

// GetNodePort returns the response body of a GET with no credential, at one of the front's node ports.
func (h *Host) GetNodePort(t *testing.T, port, path string) string {
	t.Helper()
	ip, _, _ := net.SplitHostPort(h.PeerAddress)
	client := http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return h.group.network.dial(ctx, address)
		},
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true}, // like an agent that has no authority yet
		DisableKeepAlives: true,
	}}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+net.JoinHostPort(ip, port)+path,
		nil)
	require.NoError(t, err)
	resp, err := client.Do(request)
	require.NoError(t, err)
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(body)
}

// Through returns a copy of a login that goes to this host's front, and not to the load balancer.
func (h *Host) Through(t *testing.T, login Login) Login {
	t.Helper()
	return login.WithConfig(t, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		target := parseURL(t, server.Server)
		server.TLSServerName = cmp.Or(server.TLSServerName, target.Hostname())
		target.Host = h.Address
		server.Server = target.String()
	})
}

func (h *Host) close(t *testing.T) {
	t.Helper()
	h.started.Store(false)
	if t.Failed() {
		for _, role := range []string{"provider", "front"} {
			t.Logf("the end of the log of %s's %s:\n%s", h.Name, role, logTail(h.logFile(role)))
		}
	}
	signalAll(h.netns.freeze(t), syscall.SIGCONT)
	if err := h.Down(); err != nil {
		t.Error(err)
	}
	h.Kill(t)
}
