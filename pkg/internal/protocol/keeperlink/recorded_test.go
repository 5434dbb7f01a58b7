package keeperlink

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

// recorded is one request to a real keeper, and its replies.
type recorded struct {
	Request json.RawMessage
	Files   int
	Replies []json.RawMessage
}

// replay acts as the recorded keeper for one caller, whose request has to match the recorded request.
func (r recorded) replay(t *testing.T, c Client, id state.ID) (done <-chan struct{}) {
	l, err := fdpass.Listen(c.Dir.Cluster(id).KeeperSocket())
	require.NoError(t, err)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer l.Close()
		accepted, err := l.AcceptUnix()
		if !assert.NoError(t, err) {
			return
		}
		conn := fdpass.Conn{UnixConn: accepted}
		defer conn.Close()
		var request json.RawMessage
		files, err := conn.Receive(&request)
		if !assert.NoError(t, err) {
			return
		}
		defer files.Close()
		assert.JSONEq(t, string(r.Request), string(request))
		assert.Len(t, files, r.Files)
		for _, reply := range r.Replies {
			assert.NoError(t, conn.Send(reply))
		}
	}()
	return ended
}

func TestKeepersOfEveryProtocolAreUnderstood(t *testing.T) {
	for version := 1; version <= Protocol; version++ {
		content, err := os.ReadFile(fmt.Sprintf("testdata/protocol%d.json", version))
		require.NoError(t, err, "record it with scripts/record-fixtures.sh")
		var exchanges map[Op]recorded
		require.NoError(t, json.Unmarshal(content, &exchanges))
		require.Subset(t, slices.Collect(maps.Keys(exchanges)), []Op{OpDirect, OpAuthProxy, OpReload, OpWatch})

		c, id := Client{Dir: state.Dir(t.TempDir())}, state.NewID()
		require.NoError(t, os.MkdirAll(string(c.Dir.Cluster(id)), 0o700))
		for op, exchange := range exchanges {
			done := exchange.replay(t, c, id)
			call(t.Context(), t, c, id, op, exchange)
			<-done
		}
	}
}

func call(ctx context.Context, t *testing.T, c Client, id state.ID, op Op, exchange recorded) {
	var request Request
	require.NoError(t, json.Unmarshal(exchange.Request, &request))
	switch op {
	case OpDirect, OpNode:
		require.NoError(t, c.PassSocket(ctx, id, op, os.Stdin, request.Consumed))
	case OpAuthProxy:
		conn, err := c.Dial(ctx, id, op, netip.AddrPort{})
		require.NoError(t, err)
		conn.Close()
	case OpReload:
		require.NoError(t, c.Reload(ctx, id))
	case OpWatch:
		var statuses []Status
		err := c.Watch(ctx, id, false, func(s Status) { statuses = append(statuses, s) })
		require.ErrorIs(t, err, io.EOF)
		require.Len(t, statuses, len(exchange.Replies))
		require.Equal(t, Ready, statuses[0].State)
		for i, status := range statuses { // no field has been dropped, or changed its form
			again, err := json.Marshal(Reply{Status: status})
			require.NoError(t, err)
			require.JSONEq(t, string(exchange.Replies[i]), string(again))
		}
	default:
		t.Fatalf("the recording has %s, which this test does not ask", op)
	}
}
