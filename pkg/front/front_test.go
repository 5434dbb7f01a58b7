package front

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const knownName = "abcdefghijklmnop." + state.DefaultDomain

// clientHello returns the first record that a real client sends.
func clientHello(tb testing.TB, serverName string) []byte {
	tb.Helper()
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: serverName}).HandshakeContext(tb.Context()) }()
	record := make([]byte, maxClientHello)
	n, err := server.Read(record)
	require.NoError(tb, err)
	return record[:n]
}

// inRecords wraps a hello again, in records of a few bytes each.
func inRecords(hello []byte) (split []byte) {
	for part := range slices.Chunk(hello[5:], 7) {
		split = append(append(split, 22, 3, 1, 0, byte(len(part))), part...)
	}
	return split
}

// readInPieces runs readClientHello on a connection that delivers three bytes at a time.
func readInPieces(ctx context.Context, sent []byte) (string, []byte, error) {
	client, server := net.Pipe()
	defer server.Close()
	go func() {
		defer client.Close()
		for piece := range slices.Chunk(sent, 3) {
			_, _ = client.Write(piece)
		}
	}()
	return readClientHello(ctx, server, time.Minute)
}

func TestAHelloIsReadWholeHoweverItIsSplit(t *testing.T) {
	hello := clientHello(t, knownName)
	for _, sent := range [][]byte{hello, inRecords(hello)} {
		name, consumed, err := readInPieces(t.Context(), sent)
		require.NoError(t, err)
		require.Equal(t, knownName, name)
		require.Equal(t, sent, consumed)
	}
}

func FuzzReadHello(f *testing.F) {
	hello := clientHello(f, knownName)
	for _, seed := range [][]byte{
		hello, hello[:len(hello)/2], inRecords(hello),
		[]byte("GET / HTTP/1.1\r\n\r\n"), {22, 3, 1, 0, 4, 1, 0, 255, 255},
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		_, consumed, _ := readInPieces(t.Context(), sent)
		require.True(t, bytes.HasPrefix(sent, consumed))
		require.LessOrEqual(t, len(consumed), maxClientHello)
	})
}

func newTestRouter(t *testing.T) *router {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	ca, err := pki.NewCA("test")
	require.NoError(t, err)
	require.NoError(t, state.Write(dir.HostFile(), &state.Host{PublicHost: "login.test", Domain: "k.test", CA: ca}))
	for _, name := range []state.Name{"alias.test", "login.test", "x.k.test", state.ObjectName("ws", "dev")} {
		require.NoError(t, dir.Names().Bind(name, "abcdefghijklmnop"))
	}
	r := newRouter(keeperlink.Client{Dir: dir}, nil)
	r.helloTimeout = time.Second
	return r
}

func TestOnlyAClustersOwnNamesRouteToIt(t *testing.T) {
	r := newTestRouter(t)
	for _, name := range []string{knownName, "abcdefghijklmnop.k.test", "alias.test"} {
		id, direct := r.host.clusterForServerName(name)
		require.True(t, direct, name)
		require.Equal(t, state.ID("abcdefghijklmnop"), id)
	}
	for _, name := range []string{
		"", "abcdefghijklmnop", "x." + knownName, knownName + ".evil",
		"../names/alias.test", "login.test", "x.k.test", "ws_dev",
	} {
		_, direct := r.host.clusterForServerName(name)
		require.False(t, direct, name)
	}
}

func TestEachKindOfClientGetsItsAnswer(t *testing.T) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	r := newTestRouter(t)
	r.pass = func(_ context.Context, id state.ID, _ keeperlink.Op, conn clientConn) (net.Conn, error) {
		if id != "abcdefghijklmnop" {
			return nil, os.ErrNotExist
		}
		_, err := conn.socket.Write([]byte("passed"))
		return nil, err
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		r.serve(t.Context(), l, r.routeByServerName)
	}()
	t.Cleanup(func() { <-stopped })

	unrecognized := "\x15\x03\x03\x00\x02\x02\x70"
	for sent, want := range map[string]string{
		string(clientHello(t, knownName)):                               "passed",
		string(clientHello(t, "aaaaaaaaaaaaaaaa."+state.DefaultDomain)): unrecognized,
		"garbage": "",
		"":        "",
	} {
		conn, err := net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
		require.NoError(t, err)
		_, err = conn.Write([]byte(sent))
		require.NoError(t, err)
		got, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.Equal(t, want, string(got))
		conn.Close()
	}

	for range maxUnauthenticated {
		r.unauthenticated.TryAcquire(netip.MustParseAddr("127.0.0.9"), 0)
	}
	for client, want := range map[byte]string{9: "", 8: "passed"} {
		conn, err := net.DialTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, client)}, l.Addr().(*net.TCPAddr))
		require.NoError(t, err)
		_, _ = conn.Write(clientHello(t, knownName))
		got, _ := io.ReadAll(conn)
		require.Equal(t, want, string(got))
		conn.Close()
	}
}
