package resources

import (
	"os"
	"runtime"
	"runtime/debug"
	"sync"
)

const (
	// minKeeperHeapMB keeps a very low limit from making the keeper collect garbage all the time.
	minKeeperHeapMB = 128
	// pausedHeadroom is how much garbage the keeper of a frozen cluster may make before it collects.
	pausedHeadroom = 32 << 20
)

// keeperHeap sets the garbage collector of the keeper itself. The zero value is ready for use.
type keeperHeap struct {
	mu sync.Mutex
	// paused is true between pause and resume, which restores gcPercent and limit.
	paused    bool
	gcPercent int
	limit     int64
}

// followLimit gives the keeper a quarter of its cluster's memory. k3s is told to stay within the rest.
func (h *keeperHeap) followLimit(clusterMB int) {
	if clusterMB == 0 || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.limit = int64(max(clusterMB/4, minKeeperHeapMB)) << 20
	if !h.paused {
		debug.SetMemoryLimit(h.limit)
	}
}

// pause leaves collections to a memory limit. Go would otherwise start one every two minutes, which takes processor
// time, and pages the heap back in.
func (h *keeperHeap) pause() {
	h.mu.Lock()
	defer h.mu.Unlock()
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	inUse := int64(stats.Sys - stats.HeapReleased) //nolint:gosec // it is far below the maximum
	h.paused, h.limit, h.gcPercent = true, debug.SetMemoryLimit(inUse+pausedHeadroom), debug.SetGCPercent(-1)
}

func (h *keeperHeap) resume() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.paused {
		h.paused = false
		debug.SetGCPercent(h.gcPercent)
		debug.SetMemoryLimit(h.limit)
	}
}
