// This file is Slipway's, and is compiled into pkg/storage/cacher of kcp's k8s.io/apiserver. An edit in Slipway's
// pkg/internal/components/kcp.go calls it.

package cacher

// dropOldHistoryLocked shrinks the buffer of past events after a burst. The rule is that of resizeCacheLocked, which
// applies it only when an event finds the buffer full, and so never to a kind that has gone quiet.
func (w *watchCache) dropOldHistoryLocked() {
	for w.capacity > w.lowerBoundCapacity {
		smaller := max(w.capacity/2, w.lowerBoundCapacity)
		if w.endIndex-w.startIndex <= smaller {
			return // doCacheResizeLocked assumes that the events fill the smaller buffer
		}
		if w.clock.Since(w.cache[(w.endIndex-w.capacity/4)%w.capacity].RecordTime) <= eventFreshDuration {
			return
		}
		w.doCacheResizeLocked(smaller)
		w.removedEventSinceRelist = true // or a watch from before the dropped events would miss them, with no error
	}
}
