package bridge

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
)

func TestESOKeepsRunningForAWhileAfterTheLastDemand(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		d, start := newDemand(), time.Now()
		d.addCalls(1)
		require.True(t, d.awaitNeeded(t.Context()))
		time.AfterFunc(time.Hour, func() { d.addCalls(-1) })
		time.AfterFunc(time.Hour+idleTimeout/2, func() {
			d.setObject("a", true)
			d.setObject("a", true)
			d.setObject("b", true)
		})
		time.AfterFunc(2*time.Hour, func() { d.setObject("a", false) })
		time.AfterFunc(3*time.Hour, func() { d.setObject("b", false) })
		d.awaitIdle(t.Context())
		require.Equal(t, 3*time.Hour+idleTimeout, time.Since(start))
	})
}
