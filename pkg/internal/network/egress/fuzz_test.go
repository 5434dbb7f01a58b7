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

// Nothing here is dialled: the policy is a function.
func FuzzEverySpellingOfAnAddressIsJudgedAlike(f *testing.F) {
	for _, seed := range []string{"203.0.113.1", "203.0.113.9", "10.7.0.1", "10.8.0.1", "127.0.0.1", "2001:db8::1", "fe80::1%eth0", "64:ff9b::7f00:1"} {
		f.Add(seed)
	}
	policy := Policy{Allow: []netip.Prefix{netip.MustParsePrefix("10.7.0.0/16")}, Own: []netip.Addr{netip.MustParseAddr("203.0.113.9")}}
	f.Fuzz(func(t *testing.T, text string) {
		addr, _ := netip.ParseAddr(text)
		open, ip := policy.Permits(addr), net.IP(addr.AsSlice())
		if !addr.IsValid() || ip.IsLoopback() || ip.IsLinkLocalUnicast() || ip.IsMulticast() || ip.IsUnspecified() {
			require.False(t, open)
		} else if ip.IsPrivate() {
			require.Equal(t, policy.Allow[0].Contains(addr.Unmap()), open)
		}
		require.Equal(t, open, policy.Permits(addr.WithZone("zone")))
		if addr.Is4() {
			for _, prefix := range []string{"::ffff:", "64:ff9b::"} {
				require.Equal(t, open, policy.Permits(netip.MustParseAddr(prefix+text)), prefix)
			}
		}
	})
}

// scripted is a client that sends all that it has, and keeps what it gets.
type scripted struct {
	net.Conn
	sends  io.Reader
	got    bytes.Buffer
	closed chan struct{}
}

func (s *scripted) Read(p []byte) (int, error)  { return s.sends.Read(p) }
func (s *scripted) Write(p []byte) (int, error) { return s.got.Write(p) }
func (s *scripted) Close() error                { close(s.closed); return s.Conn.Close() }

// A request that names an address outside is left out, so that nothing is resolved or dialled.
func FuzzOnlyALocalTunnelGetsWhatFollowsItsRequest(f *testing.F) {
	const local = "webhook.invalid:443"
	for _, seed := range []string{
		"CONNECT " + local + " HTTP/1.1\r\nHost: other\r\n\r\nearly", "CONNECT " + local + " HTTP/1.0\nContent-Length: 2\n\n\x16\x03\x01",
		"CONNECT " + local + " HTTP/1.1\r\nHost: a b\r\n\r\n", "GET / HTTP/1.1\r\nHost: " + local + "\r\n\r\n", "GET https://" + local + " HTTP/1.1\r\n\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		following := bufio.NewReader(bytes.NewReader(sent))
		r, err := http.ReadRequest(following)
		if err != nil || (r.Method == http.MethodConnect && r.URL.Host != local) || (r.URL.Scheme == "http" && r.URL.Host != "") {
			t.Skip("it is no request, or one for outside")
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
			answer := httptest.NewRecorder()
			proxy.ServeHTTP(answer, r)
			require.Equal(t, http.StatusMethodNotAllowed, answer.Code)
			return
		}
		l := connlistener.New()
		defer l.Close()
		go proxy.Serve(l)
		pipe, _ := net.Pipe()
		client := &scripted{Conn: pipe, sends: bytes.NewReader(sent), closed: make(chan struct{})}
		l.Deliver(client)
		<-client.closed
		if tunnelled == nil {
			require.Regexp(t, `^HTTP/1\.[01] [45]`, client.got.String())
			return
		}
		want, _ := io.ReadAll(following)
		require.True(t, slices.Equal(want, tunnelled), "%q is not %q", tunnelled, want)
		require.Equal(t, "HTTP/1.1 200 OK\r\n\r\n", client.got.String())
	})
}
