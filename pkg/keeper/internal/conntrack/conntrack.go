// Package conntrack counts a keeper's open connections, so that the keeper exits only when it has none, and accepts
// none after it has decided to exit.
package conntrack

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// QuietPeriod is how long clients must have been silent before their idle connections are closed. It covers a TLS
// handshake and the first request after it, which net/http would drop in a shutdown.
const QuietPeriod = 2 * time.Second

// Tracker counts connections. It is safe for concurrent use.
type Tracker struct {
	// closeIdle is set to make the servers close their idle connections.
	closeIdle *latest.Value[struct{}]

	mu         sync.Mutex
	open       int
	lastActive time.Time
	closed     bool
}

// NewTracker returns a Tracker whose quiet period starts now.
func NewTracker() *Tracker {
	return &Tracker{closeIdle: latest.New(struct{}{}), lastActive: time.Now()}
}

// Add counts a connection until done is called. It returns nil once TryClose has succeeded.
func (t *Tracker) Add() (done func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil
	}
	t.open++
	return sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.open--
	})
}

// Track counts a client's connection until it is closed. The caller must itself hold a counted connection, which
// guarantees that the Tracker is still open.
func (t *Tracker) Track(conn net.Conn) net.Conn {
	t.Touch()
	return throttle.ReleaseOnClose(conn, t.Add())
}

// Empty reports whether no connection is open.
func (t *Tracker) Empty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.open == 0
}

// Touch restarts the quiet period.
func (t *Tracker) Touch() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastActive = time.Now()
}

// CloseIdle makes the servers close their idle connections, and each busy connection once it is idle.
func (t *Tracker) CloseIdle() { t.closeIdle.Set(struct{}{}) }

// TryClose closes the Tracker if the quiet period has passed and no connection is open, and reports whether it did.
// If only open connections prevent that, it calls CloseIdle, so that a later call can succeed.
func (t *Tracker) TryClose() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.lastActive) < QuietPeriod {
		return false
	}
	t.closed = t.open == 0
	if !t.closed {
		t.CloseIdle()
	}
	return t.closed
}

// Serve serves l until ctx ends. It replaces the server at each CloseIdle, because only a server that shuts down sends
// GOAWAY to its HTTP/2 clients.
func (t *Tracker) Serve(ctx context.Context, l *connlistener.Listener, newServer func() *http.Server) error {
	defer l.Close()
	for ctx.Err() == nil {
		server := newServer()
		_, closeIdle := t.closeIdle.Get()
		go func() {
			defer server.Close()
			select {
			case <-closeIdle:
				_ = server.Shutdown(ctx) // it fails only when ctx ends
			case <-ctx.Done():
			}
		}()

		var err error
		if server.TLSConfig == nil {
			err = server.Serve(l.View())
		} else {
			err = server.ServeTLS(l.View(), "", "")
		}
		if !errors.Is(err, http.ErrServerClosed) {
			return err
		}
	}
	return nil
}
