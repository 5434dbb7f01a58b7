package egress

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/network/connlistener"
)

// The policy is a pure function, so this test dials none of these addresses.
func FuzzEveryEncodingOfAnAddressGetsTheSameDecision(f *testing.F) {
	for _, seed := range []string{
		"203.0.113.1", "203.0.113.9", "10.7.0.1", "10.8.0.1", "127.0.0.1", "2001:db8::1", "fe80::1%eth0",
		"64:ff9b::7f00:1",
	} {
		f.Add(seed)
	}
	policy := Policy{
		Allow: []netip.Prefix{netip.MustParsePrefix("10.7.0.0/16")},
		Own:   []netip.Addr{netip.MustParseAddr("203.0.113.9")},
	}
	f.Fuzz(func(t *testing.T, text string) {
		addr, _ := netip.ParseAddr(text)
		permitted := policy.Permits(addr)
		switch ip := net.IP(addr.AsSlice()); {
		case !addr.IsValid(), ip.IsLoopback(), ip.IsLinkLocalUnicast(), ip.IsMulticast(), ip.IsUnspecified():
			require.False(t, permitted)
		case ip.IsPrivate():
			require.Equal(t, policy.Allow[0].Contains(addr.Unmap()), permitted)
		}
		require.Equal(t, permitted, policy.Permits(addr.WithZone("zone")))
		if addr.Is4() {
			for _, prefix := range []string{"::ffff:", "64:ff9b::"} {
				require.Equal(t, permitted, policy.Permits(netip.MustParseAddr(prefix+text)), prefix)
			}
		}
	})
}

// scriptedConn is a client's connection that sends a fixed input, and records the proxy's reply.
type scriptedConn struct {
	net.Conn
	input  io.Reader
	output bytes.Buffer
	closed chan struct{}
}

func (s *scriptedConn) Read(p []byte) (int, error)  { return s.input.Read(p) }
func (s *scriptedConn) Write(p []byte) (int, error) { return s.output.Write(p) }
func (s *scriptedConn) Close() error                { close(s.closed); return s.Conn.Close() }

// A request for an external address is skipped, so that nothing is resolved or dialed.
func FuzzOnlyALocalTunnelGetsWhatFollowsItsRequest(f *testing.F) {
	const local = "webhook.invalid:443"
	for _, seed := range []string{
		"CONNECT " + local + " HTTP/1.1\r\nHost: other\r\n\r\nearly",
		"CONNECT " + local + " HTTP/1.0\nContent-Length: 2\n\n\x16\x03\x01",
		"CONNECT " + local + " HTTP/1.1\r\nHost: a b\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: " + local + "\r\n\r\n",
		"GET https://" + local + " HTTP/1.1\r\n\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		following := bufio.NewReader(bytes.NewReader(sent))
		r, err := http.ReadRequest(following)
		if err != nil {
			t.Skip("the input is not a request")
		}
		if (r.Method == http.MethodConnect && r.URL.Host != local) || (r.URL.Scheme == "http" && r.URL.Host != "") {
			t.Skip("the request is for an external address")
		}
		var tunnelled []byte
		proxy := Proxy{
			Allow: func() []netip.Prefix { panic("the proxy is about to dial") },
			Local: map[string]func(net.Conn){local: func(conn net.Conn) {
				defer conn.Close()
				tunnelled, _ = io.ReadAll(conn)
			}},
		}
		if r.Method != http.MethodConnect {
			response := httptest.NewRecorder()
			proxy.ServeHTTP(response, r)
			require.Equal(t, http.StatusMethodNotAllowed, response.Code)
			return
		}
		l := connlistener.New()
		defer l.Close()
		go proxy.Serve(l)
		pipe, _ := net.Pipe()
		client := &scriptedConn{Conn: pipe, input: bytes.NewReader(sent), closed: make(chan struct{})}
		l.Deliver(client)
		<-client.closed
		if tunnelled == nil {
			require.Regexp(t, `^HTTP/1\.[01] [45]`, client.output.String())
			return
		}
		want, _ := io.ReadAll(following)
		require.True(t, slices.Equal(want, tunnelled), "%q is not %q", tunnelled, want)
		require.Equal(t, "HTTP/1.1 200 OK\r\n\r\n", client.output.String())
	})
}
