package keeperlink

import (
	"context"
	"encoding/json"
	"fmt"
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

// recorded is what a real keeper of one protocol was asked, and has answered.
type recorded struct {
	Request json.RawMessage
	Files   int
	Replies []json.RawMessage
}

// replay plays that keeper for one caller, who has to ask in the same words.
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
	var asked Request
	require.NoError(t, json.Unmarshal(exchange.Request, &asked))
	switch op {
	case OpDirect, OpNode:
		require.NoError(t, c.Pass(ctx, id, op, os.Stdin, asked.Consumed))
	case OpAuthProxy:
		conn, err := c.Dial(ctx, id, op, netip.AddrPort{})
		require.NoError(t, err)
		conn.Close()
	case OpReload:
		require.NoError(t, c.Reload(ctx, id))
	case OpWatch:
		var heard []Status
		require.ErrorContains(t, c.Watch(ctx, id, false, func(s Status) { heard = append(heard, s) }), "EOF")
		require.Len(t, heard, len(exchange.Replies))
		require.Equal(t, Ready, heard[0].State)
		for i, status := range heard { // no field has been dropped, or changed its form
			again, err := json.Marshal(Reply{Status: status})
			require.NoError(t, err)
			require.JSONEq(t, string(exchange.Replies[i]), string(again))
		}
	default:
		t.Fatalf("the recording has %s, which this test does not ask", op)
	}
}
