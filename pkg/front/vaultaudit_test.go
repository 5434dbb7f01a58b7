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
	newHost := func(name string) (state.Dir, *finder) {
		dir, err := state.Open(t.TempDir())
		require.NoError(t, err)
		require.NoError(t, state.Write(dir.HostFile(), &state.Host{Name: name, PeerAddress: "unused", PeerCA: authority}))
		return dir, newFinder(keeperlink.Client{Dir: dir}, followHost(dir))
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
	hereDir, here := newHost("a")
	thereDir, there := newHost("b")
	require.NoError(t, thereDir.Workspaces().Save(&state.Workspace{LogicalCluster: "ws"}))
	log := vaultaudit.Log{Dir: thereDir, Workspace: "ws"}
	for _, path := range []string{"wanted", "other"} {
		require.NoError(t, log.RecordRefusal(t.Context(), vaultaudit.Entry{User: "ann", Path: path}, http.StatusForbidden))
	}
	require.NoError(t, hereDir.Routes().Update(&state.Routes{}, &state.Routes{Lost: []string{"lost"}, Peers: state.Peers{
		"b":      listen(func(conn net.Conn) { there.serve(t.Context(), conn, func() {}) }),
		"broken": listen(func(conn net.Conn) { conn.Close() }),
	}}))

	query := vaultaudit.Query{Path: "wanted", Tail: vaultaudit.All}
	entries, missing := auditFetcher{hereDir, here.host, here.peers}.fetch(t.Context(), "ws", query)
	require.Len(t, entries, 1)
	require.Equal(t, "ann", entries[0].User)
	require.Equal(t, []string{"broken", "lost"}, missing)
}
