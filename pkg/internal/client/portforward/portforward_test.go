package portforward

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/protocol/tunnel"
)

func TestParsePort(t *testing.T) {
	for text, want := range map[string]string{
		"9443":                     "localhost:9443 localhost:9443",
		"127.0.0.1:443=9443":       "localhost:443 localhost:9443",
		"Hooks.Example.test:443":   "hooks.example.test:443 localhost:443",
		"ns/web:443=[::1]:9443":    "ns/web:443 [::1]:9443",
		"ns/web:443=container:843": "ns/web:443 container:843",
	} {
		port, err := ParsePort(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, port.String()+" "+port.Local)
	}
	for text, want := range map[string]string{
		"":                   "is not a port",
		"0":                  "is not a port",
		"65536":              "is not a port",
		"443=":               "is not a port",
		"443=:9443":          "local host is empty",
		":443":               "is not a host name",
		"443:9443":           "is not a host name",
		"a b:443":            "is not a host name",
		"ns/web":             "port is missing",
		"ns/web:https":       "is not a port",
		"ns/a/b:443":         "is not a Service's name",
		"https://a.test:443": "without its scheme",
	} {
		_, err := ParsePort(text)
		assert.ErrorContains(t, err, want, text)
	}
}

// fakeKeeper accepts tunnels, unless refusal has a status code.
type fakeKeeper struct {
	refusal atomic.Int32
	refused chan struct{}
	tunnels chan *tunnel.Client
}

func (k *fakeKeeper) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if code := k.refusal.Load(); code != 0 {
		w.WriteHeader(int(code))
		k.refused <- struct{}{}
	} else if client, err := tunnel.Accept(w, r); err == nil {
		_ = client.Report(r.Context(), nil)
		k.tunnels <- client
	}
}

func startForward(t *testing.T, reconnectTimeout time.Duration) (*Forward, *fakeKeeper) {
	keeper := &fakeKeeper{refused: make(chan struct{}, 100), tunnels: make(chan *tunnel.Client, 10)}
	server := httptest.NewServer(keeper)
	t.Cleanup(server.Close)
	local := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(local.Close)
	port, err := ParsePort("443=" + local.Listener.Addr().String())
	require.NoError(t, err)

	forward, err := Start(t.Context(), Config{
		Cluster: &rest.Config{Host: server.URL}, Ports: []Port{port}, ReconnectTimeout: reconnectTimeout,
		Log: func(string) {},
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = forward.Stop() })
	return forward, keeper
}

func TestReconnectsThroughAnOutage(t *testing.T) {
	forward, keeper := startForward(t, 0)
	keeper.refusal.Store(http.StatusServiceUnavailable)
	(<-keeper.tunnels).Close()
	<-keeper.refused
	keeper.refusal.Store(0)

	client := <-keeper.tunnels
	conn, err := client.Dial(t.Context(), 0)
	require.NoError(t, err)
	_, err = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	require.NoError(t, err)
	answer, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Contains(t, string(answer), "404 page not found")

	for _, position := range []int{-1, 1} {
		_, err = client.Dial(t.Context(), position)
		assert.Error(t, err, "the keeper has reached a port that was not offered")
	}
	require.NoError(t, forward.Stop())
	<-client.Done()
}

func TestEndsByItself(t *testing.T) {
	for code, want := range map[int32]string{
		http.StatusUnauthorized:       "the forward has ended: 401",
		http.StatusServiceUnavailable: "could not reconnect within 1ms",
	} {
		forward, keeper := startForward(t, time.Millisecond)
		keeper.refusal.Store(code)
		(<-keeper.tunnels).Close()
		<-forward.Done()
		assert.ErrorContains(t, forward.Stop(), want)
	}
}
