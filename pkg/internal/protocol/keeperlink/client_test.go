package keeperlink

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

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
