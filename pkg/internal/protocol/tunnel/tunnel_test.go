package tunnel

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"slipway.dev/slipway/pkg/internal/bubble"
)

// silentPeer returns a connection whose other end sends a greeting and its settings, and then nothing.
func silentPeer(greeting string) net.Conn {
	conn, peer := net.Pipe()
	go func() { _, _ = io.Copy(io.Discard, peer) }()
	go func() {
		_, _ = io.WriteString(peer, greeting)
		_ = http2.NewFramer(peer, nil).WriteSettings()
	}()
	return conn
}

type hijacker struct {
	http.ResponseWriter
	conn net.Conn
}

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) { return h.conn, nil, nil }

func TestTheKeeperNoticesASilentUser(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		start := time.Now()
		r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, Path, nil)
		client, err := Accept(hijacker{conn: silentPeer("")}, r)
		require.NoError(t, err)
		defer client.Close()
		<-client.Done()
		assert.Equal(t, 30*time.Second, time.Since(start))
	})
}

func TestTheUserNoticesASilentKeeper(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		start := time.Now()
		Server{}.Serve(t.Context(), silentPeer(http2.ClientPreface))
		assert.Equal(t, 30*time.Second, time.Since(start))
	})
}
