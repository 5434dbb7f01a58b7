package egress

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
)

// The policy is a pure function, so this test dials none of these addresses.
func TestPolicy(t *testing.T) {
	policy := Policy{
		Allow: []netip.Prefix{netip.MustParsePrefix("10.7.0.0/16")},
		Own:   []netip.Addr{netip.MustParseAddr("203.0.113.9"), netip.MustParseAddr("2001:db8::9")},
	}
	for _, allowed := range []string{
		"203.0.113.1", "2001:db8::1", "::ffff:203.0.113.1", "64:ff9b::cb00:7101", "10.7.0.1", "::ffff:10.7.0.1",
	} {
		require.True(t, policy.Permits(netip.MustParseAddr(allowed)), allowed)
	}
	for _, denied := range []string{
		"127.0.0.1", "127.9.9.9", "::1", "0.0.0.0", "0.1.2.3", "::",
		"10.8.0.1", "172.16.0.1", "192.168.1.1", "100.64.0.1", "fd00::1",
		"169.254.1.1", "fe80::1", "fe80::1%eth0", "224.0.0.1", "ff02::1", "255.255.255.255", "198.18.0.1", "fec0::1",
		"::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::7f00:1", "64:ff9b::a08:1", "2002:7f00:1::",
		"203.0.113.9", "::ffff:203.0.113.9", "2001:db8::9", "2001:db8::9%eth0",
	} {
		require.False(t, policy.Permits(netip.MustParseAddr(denied)), denied)
	}
	require.False(t, policy.Permits(netip.Addr{}))
}

func listen(t *testing.T, host string) net.Listener {
	l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", host+":0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

// startProxy starts a proxy, and two listeners on the loopback of which it allows only the first.
func startProxy(t *testing.T) (proxy, allowed, denied net.Listener) {
	proxy = listen(t, "127.0.0.1")
	allow := []netip.Prefix{netip.MustParsePrefix("127.0.0.10/32")}
	go Proxy{Allow: func() []netip.Prefix { return allow }}.Serve(proxy)
	return proxy, listen(t, "127.0.0.10"), listen(t, "127.0.0.1")
}

func TestATunnelOpensOnlyWhereThePolicyAllows(t *testing.T) {
	proxy, allowed, denied := startProxy(t)
	connect := func(target string) (int, io.Reader) {
		conn, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", proxy.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: other\r\n\r\nearly", target)
		rest := bufio.NewReader(conn)
		resp, err := http.ReadResponse(rest, &http.Request{Method: http.MethodConnect})
		require.NoError(t, err)
		return resp.StatusCode, rest
	}
	_, port, _ := net.SplitHostPort(denied.Addr().String())
	for _, host := range []string{"127.0.0.1", "localhost", "[::ffff:127.0.0.1]"} {
		code, _ := connect(host + ":" + port)
		require.Equal(t, http.StatusForbidden, code, host)
	}

	code, tunnel := connect(allowed.Addr().String())
	require.Equal(t, http.StatusOK, code)
	target, err := allowed.Accept()
	require.NoError(t, err)
	_, err = io.CopyN(target, target, int64(len("early")))
	require.NoError(t, err)
	require.NoError(t, target.Close())
	echoed, err := io.ReadAll(tunnel)
	require.NoError(t, err)
	require.Equal(t, "early", string(echoed))
}

func TestPlainHTTPHasTheSamePolicyAsATunnel(t *testing.T) {
	proxy, allowed, denied := startProxy(t)
	proxyURL := &url.URL{Scheme: "http", Host: proxy.Addr().String()}
	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxyURL)}}
	teapot := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })
	for l, want := range map[net.Listener]int{allowed: http.StatusTeapot, denied: http.StatusForbidden} {
		go func() { _ = http.Serve(l, teapot) }()
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+l.Addr().String(), nil)
		require.NoError(t, err)
		resp, err := client.Do(req)
		require.NoError(t, err)
		require.Equal(t, want, resp.StatusCode)
	}
}
