package datastore

import (
	"sync"
	"sync/atomic"
)

// maxFeedBytes limits the memory of the changes that a feed remembers. That is enough for a few thousand.
const maxFeedBytes = 512 << 10

// change describes a row without its values.
type change struct {
	key string
	// bytes is the length of the row's value and of its previous value.
	bytes int
}

// feed tells the watches which keys have been written, so that each reads only the rows that it has to send.
type feed struct {
	// head is the revision of the last write. It is set before that write is acknowledged.
	head atomic.Int64

	mu sync.RWMutex
	// recent holds a change for each of the last revisions, up to head.
	recent []change
	bytes  int
	// advanced is closed, and replaced, when head changes.
	advanced chan struct{}
}

// publish adds the committed writes of a batch. It reports false if a revision before them is unknown.
func (f *feed) publish(committed []*write) (complete bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	complete = true
	for _, w := range committed {
		if f.head.Swap(w.revision) != w.revision-1 {
			f.recent, f.bytes, complete = nil, 0, false
		}
		f.recent = append(f.recent, change{w.key, len(w.value) + w.previousLength})
		f.bytes += rowOverhead + len(w.key)
	}
	for f.bytes > maxFeedBytes {
		f.bytes -= rowOverhead + len(f.recent[0].key)
		f.recent[0] = change{}
		f.recent = f.recent[1:]
	}
	f.wake()
	return complete
}

// skipTo moves the head to a revision whose changes are unknown.
func (f *feed) skipTo(head int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.head.Store(head)
	f.recent, f.bytes = nil, 0
	f.wake()
}

func (f *feed) wake() {
	close(f.advanced)
	f.advanced = make(chan struct{})
}

// next returns a channel that is closed at the next write.
func (f *feed) next() <-chan struct{} {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.advanced
}

// replay calls add with the changes after a revision, until add returns false. It returns false if the feed has
// forgotten some of them.
func (f *feed) replay(after int64, add func(revision int64, c change) bool) bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	head := f.head.Load()
	first := head - int64(len(f.recent)) + 1
	if after+1 < first {
		return false
	}
	for revision := after + 1; revision <= head; revision++ {
		if !add(revision, f.recent[revision-first]) {
			break
		}
	}
	return true
}
