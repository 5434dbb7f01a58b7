//go:build e2e

package e2e

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"slipway.dev/slipway/e2e/internal/stack"
)

// dialFront opens a TCP connection to the port of a cluster's direct route.
func dialFront(t *testing.T, c stack.Cluster) net.Conn {
	t.Helper()
	address, _, _ := strings.Cut(strings.TrimPrefix(c.Status.Endpoint, "https://"), "/")
	conn, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(stack.Timeout)))
	return conn
}

// dialHTTP1 opens a TLS connection for HTTP/1.1, as the cluster's admin.
func dialHTTP1(t *testing.T, c stack.Cluster) net.Conn {
	t.Helper()
	return tls.Client(dialFront(t, c), tlsConfigFor(t, c.Login, "http/1.1"))
}

// rawRequest sends an HTTP/1.1 request exactly as it is written. The reader holds whatever follows the response.
func rawRequest(t *testing.T, conn net.Conn, request string) (*http.Response, *bufio.Reader) {
	t.Helper()
	_, err := io.WriteString(conn, request)
	require.NoError(t, err)
	reader := bufio.NewReader(conn)
	resp, err := http.ReadResponse(reader, nil)
	require.NoError(t, err)
	return resp, reader
}

// oneByteConn sends each byte in a write of its own.
type oneByteConn struct{ net.Conn }

func (c oneByteConn) Write(p []byte) (int, error) {
	for i := range p {
		if _, err := c.Conn.Write(p[i : i+1]); err != nil {
			return i, err
		}
	}
	return len(p), nil
}

func testDirectStreams(t *testing.T, c stack.Cluster) {
	for protocol, major := range map[string]int{"http/1.1": 1, "h2": 2} {
		t.Run(fmt.Sprint("a watch over HTTP ", major), func(t *testing.T) {
			config, name := c.Config(t), fmt.Sprint("watched-", major)
			config.NextProtos = []string{protocol}
			path := configMapsPath + "?watch=true&timeoutSeconds=120&fieldSelector=metadata.name=" + name
			resp := send(t, config, http.MethodGet, path, "", nil)
			createConfigMap(t, c, name)
			stack.Contains(t, readLine(t, resp.Body), `"ADDED"`, name)
			assert.Equal(t, major, resp.ProtoMajor)
		})
	}
	t.Run("a watch over a WebSocket", func(t *testing.T) {
		config, err := websocket.NewConfig("wss://any"+watchDefaultNamespace, "https://any")
		require.NoError(t, err)
		socket, err := websocket.NewClient(config, dialHTTP1(t, c))
		require.NoError(t, err)
		var event string
		require.NoError(t, websocket.Message.Receive(socket, &event))
		stack.Contains(t, event, `"ADDED"`, `"default"`)
	})
	t.Run("an upgrade to SPDY carries bytes both ways", func(t *testing.T) {
		// There is no kubelet, so the apiserver's node proxy leads to an echo server in the apiserver's own sandbox.
		echo := sandboxExec(t, c)("echo", "127.0.0.1:8099").Cmd(t.Context())
		out, err := echo.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, echo.Start())
		t.Cleanup(func() { _ = echo.Wait() })
		readLine(t, out)
		c.Apply(t, `{apiVersion: v1, kind: Node, metadata: {name: echo},
  status: {addresses: [{type: InternalIP, address: 127.0.0.1}]}}`)

		conn := dialHTTP1(t, c)
		resp, stream := rawRequest(t, conn, "GET /api/v1/nodes/http:echo:8099/proxy/ HTTP/1.1\r\n"+
			"Host: any\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
		require.Equal(t, http.StatusSwitchingProtocols, resp.StatusCode)
		require.Equal(t, "SPDY/3.1", resp.Header.Get("Upgrade"))
		fmt.Fprintln(conn, "there and back")
		stack.Contains(t, readLine(t, stream), "there and back")
	})
}

const watchDefaultNamespace = "/api/v1/namespaces?watch=true&fieldSelector=metadata.name=default"

func testDirectIdentity(t *testing.T, c stack.Cluster) {
	forged := http.Header{
		"X-Remote-User":        {"mallory"},
		"X-Remote-Group":       {"system:masters", "forged"},
		"X-Remote-Extra-Scope": {"forged"},
	}
	t.Run("a service account's token works as that account", func(t *testing.T) {
		account := serviceAccountLogin(t, c, "default")
		_, user := whoAmI(t, account, forged)
		assert.Contains(t, user, "system:serviceaccount:default:default")
		assert.NotContains(t, user, "forged")
		account.Kubectl("get", "secrets").Fails(t, "Forbidden")
	})
	t.Run("identity headers are dropped", func(t *testing.T) {
		_, user := whoAmI(t, c.Login, forged)
		assert.Contains(t, user, "slipway:admin")
		assert.NotContains(t, user, "forged")
		for _, token := range []string{"", "not-a-token"} {
			code, body := whoAmI(t, c.WithToken(t, token), forged)
			assert.Equal(t, http.StatusUnauthorized, code, "with the token %q: %s", token, body)
		}
	})
	t.Run("an admin can impersonate", func(t *testing.T) {
		c.Kubectl("get", "secrets", "--as", "someone").Fails(t, `User "someone" cannot list`)
	})
	t.Run("CONNECT is refused", func(t *testing.T) {
		resp, _ := rawRequest(t, dialHTTP1(t, c), "CONNECT 127.0.0.1:2379 HTTP/1.1\r\nHost: 127.0.0.1:2379\r\n\r\n")
		assert.Equal(t, http.StatusMethodNotAllowed, resp.StatusCode)
	})
}

func testDirectHandshakes(t *testing.T, c stack.Cluster) {
	t.Run("a ClientHello may come a byte at a time", func(t *testing.T) {
		conn := tls.Client(oneByteConn{dialFront(t, c)}, tlsConfigFor(t, c.Login, "http/1.1"))
		resp, _ := rawRequest(t, conn, "GET /version HTTP/1.1\r\nHost: any\r\n\r\n")
		assert.Equal(t, http.StatusOK, resp.StatusCode)
	})
	t.Run("an unknown name gets an alert", func(t *testing.T) {
		config := tlsConfigFor(t, c.Login, "h2")
		config.ServerName = "aaaaaaaaaaaaaaaa.slipway.internal"
		assert.ErrorContains(t, tls.Client(dialFront(t, c), config).HandshakeContext(t.Context()), "unrecognized name")
	})
	t.Run("garbage and silence are disconnected", func(t *testing.T) {
		conns := []net.Conn{dialFront(t, c)}
		for _, garbage := range [][]byte{
			[]byte("GET / HTTP/1.1\r\n\r\n"), bytes.Repeat([]byte{22, 3, 1, 255}, 1000), {22, 3, 1, 0, 50, 1},
		} {
			conn := dialFront(t, c)
			_, err := conn.Write(garbage)
			require.NoError(t, err)
			conns = append(conns, conn)
		}
		requireAuthenticated(t, c.Login)
		for i, conn := range conns {
			_, err := io.ReadAll(conn)
			assert.False(t, os.IsTimeout(err), "connection %d is still open", i)
		}
	})
}
