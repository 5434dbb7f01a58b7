// Package watchend ends watches between two events, at a point from which they can go on at another slot.
//
// A new apiserver knows no history from before its start, and answers a watch from there with 410. So a
// client has to have been told a later version first: by an event, or by a bookmark.
package watchend

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// grace lets a watch that has only just begun send its initial objects.
	grace = time.Second
	// bookmarkAge is how old a bookmark's version can be, as kine reports its progress every 5 s.
	bookmarkAge = 6 * time.Second
	// Patience is the longest that a quiet watch waits for its bookmark, which comes once a minute.
	Patience = bookmarkAge + 62*time.Second
)

// Set is the watches on one slot.
type Set struct {
	// switched is when the next slot began to serve.
	switched        atomic.Pointer[time.Time]
	ending, overdue context.Context
	end, endAll     context.CancelFunc
}

// NewSet returns an empty Set.
func NewSet() *Set {
	s := &Set{}
	s.overdue, s.endAll = context.WithCancel(context.Background())
	s.ending, s.end = context.WithCancel(s.overdue) //nolint:gosec // it ends with the other
	return s
}

// HandOver ends each watch as soon as it can go on at the next slot, which serves now.
func (s *Set) HandOver() {
	s.switched.Store(new(time.Now()))
	time.AfterFunc(grace, s.end)
	time.AfterFunc(Patience, s.endAll)
}

// EndAll ends every watch after the event that it is sending.
func (s *Set) EndAll() { s.endAll() }

// IsWatch reports whether a request is for a stream of events.
func IsWatch(r *http.Request) bool {
	return strings.Contains(r.URL.RawQuery, "watch=") && r.Header.Get("Upgrade") == "" && isSet(r, "watch")
}

// isSet reads a parameter as the apiserver does.
func isSet(r *http.Request, name string) bool {
	values := r.URL.Query()[name]
	return len(values) > 0 && values[0] != "0" && !strings.EqualFold(values[0], "false")
}

// Add wraps the answer to a watch. A patient one waits for a bookmark, if it has asked for those.
func (s *Set) Add(resp *http.Response, patient bool) {
	w := &watch{set: s, body: resp.Body, waits: patient && isSet(resp.Request, "allowWatchBookmarks")}
	if kind := resp.Header.Get("Content-Type"); resp.Header.Get("Content-Encoding") == "" {
		w.frames.lines, w.frames.counted = strings.HasPrefix(kind, "application/json"), strings.HasPrefix(kind, "application/vnd.kubernetes.protobuf")
	}
	w.forget = [2]func() bool{context.AfterFunc(s.ending, w.endIfQuiet), context.AfterFunc(s.overdue, w.endIfQuiet)}
	resp.Body = w
}

type watch struct {
	set    *Set
	body   io.ReadCloser
	forget [2]func() bool

	mu     sync.Mutex
	frames frames
	// waits is true until the client has a version that the next slot knows.
	waits, ended bool
}

func (w *watch) due() bool {
	return w.set.overdue.Err() != nil || (w.set.ending.Err() != nil && !w.waits)
}

func (w *watch) endIfQuiet() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.frames.read == 0 && w.due() {
		w.ended = true
		w.body.Close() // to end a Read that waits
	}
}

func (w *watch) Read(p []byte) (int, error) {
	n, err := w.body.Read(p)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return 0, io.EOF
	}
	for passed := 0; passed < n; {
		taken, whole, bookmark := w.frames.advance(p[passed:n])
		passed += taken
		if !whole {
			break
		}
		if since := w.set.switched.Load(); since != nil && (!bookmark || time.Since(*since) > bookmarkAge) {
			w.waits = false
		}
		if w.ended = w.due(); w.ended {
			w.body.Close()
			return passed, io.EOF
		}
	}
	return n, err
}

func (w *watch) Close() error {
	w.forget[0]()
	w.forget[1]()
	return w.body.Close()
}

// frames follows the bounds of events, which are lines or have their length before them. In any other
// encoding, it takes each read for an event.
type frames struct {
	lines, counted bool
	// read is how much of the current event has passed, and head is its start, which holds its type.
	read int
	head [32]byte
}

// advance takes from p no more than the rest of the current event.
func (f *frames) advance(p []byte) (taken int, whole, bookmark bool) {
	const prefix = 4
	if f.read < len(f.head) {
		copy(f.head[f.read:], p)
	}
	switch taken, whole = len(p), true; {
	case f.lines:
		end := bytes.IndexByte(p, '\n')
		if whole = end >= 0; whole {
			taken = end + 1
		}
	case f.counted && f.read+len(p) < prefix:
		whole = false
	case f.counted:
		left := prefix + int(binary.BigEndian.Uint32(f.head[:])) - f.read
		taken, whole = min(left, len(p)), left <= len(p)
	}
	f.read += taken
	if whole {
		bookmark, f.read = bytes.Contains(f.head[:min(f.read, len(f.head))], []byte("BOOKMARK")), 0
	}
	return taken, whole, bookmark
}
