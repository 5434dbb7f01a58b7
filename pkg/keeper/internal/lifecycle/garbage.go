package lifecycle

import (
	"context"
	"log/slog"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/process/backoff"
)

const (
	// loadInterval is how often k3s's use of the processors is measured. It is busy if it uses more than a fifth of
	// one. An idle k3s uses about a fiftieth.
	loadInterval = time.Second
	busyCPUTime  = loadInterval / 5
	// idleAfter is how long k3s has to be quiet before it returns its memory, which costs a collection.
	idleAfter = 10 * time.Second
	// startBurst is how long k3s is busy by itself after a boot or a thaw.
	startBurst = 3 * time.Second
	// idleAfterThaw is longer than the shortest idle time before a light sleep. So a cluster that wakes for one request
	// on a crowded host is frozen again without a collection, which would page its whole heap in.
	idleAfterThaw = 3 * minIdleForPreemption
)

// collector is what followLoad needs of a k3s.Slot.
type collector interface {
	CPUTime() time.Duration
	SetLoad(k3s.Load) error
}

// followLoad keeps k3s's garbage collector suited to its load, until ctx ends. While memory is short, and for idleAfter
// more, a busy k3s gets the settings of an idle one.
func followLoad(ctx context.Context, p collector, afterThaw bool, memoryIsShort func() bool) {
	var busyUntil, shortUntil time.Time
	idleAt := time.Now().Add(idleAfter)
	if afterThaw {
		idleAt = time.Now().Add(idleAfterThaw)
	}
	backoff.Sleep(ctx, startBurst)
	for before := p.CPUTime(); backoff.Sleep(ctx, loadInterval); {
		now := time.Now()
		if p.CPUTime()-before > busyCPUTime {
			busyUntil = now.Add(idleAfter)
			idleAt = busyUntil
		}
		busy := now.Before(busyUntil)
		if busy && memoryIsShort() {
			shortUntil = now.Add(idleAfter)
		}
		var err error
		switch {
		case now.After(idleAt), now.Before(shortUntil):
			err = p.SetLoad(k3s.Idle)
		case busy:
			err = p.SetLoad(k3s.Busy)
		}
		if err != nil && ctx.Err() == nil {
			slog.Warn("k3s's garbage collector no longer follows its load", "error", err)
		}
		before = p.CPUTime() // the collection for Idle is not load
	}
}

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
