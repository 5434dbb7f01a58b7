//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// keepConnecting makes a new connection for each request, on each login, until stop is called.
func keepConnecting(t *testing.T, logins ...stack.Login) (awaitMore func(), stop func()) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*stack.Patience)
	var (
		running sync.WaitGroup
		made    atomic.Int64
	)
	for _, login := range slices.Concat(logins, logins) {
		config := login.Config(t)
		config.NextProtos = []string{"http/1.1"}
		tlsConfig, err := rest.TLSConfigFor(config)
		stack.Must(t, err)
		transport, err := rest.HTTPWrappersForConfig(config, &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true})
		stack.Must(t, err)
		running.Go(func() {
			for ; ctx.Err() == nil; made.Add(1) {
				if code := get(ctx, &http.Client{Transport: transport}, config.Host+"/version"); code != http.StatusOK && ctx.Err() == nil {
					t.Errorf("request %d to %s: %d", made.Load(), config.Host, code)
					return
				}
			}
		})
	}
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return func() {
		enough := made.Load() + 200
		stack.Eventually(t, "more connections", func() error { return stack.Holds(t.Failed() || made.Load() >= enough, "there were %d", made.Load()) })
	}, stop
}

func TestTheFrontIsReplacedAndCertificatesAreRenewed(t *testing.T) {
	t.Parallel()
	host := newOwnHost(t, "root:fronts")
	host.install(t, "--allow-bind", "alice-team")
	stopProvider := host.provider(t)

	t.Log("the first front gets its socket as from systemd")
	l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", host.address)
	stack.Must(t, err)
	socket, err := l.(*net.TCPListener).File()
	stack.Must(t, err)
	first := stack.Command{Path: "sh", Args: []string{"-c", `LISTEN_PID=$$ LISTEN_FDS=1 exec "$@"`, "sh", stack.Bin("slipway"), "front", "--state-dir", host.Dir}}.Cmd(t.Context())
	first.ExtraFiles = []*os.File{socket}
	stack.Must(t, errors.Join(first.Start(), socket.Close(), l.Close()))
	w := host.workspace(t)
	c := w.Create(t, "dev", "--secrets=false")
	awaitMore, stop := keepConnecting(t, c.Login, w.Virtual(t, c))
	watched := send(t, w.Virtual(t, c).Config(t), http.MethodGet, "/api/v1/namespaces?watch=true", "", nil)

	t.Log("each hands it to its successor")
	for range 3 {
		awaitMore()
		old := host.PID(t, "front", "")
		host.front(t, "--replace")
		stack.Eventually(t, "the old front to end", func() error { return stack.Holds(!stack.Alive(old), "%d runs", old) })
	}
	awaitMore()
	stop()
	stack.Must(t, first.Wait())
	if events, err := io.ReadAll(watched.Body); err != nil || !bytes.HasSuffix(events, []byte("}\n")) {
		t.Errorf("the watch ended with %v", err)
	}

	t.Log("certificates are renewed before they expire, k3s's by a roll")
	stopProvider()
	host.provider(t, "--certificate-lifetime=45s")
	expiry := func(config *rest.Config) time.Time {
		settings, err := rest.TLSConfigFor(config)
		stack.Must(t, err)
		conn, err := (&tls.Dialer{Config: settings}).DialContext(t.Context(), "tcp", host.address)
		stack.Must(t, err)
		defer conn.Close()
		return conn.(*tls.Conn).ConnectionState().PeerCertificates[0].NotAfter
	}
	routes := []*rest.Config{c.Config(t), w.Virtual(t, c).Config(t)}
	routes[1].ServerName = v1alpha1.URLServerName
	var last time.Time
	for _, route := range routes {
		stack.Eventually(t, "a brief certificate", func() error {
			last = expiry(route)
			return stack.Holds(time.Until(last) < time.Minute, "it lasts until %s", last)
		})
	}
	for _, route := range routes {
		stack.Eventually(t, "its renewal", func() error { return stack.Holds(expiry(route).After(last), "it is the same") })
	}
	w.Await(t, "jsonpath={.status.activeSlot}=b", "cluster", "dev")
	served, err := cert.CertsFromFile(filepath.Join(host.ClusterDir(c.ID()), "slots", "b", "k3s", "server", "tls", "serving-kube-apiserver.crt"))
	if stack.Must(t, err); time.Until(served[0].NotAfter) > 25*time.Hour {
		t.Errorf("k3s's lasts until %s", served[0].NotAfter)
	}

	t.Log("and also for a cluster that sleeps past the date")
	last = expiry(routes[0])
	w.Kubectl("slipway", "sleep", "dev").Run(t)
	<-time.After(time.Until(last.Add(time.Second)))
	c.Kubectl("get", "namespaces").Run(t)
}
