// Package watchend ends a slot's watches between two events, at a point from which they can resume on the next slot.
//
// A new apiserver has no history from before its start, and answers a watch from an older resourceVersion with 410. So
// a client must first have received a later resourceVersion, in an event or in a bookmark.
package watchend

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// gracePeriod lets a watch that has only just begun send its initial objects.
	gracePeriod = time.Second
	// maxBookmarkAge is how old a bookmark's resourceVersion can be, because kine reports its progress every 5 s.
	maxBookmarkAge = 6 * time.Second
	// MaxWait is the longest that an idle watch waits for its bookmark, which comes once a minute.
	MaxWait = maxBookmarkAge + 62*time.Second
)

// Set holds the open watches of one slot, or of the virtual apiserver.
type Set struct {
	// handOverTime is when the next slot began to serve, or nil.
	handOverTime atomic.Pointer[time.Time]
	// Once softStop is done, each watch ends as soon as it can resume. Once hardStop is done, every watch ends.
	softStop, hardStop     context.Context
	cancelSoft, cancelHard context.CancelFunc
}

// NewSet returns an empty Set.
func NewSet() *Set {
	s := &Set{}
	s.hardStop, s.cancelHard = context.WithCancel(context.Background())
	s.softStop, s.cancelSoft = context.WithCancel(s.hardStop) //nolint:gosec // it is canceled with its parent
	return s
}

// HandOver ends each watch as soon as it can resume on the next slot. Call it when that slot begins to serve.
func (s *Set) HandOver() {
	s.handOverTime.Store(new(time.Now()))
	time.AfterFunc(gracePeriod, s.cancelSoft)
	time.AfterFunc(MaxWait, s.cancelHard)
}

// EndAll ends every watch after the event that it is sending.
func (s *Set) EndAll() { s.cancelHard() }

// IsWatch reports whether a request is for a stream of events.
func IsWatch(r *http.Request) bool {
	return strings.Contains(r.URL.RawQuery, "watch=") && r.Header.Get("Upgrade") == "" && boolParam(r, "watch")
}

// boolParam parses a query parameter as the apiserver does.
func boolParam(r *http.Request, name string) bool {
	values := r.URL.Query()[name]
	return len(values) > 0 && values[0] != "0" && !strings.EqualFold(values[0], "false")
}

// Add wraps the body of a watch's response. With waitForBookmark, a watch that has asked for bookmarks stays open after
// HandOver until it has received an event or a fresh bookmark.
func (s *Set) Add(resp *http.Response, waitForBookmark bool) {
	w := &watchBody{
		set:          s,
		body:         resp.Body,
		framer:       framer{framing: framingOf(resp.Header)},
		needsVersion: waitForBookmark && boolParam(resp.Request, "allowWatchBookmarks"),
	}
	w.unregisterSoft = context.AfterFunc(s.softStop, w.endIfBetweenEvents)
	w.unregisterHard = context.AfterFunc(s.hardStop, w.endIfBetweenEvents)
	resp.Body = w
}

// watchBody is a response body that reaches EOF, after a whole event, when its Set ends it.
type watchBody struct {
	set                            *Set
	body                           io.ReadCloser
	unregisterSoft, unregisterHard func() bool

	mu     sync.Mutex
	framer framer
	// needsVersion is true until the client has a resourceVersion that the next slot knows.
	needsVersion bool
	ended        bool
}

func (w *watchBody) shouldEnd() bool {
	return w.set.hardStop.Err() != nil || (w.set.softStop.Err() != nil && !w.needsVersion)
}

func (w *watchBody) endIfBetweenEvents() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.framer.offset == 0 && w.shouldEnd() {
		w.ended = true
		w.body.Close() // this interrupts a blocked Read
	}
}

func (w *watchBody) Read(p []byte) (int, error) {
	n, err := w.body.Read(p)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return 0, io.EOF
	}

	for scanned := 0; scanned < n; {
		size, complete, isBookmark := w.framer.advance(p[scanned:n])
		scanned += size
		if !complete {
			break
		}
		// A bookmark soon after the handover may carry a resourceVersion from before it.
		handOver := w.set.handOverTime.Load()
		if handOver != nil && (!isBookmark || time.Since(*handOver) > maxBookmarkAge) {
			w.needsVersion = false
		}
		if w.shouldEnd() {
			w.ended = true
			w.body.Close()
			return scanned, io.EOF
		}
	}
	return n, err
}

func (w *watchBody) Close() error {
	w.unregisterSoft()
	w.unregisterHard()
	return w.body.Close()
}
