package lifecycle

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/k3s"
)

type fakeCollector struct{ cpuTime, load atomic.Int64 }

func (c *fakeCollector) CPUTime() time.Duration { return time.Duration(c.cpuTime.Load()) }

func (c *fakeCollector) SetLoad(load k3s.Load) error {
	c.load.Store(int64(load))
	return nil
}

func TestABusyK3sGivesUpItsGarbageWhileMemoryIsShort(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var short atomic.Bool
		p := &fakeCollector{}
		go followLoad(t.Context(), p, false, short.Load)
		<-time.After(startBurst + loadInterval/2)
		expectAfterWork := func(want k3s.Load, work time.Duration) {
			t.Helper()
			for range work / loadInterval {
				p.cpuTime.Add(int64(loadInterval))
				<-time.After(loadInterval)
			}
			require.EqualValues(t, want, p.load.Load())
		}
		expectAfterWork(k3s.Busy, loadInterval)
		short.Store(true)
		expectAfterWork(k3s.Idle, loadInterval)
		short.Store(false)
		expectAfterWork(k3s.Idle, idleAfter/2)
		expectAfterWork(k3s.Busy, idleAfter)
	})
}
