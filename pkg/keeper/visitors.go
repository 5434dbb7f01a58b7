package keeper

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// quietTime is how long nobody has to have come before idle connections are closed. It covers a
// handshake and its first request, which net/http would drop.
const quietTime = 2 * time.Second

// visitors counts the keeper's connections, so that it leaves only when it has none, and takes none after.
type visitors struct {
	// dismissal is replaced to have the servers close their idle connections.
	dismissal *latest.Value[struct{}]

	mu     sync.Mutex
	open   int
	last   time.Time
	closed bool
}

func newVisitors() *visitors { return &visitors{dismissal: latest.New(struct{}{}), last: time.Now()} }

// enter returns nil once the keeper is leaving.
func (v *visitors) enter() (leave func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed {
		return nil
	}
	v.open++
	return sync.OnceFunc(func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.open--
	})
}

func (v *visitors) none() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.open == 0
}

// touch notes a client's connection, or the end of its request.
func (v *visitors) touch() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.last = time.Now()
}

// dismiss sends the idle ones away if it has been quiet, and returns true when none is left.
func (v *visitors) dismiss() (closed bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if time.Since(v.last) < quietTime {
		return false
	}
	if v.closed = v.open == 0; !v.closed {
		v.dismissal.Set(struct{}{})
	}
	return v.closed
}

// serve serves l until ctx ends, with a new server after each dismissal: only one that shuts down tells
// its HTTP/2 clients to go.
func (v *visitors) serve(ctx context.Context, l *connlistener.Listener, newServer func() *http.Server) error {
	defer l.Close()
	for ctx.Err() == nil {
		server := newServer()
		_, dismissed := v.dismissal.Get()
		go func() {
			defer server.Close()
			select {
			case <-dismissed:
				_ = server.Shutdown(ctx) // it fails only when ctx ends
			case <-ctx.Done():
			}
		}()
		accept := server.Serve
		if server.TLSConfig != nil {
			accept = func(l net.Listener) error { return server.ServeTLS(l, "", "") }
		}
		if err := accept(l.View()); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
	}
	return nil
}
