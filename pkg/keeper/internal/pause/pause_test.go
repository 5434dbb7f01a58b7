package pause

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
)

func TestATaskRunsExceptDuringAPause(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		s := NewSwitch()
		var running atomic.Int32
		go s.Run(t.Context(), func(ctx context.Context) {
			running.Add(1)
			<-ctx.Done()
			running.Add(-1)
		})
		for _, paused := range []bool{false, true, true, false, true} {
			s.Set(paused)
			synctest.Wait()
			require.Equal(t, paused, running.Load() == 0)
			require.LessOrEqual(t, running.Load(), int32(1))
		}
	})
}

func TestATaskThatEndsByItselfIsNotCalledAgain(t *testing.T) {
	calls := 0
	NewSwitch().Run(t.Context(), func(context.Context) { calls++ })
	require.Equal(t, 1, calls)
}
