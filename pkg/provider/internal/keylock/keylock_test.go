package keylock

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
)

func TestALockBlocksOnlyItsOwnKeyAndOnlyUntilItIsUnlocked(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var locks Locks
		began := time.Now()
		time.AfterFunc(time.Minute, locks.Lock("a"))
		locks.Lock("b")()
		require.Zero(t, time.Since(began))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := locks.LockContext(ctx, "a")
		require.ErrorIs(t, err, context.DeadlineExceeded)

		locks.Lock("a")()
		require.Equal(t, time.Minute, time.Since(began))
	})
}
