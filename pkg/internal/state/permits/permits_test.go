package permits

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
)

func TestAPoolHasOnlySoMany(t *testing.T) {
	pool := Boots(state.Dir(t.TempDir()), state.Capacity{Boots: 2})
	a, b, c := state.NewID(), state.NewID(), state.NewID()
	releaseA, err := pool.TryAcquire(a)
	require.NoError(t, err)
	releaseB, err := pool.TryAcquire(b)
	require.NoError(t, err)
	defer releaseB()
	_, err = pool.TryAcquire(c)
	require.ErrorIs(t, err, ErrExhausted)

	ctx, cancel := context.WithCancel(t.Context())
	_, err = pool.Acquire(ctx, c, cancel)
	require.ErrorIs(t, err, context.Canceled)

	releaseC, err := pool.Acquire(t.Context(), c, releaseA)
	require.NoError(t, err)
	defer releaseC()
	require.ElementsMatch(t, []state.ID{b, c}, pool.Holders())
}
