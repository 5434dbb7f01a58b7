package keeperlink

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestCallsToAClusterWithoutAKeeper(t *testing.T) {
	c, id := Client{Dir: state.Dir(t.TempDir())}, state.NewID()
	require.NoError(t, c.Reload(t.Context(), id))
	require.NoError(t, c.Shutdown(t.Context(), id))
	require.NoError(t, c.Sleep(t.Context(), id, OpSleep))

	asleep, err := c.ReportScalerSync(t.Context(), id, 1)
	require.NoError(t, err)
	require.True(t, asleep)

	_, err = c.Status(t.Context(), id)
	require.ErrorIs(t, err, ErrNotRunning)
	require.ErrorIs(t, c.Watch(t.Context(), id, false, func(Status) {}), ErrNotRunning)
}

func TestARequestOutlastsAKeeperThatExitsSlowly(t *testing.T) {
	c, id := Client{Dir: state.Dir(t.TempDir())}, state.NewID()
	socket := c.Dir.Cluster(id).KeeperSocket()
	require.NoError(t, os.MkdirAll(filepath.Dir(socket), 0o700))
	l, err := fdpass.Listen(socket)
	require.NoError(t, err)
	defer l.Close()
	go func() {
		refusals := 5
		for conn := range fdpass.Accepted(t.Context(), l) {
			var request Request
			if refusals--; refusals >= 0 {
				_ = conn.Peek(&request)
			} else if _, err := conn.Receive(&request); err == nil {
				_ = conn.Send(Reply{})
			}
			conn.Close()
		}
	}()
	require.NoError(t, c.Wake(t.Context(), id))
}

func TestOnlyAProviderThatAnswersCanRefuseAWake(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, AskToWake(dir, "refused"))

	started := make(chan state.ID)
	mayWake := func(id state.ID) error { return map[state.ID]error{"refused": errors.New("no")}[id] }
	require.NoError(t, ServeKeepers(t.Context(), dir, ProviderHandlers{
		Started: func(id state.ID) { started <- id }, MayWake: mayWake,
		MayUseDisk: func(state.ID) error { return errors.New("full") },
	}))
	require.EqualError(t, AskForDisk(dir, "allowed"), "full")
	require.EqualError(t, AskToWake(dir, "refused"), "no")
	require.NoError(t, AskToWake(dir, "allowed"))
	Announce(dir, "new")
	require.EqualValues(t, "new", <-started)
}
