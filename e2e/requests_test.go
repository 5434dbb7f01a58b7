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

	"golang.org/x/net/websocket"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/e2e/internal/stack"
)

func tlsOf(t *testing.T, login stack.Login, protocol string) *tls.Config {
	t.Helper()
	config, err := rest.TLSConfigFor(login.Config(t))
	stack.Must(t, err)
	config.NextProtos = []string{protocol}
	return config
}

// send makes one request with client-go's transport, and none of its retries.
func send(t *testing.T, config *rest.Config, method, path, body string, header http.Header) *http.Response {
	t.Helper()
	client, err := rest.HTTPClientFor(config)
	stack.Must(t, err)
	req, err := http.NewRequestWithContext(t.Context(), method, config.Host+path, strings.NewReader(body))
	stack.Must(t, err)
	if header != nil {
		req.Header = header.Clone()
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := client.Do(req)
	stack.Must(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return resp
}

func whoAmI(t *testing.T, login stack.Login, header http.Header) (status int, answer string) {
	t.Helper()
	resp := send(t, login.Config(t), http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}", header)
	body, err := io.ReadAll(resp.Body)
	stack.Must(t, err)
	return resp.StatusCode, string(body)
}

func dial(t *testing.T, c stack.Cluster) net.Conn {
	t.Helper()
	conn, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", strings.TrimPrefix(c.Status.Endpoint, "https://"))
	stack.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	stack.Must(t, conn.SetDeadline(time.Now().Add(stack.Patience)))
	return conn
}

// rawRequest sends an HTTP/1.1 request as it is written.
func rawRequest(t *testing.T, conn net.Conn, request string) (*http.Response, *bufio.Reader) {
	t.Helper()
	_, err := io.WriteString(conn, request)
	stack.Must(t, err)
	rest := bufio.NewReader(conn)
	resp, err := http.ReadResponse(rest, nil)
	stack.Must(t, err)
	return resp, rest
}

type bytewise struct{ net.Conn }

func (b bytewise) Write(p []byte) (int, error) {
	for i := range p {
		if _, err := b.Conn.Write(p[i : i+1]); err != nil {
			return i, err
		}
	}
	return len(p), nil
}

func TestTheDirectRoute(t *testing.T) {
	t.Parallel()
	c := shared.Workspace(t, stack.Bound, "alice").Create(t, "dev", "--secrets=false")
	silent := dial(t, c)

	for protocol, major := range map[string]int{"http/1.1": 1, "h2": 2} {
		t.Run("a watch streams over "+protocol, func(t *testing.T) {
			config, name := c.Config(t), fmt.Sprint("watched-", major)
			config.NextProtos = []string{protocol}
			resp := send(t, config, http.MethodGet, "/api/v1/configmaps?watch=true&timeoutSeconds=120&fieldSelector=metadata.name="+name, "", nil)
			c.Kubectl("create", "configmap", name).Run(t)
			event, err := bufio.NewReader(resp.Body).ReadString('\n')
			stack.Must(t, err)
			stack.Contains(t, event, `"ADDED"`, name)
			if resp.ProtoMajor != major {
				t.Errorf("it went over %s", resp.Proto)
			}
		})
	}
	t.Run("a watch streams over a WebSocket", func(t *testing.T) {
		config, err := websocket.NewConfig("wss://any/api/v1/namespaces?watch=true&fieldSelector=metadata.name=default", "https://any")
		stack.Must(t, err)
		socket, err := websocket.NewClient(config, tls.Client(dial(t, c), tlsOf(t, c.Login, "http/1.1")))
		stack.Must(t, err)
		var event string
		stack.Must(t, websocket.Message.Receive(socket, &event))
		stack.Contains(t, event, `"ADDED"`, `"default"`)
	})
	t.Run("an upgrade to SPDY carries bytes both ways", func(t *testing.T) {
		// There is no kubelet, so the apiserver's node proxy leads to an echo in its own sandbox.
		echo := visit(t, c, "echo", "127.0.0.1:8099").Cmd(t.Context())
		out, err := echo.StdoutPipe()
		stack.Must(t, err)
		stack.Must(t, echo.Start())
		t.Cleanup(func() { _ = echo.Wait() })
		_, err = bufio.NewReader(out).ReadString('\n')
		stack.Must(t, err)
		c.Kubectl("create", "-f", "-").With("{apiVersion: v1, kind: Node, metadata: {name: echo}, status: {addresses: [{type: InternalIP, address: 127.0.0.1}]}}").Run(t)

		conn := tls.Client(dial(t, c), tlsOf(t, c.Login, "http/1.1"))
		resp, stream := rawRequest(t, conn, "GET /api/v1/nodes/http:echo:8099/proxy/ HTTP/1.1\r\nHost: any\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
		if resp.StatusCode != http.StatusSwitchingProtocols || resp.Header.Get("Upgrade") != "SPDY/3.1" {
			body, _ := io.ReadAll(resp.Body)
			t.Fatalf("got %s: %s", resp.Status, body)
		}
		fmt.Fprintln(conn, "there and back")
		line, err := stream.ReadString('\n')
		stack.Must(t, err)
		stack.Contains(t, line, "there and back")
	})

	forged := http.Header{"X-Remote-User": {"mallory"}, "X-Remote-Group": {"system:masters", "forged"}, "X-Remote-Extra-Scope": {"forged"}}
	t.Run("a service account's token works, as that account", func(t *testing.T) {
		account := c.WithToken(t, strings.TrimSpace(c.Kubectl("create", "token", "default").Run(t)))
		_, answer := whoAmI(t, account, forged)
		stack.Contains(t, answer, "system:serviceaccount:default:default")
		if strings.Contains(answer, "forged") {
			t.Errorf("a forged header counted: %s", answer)
		}
		account.Kubectl("get", "secrets").Fails(t, "Forbidden")
	})
	t.Run("identity headers are dropped", func(t *testing.T) {
		if _, answer := whoAmI(t, c.Login, forged); !strings.Contains(answer, "slipway:admin") || strings.Contains(answer, "forged") {
			t.Errorf("the admin is %s", answer)
		}
		for _, token := range []string{"", "not-a-token"} {
			if status, answer := whoAmI(t, c.WithToken(t, token), forged); status != http.StatusUnauthorized {
				t.Errorf("with the token %q: %d %s", token, status, answer)
			}
		}
	})
	t.Run("an admin can impersonate", func(t *testing.T) {
		c.Kubectl("get", "secrets", "--as", "someone").Fails(t, `User "someone" cannot list`)
	})
	t.Run("CONNECT is refused", func(t *testing.T) {
		resp, _ := rawRequest(t, tls.Client(dial(t, c), tlsOf(t, c.Login, "http/1.1")), "CONNECT 127.0.0.1:2379 HTTP/1.1\r\nHost: 127.0.0.1:2379\r\n\r\n")
		if resp.StatusCode != http.StatusMethodNotAllowed {
			t.Errorf("got %s", resp.Status)
		}
	})

	t.Run("a ClientHello may come a byte at a time", func(t *testing.T) {
		resp, _ := rawRequest(t, tls.Client(bytewise{dial(t, c)}, tlsOf(t, c.Login, "http/1.1")), "GET /version HTTP/1.1\r\nHost: any\r\n\r\n")
		if resp.StatusCode != http.StatusOK {
			t.Errorf("got %s", resp.Status)
		}
	})
	t.Run("an unknown name is told so", func(t *testing.T) {
		config := tlsOf(t, c.Login, "h2")
		config.ServerName = "aaaaaaaaaaaaaaaa.slipway.internal"
		stack.Contains(t, fmt.Sprint(tls.Client(dial(t, c), config).HandshakeContext(t.Context())), "unrecognized name")
	})
	t.Run("garbage and silence are hung up on", func(t *testing.T) {
		conns := []net.Conn{silent}
		for _, garbage := range [][]byte{[]byte("GET / HTTP/1.1\r\n\r\n"), bytes.Repeat([]byte{22, 3, 1, 255}, 1000), {22, 3, 1, 0, 50, 1}} {
			conn := dial(t, c)
			_, err := conn.Write(garbage)
			stack.Must(t, err)
			conns = append(conns, conn)
		}
		c.Kubectl("get", "namespace", "default").Run(t)
		for i, conn := range conns {
			if _, err := io.ReadAll(conn); os.IsTimeout(err) {
				t.Errorf("connection %d is still open", i)
			}
		}
	})
}
