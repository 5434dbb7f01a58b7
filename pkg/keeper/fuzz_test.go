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
)

// Each message comes with a pipe, which no operation can use.
func FuzzEveryRequestIsAnsweredAndLeavesNothingOpen(f *testing.F) {
	long := strings.Repeat("<", fdpass.MaxMessage/2)
	for _, op := range []string{
		"direct", "node", "vouched", "reload", "watch", "sleep", "yield", "wake", "hold", "scaled", "later", long,
	} {
		f.Add([]byte(`{"protocol":1,"op":"` + op + `","consumed":"FgMB","client":"192.0.2.1:1"}`))
	}
	for _, seed := range []string{
		`{"protocol":2,"op":"wake"}`, `{"protocol":1,"op":"wake","client":"` + long + `:1"}`, `{"protocol":`, "null",
	} {
		f.Add([]byte(seed))
	}
	k, _ := newTestKeeper(f)
	k.supervisor.Activity.SetSleepableSince(time.Now())
	succeeding := []keeperlink.Op{keeperlink.OpReload, keeperlink.OpWatch, keeperlink.OpWake, keeperlink.OpScalerSync}

	f.Fuzz(func(t *testing.T, sent []byte) {
		if len(sent) == 0 || len(sent) > fdpass.MaxMessage {
			t.Skip("it is no message")
		}
		var request keeperlink.Request
		understood := json.Unmarshal(sent, &request) == nil && request.Protocol == keeperlink.Protocol
		if understood && request.Op == keeperlink.OpShutdown {
			t.Skip("it would end the keeper that all inputs share")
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
		k.control.ServeConn(t.Context(), conn)

		var reply keeperlink.Reply
		_, err = caller.Receive(&reply)
		if understood && request.Op == keeperlink.OpKeepAwake {
			require.ErrorIs(t, err, io.EOF)
		} else {
			require.NoError(t, err)
			require.Equal(t, understood && slices.Contains(succeeding, request.Op), reply.Error == "", reply.Error)
		}
		require.NotZero(t, k.supervisor.Activity.IdleSince(), "the caller still keeps the cluster awake")
		require.True(t, k.control.Conns.Empty(), "the caller still keeps the keeper from exiting")
		require.NoError(t, r.SetReadDeadline(time.Now().Add(time.Minute)))
		_, err = r.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF, "the file is still open")
	})
}
