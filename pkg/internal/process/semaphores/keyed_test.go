package semaphores

import (
	"context"
	"testing"
	"testing/synctest"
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

func TestEachKeyHasItsOwnUnits(t *testing.T) {
	var s Keyed[string]
	two, one := s.TryAcquireN("a", 2, 3), s.TryAcquire("a", 3)
	require.Nil(t, s.TryAcquire("a", 3))
	require.Nil(t, s.TryAcquireN("b", 4, 3))
	s.TryAcquireN("b", 3, 3)()
	s.TryAcquire("a", 0)()

	one()
	one()
	require.Nil(t, s.TryAcquireN("a", 2, 3), "a second release frees nothing")
	two()
	require.Empty(t, s.entries)
}

func TestWaitersAreServedInOrder(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var s Keyed[string]
		release, served := s.TryAcquire("a", 1), make(chan int, 4)
		impatient, giveUp := context.WithCancel(t.Context())
		for i, ctx := range []context.Context{t.Context(), impatient, t.Context(), t.Context()} {
			go func() {
				if release, err := s.Acquire(ctx, "a", 1); err == nil {
					served <- i
					release()
				}
			}()
			synctest.Wait()
		}
		giveUp()
		synctest.Wait()
		require.Empty(t, served)

		release()
		synctest.Wait()
		require.Equal(t, []int{0, 2, 3}, []int{<-served, <-served, <-served})
		require.Empty(t, s.entries)
	})
}
