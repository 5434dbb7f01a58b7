package lifecycle

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"k8s.io/apimachinery/pkg/util/wait"
)

// burstBytes is far more than an idle keeper allocates in a checkInterval.
const burstBytes = 32 << 20

// releaseMemoryAfterBursts returns the memory of large requests to the system once they have ended. The runtime would
// keep it for minutes, because a quiet keeper seldom collects garbage.
func releaseMemoryAfterBursts(ctx context.Context) {
	before, wasBusy := allocatedBytes(), false
	wait.Until(func() {
		now := allocatedBytes()
		busy := now-before > burstBytes
		if wasBusy && !busy {
			runtime.GC() // It takes two collections to empty gRPC's pools of buffers.
			debug.FreeOSMemory()
		}
		before, wasBusy = now, busy
	}, checkInterval, ctx.Done())
}

// allocatedBytes returns how much the process has allocated since it started.
func allocatedBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
