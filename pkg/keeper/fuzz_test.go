package keeper

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// Each message comes with a pipe, which no operation can use.
func FuzzEveryRequestIsAnsweredAndLeavesNothingOpen(f *testing.F) {
	for _, op := range []string{"direct", "node", "vouched", "reload", "watch", "sleep", "yield", "wake", "hold", "later", strings.Repeat("<", fdpass.MaxMessage/2)} {
		f.Add([]byte(`{"protocol":1,"op":"` + op + `","consumed":"FgMB","client":"192.0.2.1:1"}`))
	}
	for _, seed := range []string{`{"protocol":2,"op":"wake"}`, `{"protocol":1,"op":"wake","client":"` + strings.Repeat("<", fdpass.MaxMessage/2) + `:1"}`, `{"protocol":`, "null"} {
		f.Add([]byte(seed))
	}
	host, err := state.Open(f.TempDir())
	require.NoError(f, err)
	cluster := &state.Cluster{ID: state.NewID()}
	require.NoError(f, host.Create(cluster, &state.Keys{}))
	k := newKeeper(host, cluster.ID)
	require.NoError(f, k.reload())

	f.Fuzz(func(t *testing.T, sent []byte) {
		if len(sent) == 0 || len(sent) > fdpass.MaxMessage {
			t.Skip("it is no message")
		}
		conn, theirs, err := fdpass.Pair()
		require.NoError(t, err)
		caller, err := fdpass.FromFile(theirs)
		require.NoError(t, err)
		defer caller.Close()
		r, w, err := os.Pipe()
		require.NoError(t, err)
		defer r.Close()
		_, _, err = caller.WriteMsgUnix(sent, unix.UnixRights(int(w.Fd())), nil)
		require.NoError(t, errors.Join(err, w.Close(), caller.CloseWrite()))
		k.answer(t.Context(), conn)

		var (
			request keeperlink.Request
			reply   keeperlink.Reply
		)
		understood := json.Unmarshal(sent, &request) == nil && request.Protocol == keeperlink.Protocol
		if _, err := caller.Receive(&reply); understood && request.Op == keeperlink.OpKeepAwake {
			require.ErrorIs(t, err, io.EOF)
		} else {
			require.NoError(t, err)
			succeeds := understood && slices.Contains([]keeperlink.Op{keeperlink.OpReload, keeperlink.OpWatch, keeperlink.OpWake}, request.Op)
			require.Equal(t, succeeds, reply.Error == "", reply.Error)
		}
		_, busy := k.use.latest()
		require.False(t, busy || k.visitors.open > 0, "the caller still keeps the keeper from leaving")
		require.NoError(t, r.SetReadDeadline(time.Now().Add(time.Minute)))
		_, err = r.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF, "the file is still open")
	})
}
