package stack

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Host is one of Hosts. Its Instance is for its state folder: it has no "up" and no kcp.
type Host struct {
	*Instance
	Name string
	// Address is on the machine's loopback, and leads to this host's front only.
	Address string
	// PeerAddress is where its front listens, which the machine itself cannot reach.
	PeerAddress string

	all             *Hosts
	logs            string
	provider, front *daemon
	// The load balancer passes over a host that is not started, or is frozen.
	started, frozen atomic.Bool
}

// Start starts those of the provider and the front that do not run, and returns when the Host is Ready.
// The flags follow those of Add, for this run of the provider.
func (h *Host) Start(t *testing.T, flags ...string) {
	t.Helper()
	if !h.provider.runs() {
		own := []string{"--state-dir", h.Dir, "--host-name", h.Name, "--peer-address", h.PeerAddress}
		h.provider = startDaemon(t, h.space, h.log("provider"), slices.Concat([]string{"provider"}, own, ProviderFlags, h.all.providerFlags, h.Flags, flags))
	}
	if !h.front.runs() {
		h.front = startDaemon(t, h.space, h.log("front"), []string{"front", "--state-dir", h.Dir, "--listen", h.PeerAddress})
	}
	phase := h.all.Operator(t).Kubectl("get", "host", h.Name, "-o", "jsonpath={.status.phase}")
	Eventually(t, "the host "+h.Name, func() error {
		if !h.provider.runs() || !h.front.runs() {
			t.Fatalf("the provider or the front of %s has ended", h.Name)
		}
		conn, err := h.Dial(t.Context())
		if err != nil {
			return err
		}
		conn.Close()
		// The phase may be left from the last provider, so this one has to hold the state folder too.
		now := phase.Try(t.Context())
		return cmp.Or(now.Err(), Holds(now.Stdout == string(v1alpha1.HostReady), "it is %q", now.Stdout),
			Holds(h.Status(t).PID("provider", "") == h.provider.Pid, "its provider is starting"))
	})
	h.started.Store(true)
}

func (h *Host) log(role string) string { return filepath.Join(h.logs, role+".log") }

// StopProvider ends the provider as an operator would. The front and the clusters run on, but the load
// balancer passes over the host until Start.
func (h *Host) StopProvider(t *testing.T) {
	t.Helper()
	h.started.Store(false)
	Must(t, h.provider.stop())
}

// Kill sends SIGKILL to every process of the host, and waits for them to end. None sees another end.
func (h *Host) Kill(t *testing.T) {
	t.Helper()
	h.started.Store(false)
	h.space.kill(t)
	h.provider.wait()
	h.front.wait()
	h.frozen.Store(false)
}

// Freeze stops every process of the host. Its kernel goes on taking connections and data for them.
func (h *Host) Freeze(t *testing.T) (thaw func()) {
	t.Helper()
	h.frozen.Store(true)
	processes := h.space.freeze(t)
	thaw = sync.OnceFunc(func() {
		signalAll(processes, syscall.SIGCONT)
		h.frozen.Store(false)
	})
	t.Cleanup(thaw)
	return thaw
}

// Dial connects to the front from ClientIP, with no forwarder between.
func (h *Host) Dial(ctx context.Context) (net.Conn, error) {
	return h.all.network.dial(ctx, h.PeerAddress)
}

// AskNodePort returns the answer to a GET with no credential, at one of the front's node ports.
func (h *Host) AskNodePort(t *testing.T, port, path string) string {
	t.Helper()
	ip, _, _ := net.SplitHostPort(h.PeerAddress)
	client := http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return h.all.network.dial(ctx, address)
		},
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true, // as an agent that has no authority yet
	}}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+net.JoinHostPort(ip, port)+path, nil)
	Must(t, err)
	resp, err := client.Do(request)
	Must(t, err)
	body, err := io.ReadAll(resp.Body)
	Must(t, err)
	return string(body)
}

// Through returns a copy of a login that goes to this host's front, and not to the load balancer.
func (h *Host) Through(t *testing.T, login Login) Login {
	t.Helper()
	return login.Edited(t, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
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
			log, _ := os.ReadFile(h.log(role))
			t.Logf("the end of the log of %s's %s:\n%s", h.Name, role, log[max(0, len(log)-8000):])
		}
	}
	signalAll(h.space.freeze(t), syscall.SIGCONT)
	if err := h.Down(); err != nil {
		t.Error(err)
	}
	h.Kill(t)
}
