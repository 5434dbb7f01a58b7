//go:build e2e

package e2e

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestTheFront(t *testing.T) {
	parallel(t, 120*time.Second)
	host := stack.NewStandalone(t, shared)
	host.Install(t)
	host.StartProvider(t)
	first := startFrontAsSystemd(t, host)
	w := host.Workspace(t)
	c := w.Create(t, "dev", "--secrets=false")

	t.Run("a mount leaks no socket", func(t *testing.T) { testMountSockets(t, host, w, c) })
	t.Run("each front hands its socket to its successor", func(t *testing.T) {
		load, watch := startConnectionLoad(t, c.Login, w.Virtual(t, c)), watchNamespaces(t, w.Virtual(t, c))
		for range 2 {
			load.waitForMore(t)
			host.ReplaceFront(t)
		}
		load.waitForMore(t)
		require.NoError(t, first.Wait())
		requireCleanEnd(t, watch)
	})
	t.Run("certificates are renewed before they expire", func(t *testing.T) { testCertificateRenewal(t, host, w, c) })
	t.Run("kubeconfigs and kcp's webhook trust the operator's certificate", func(t *testing.T) {
		address, _, _ := net.SplitHostPort(host.Address)
		chain, key, err := cert.GenerateSelfSignedCertKey(address, nil, nil)
		require.NoError(t, err)
		host.StopFront(t)
		host.StartFront(t, "--tls-cert-file", stack.File(t, "tls.crt", string(chain)),
			"--tls-private-key-file", stack.File(t, "tls.key", string(key)))

		stack.Eventually(t, "a kubeconfig with the operator's CA", func() error {
			return withoutServerName(t, w.Connect(t, "dev").Login).GetJSON(t, "/api", nil)
		})
		w.Kubectl("create", "--dry-run=server", "-o", "yaml", "-f", "-").WithStdin(offClusterYAML("new", "")).
			Retry(t, v1alpha1.CreatedByAnnotation+": alice")
	})
}

// startFrontAsSystemd starts a front that gets its listening socket by systemd's protocol.
func startFrontAsSystemd(t *testing.T, host *stack.Standalone) *exec.Cmd {
	t.Helper()
	l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", host.Address)
	require.NoError(t, err)
	defer l.Close()
	socket, err := l.(*net.TCPListener).File()
	require.NoError(t, err)
	defer socket.Close()

	const script = `LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" front --state-dir "$1"`
	cmd := stack.Command{Path: "sh", Args: []string{"-c", script, stack.Bin("slipway"), host.Dir}}.Cmd(t.Context())
	cmd.ExtraFiles = []*os.File{socket}
	require.NoError(t, cmd.Start())
	return cmd
}

// testMountSockets makes many requests through kcp, which opens a new connection to the front for each.
func testMountSockets(t *testing.T, host *stack.Standalone, w stack.Workspace, c stack.Cluster) {
	descriptors := fmt.Sprintf("/proc/%d/fd/", host.PID(t, "front", ""))
	countSockets := func() (count int) {
		entries, err := os.ReadDir(descriptors)
		require.NoError(t, err)
		for _, entry := range entries {
			if target, _ := os.Readlink(descriptors + entry.Name()); strings.HasPrefix(target, "socket:") {
				count++
			}
		}
		return count
	}
	before := countSockets()

	shared.TrustFront(t, host.Address, c.Status.URLCertificateAuthority)
	mount := w.Mount(t, c)
	waitForConfigMap(t, mount, "kube-root-ca.crt")
	config := mount.Config(t)
	client, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	peak := 0
	for range 300 {
		require.Equal(t, http.StatusOK, statusCode(t.Context(), client, config.Host+"/version"))
		peak = max(peak, countSockets())
	}
	assert.LessOrEqual(t, peak, before+20)
	stack.Eventually(t, "idle connections to close", func() error {
		count := countSockets()
		return stack.Expect(count <= before, "there are %d sockets, and there were %d", count, before)
	})
}

func testCertificateRenewal(t *testing.T, host *stack.Standalone, w stack.Workspace, c stack.Cluster) {
	host.RestartProvider(t, "--certificate-lifetime=45s")
	expiry := func(config *rest.Config) time.Time {
		tlsConfig, err := rest.TLSConfigFor(config)
		require.NoError(t, err)
		conn, err := (&tls.Dialer{Config: tlsConfig}).DialContext(t.Context(), "tcp", host.Address)
		require.NoError(t, err)
		defer conn.Close()
		return conn.(*tls.Conn).ConnectionState().PeerCertificates[0].NotAfter
	}
	direct, virtual := c.Config(t), w.Virtual(t, c).Config(t)
	virtual.ServerName = v1alpha1.URLServerName

	firstExpiry := map[*rest.Config]time.Time{}
	for _, route := range []*rest.Config{direct, virtual} {
		stack.Eventually(t, "a short-lived certificate", func() error {
			firstExpiry[route] = expiry(route)
			return stack.Expect(time.Until(firstExpiry[route]) < time.Minute, "it lasts until %s", firstExpiry[route])
		})
	}

	t.Log("k3s's certificates are renewed by a roll")
	w.Wait(t, "jsonpath={.status.activeSlot}=b", "cluster", "dev")
	stack.Eventually(t, "the first slot to be replaced", func() error {
		slot := fmt.Sprintf("/proc/%d/root/data", host.Status(t).PID("slot", c.ID()))
		served, err := cert.CertsFromFile(slot + "/k3s/server/tls/serving-kube-apiserver.crt")
		if err != nil {
			return err
		}
		return stack.Expect(time.Until(served[0].NotAfter) < 25*time.Hour, "it lasts until %s", served[0].NotAfter)
	})

	for route, first := range firstExpiry {
		stack.Eventually(t, "a renewal", func() error {
			return stack.Expect(expiry(route).After(first), "it is the same")
		})
	}

	t.Log("and so are those of a cluster that sleeps past the date")
	last := expiry(direct)
	w.Plugin("sleep", "dev").Run(t)
	<-time.After(time.Until(last.Add(time.Second)))
	requireAuthenticated(t, c.Login)
}
