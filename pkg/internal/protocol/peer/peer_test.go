package peer

import (
	"io"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
)

func newTestIdentity(t *testing.T, ca pki.Pair) *Identity {
	made, err := NewIdentity(&state.Host{Name: "host", PeerCA: ca})
	require.NoError(t, err)
	return made
}

// cutAfter is a connection whose writes fail after a number of bytes.
type cutAfter struct {
	net.Conn
	left *int
}

func (c cutAfter) Write(p []byte) (int, error) {
	if *c.left -= len(p); *c.left < 0 {
		return 0, io.ErrClosedPipe
	}
	return c.Conn.Write(p)
}

func TestAFolderIsSentWholeAndOnlyForTheCurrentMoveToAKnownHost(t *testing.T) {
	ca, err := pki.NewCA("hosts")
	require.NoError(t, err)
	host, err := state.Open(t.TempDir())
	require.NoError(t, err)
	cluster := &state.Cluster{ID: state.NewID(), Lifecycle: state.Moving, Epoch: 2}
	require.NoError(t, host.Create(cluster, &state.Keys{}))
	dir := host.Cluster(cluster.ID)
	require.NoError(t, atomicfile.Write(dir.DatastoreFile(), []byte("data")))
	require.NoError(t, dir.SaveDatabaseLogin(&state.DatabaseLogin{}))
	l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()

	server := newTestIdentity(t, ca)
	fetch := func(as *Identity, epoch int64, bytes int) (state.ClusterDir, error) {
		served := make(chan struct{})
		defer func() { <-served }()
		go func() {
			defer close(served)
			raw, _ := l.Accept()
			defer raw.Close()
			if conn, request, err := server.Accept(raw); err == nil {
				_ = SendFolder(cutAfter{conn, &bytes}, host.Cluster(request.ID), request.Epoch)
			}
		}()
		conn, err := as.Dial(t.Context(), l.Addr().String(), Request{Op: OpFetch, ID: cluster.ID, Epoch: epoch})
		if err != nil {
			return "", err
		}
		defer conn.Close()
		into := state.ClusterDir(t.TempDir())
		return into, ReceiveFolder(conn, into)
	}
	got, err := fetch(newTestIdentity(t, ca), 2, 1<<20)
	require.NoError(t, err)
	data, err := os.ReadFile(got.DatastoreFile())
	require.NoError(t, err)
	require.Equal(t, "data", string(data))
	_, err = got.DatabaseLogin()
	require.ErrorIs(t, err, os.ErrNotExist)

	_, err = fetch(newTestIdentity(t, ca), 1, 1<<20)
	require.ErrorIs(t, err, ErrNotHere)
	for bytes := 512 + 3; bytes < 3000; bytes += 512 {
		_, err = fetch(newTestIdentity(t, ca), 2, bytes)
		require.Error(t, err)
	}
	other, err := pki.NewCA("hosts")
	require.NoError(t, err)
	outsider := newTestIdentity(t, other)
	outsider.client.RootCAs = ca.Pool()
	_, err = fetch(outsider, 2, 1<<20)
	require.Error(t, err)
}
