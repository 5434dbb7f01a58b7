package front

import (
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/secrets/vaultaudit"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestAnAuditLogHasEveryHostsEntriesOrSaysWhoseItLacks(t *testing.T) {
	authority, err := pki.NewCA("hosts")
	require.NoError(t, err)
	makeHost := func(name string) *host {
		dir, err := state.Open(t.TempDir())
		require.NoError(t, err)
		file := &state.Host{Name: name, PeerAddress: "unused", PeerCA: authority}
		require.NoError(t, state.Write(dir.HostFile(), file))
		return newHost(dir, nil)
	}
	listen := func(serve func(net.Conn)) string {
		l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { l.Close() })
		go func() {
			if conn, err := l.Accept(); err == nil {
				serve(conn)
			}
		}()
		return l.Addr().String()
	}
	here, there := makeHost("a"), makeHost("b")
	require.NoError(t, there.dir.Workspaces().Save(&state.Workspace{LogicalCluster: "ws"}))
	log := vaultaudit.Log{Dir: there.dir, Workspace: "ws"}
	for _, path := range []string{"wanted", "other"} {
		entry := vaultaudit.Entry{User: "ann", Path: path}
		require.NoError(t, log.RecordRefusal(t.Context(), entry, http.StatusForbidden))
	}
	routes := &state.Routes{Lost: []string{"lost"}, Peers: state.Peers{
		"b":      listen(func(conn net.Conn) { servePeer(t.Context(), there, keeperlink.Client{}, conn, func() {}) }),
		"broken": listen(func(conn net.Conn) { conn.Close() }),
	}}
	require.NoError(t, here.dir.Routes().Update(&state.Routes{}, routes))

	query := vaultaudit.Query{Path: "wanted", Tail: vaultaudit.All}
	entries, missing := here.fetchPeerAuditLogs(t.Context(), "ws", query)
	require.Len(t, entries, 1)
	require.Equal(t, "ann", entries[0].User)
	require.Equal(t, []string{"broken", "lost"}, missing)
}
