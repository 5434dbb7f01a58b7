package stack

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func listenOnLoopback(t *testing.T) net.Listener {
	t.Helper()
	l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return l
}

// forwarder forwards TCP connections from any number of listeners to one destination.
type forwarder struct {
	dial func(context.Context) (net.Conn, error)

	mu   sync.Mutex
	cuts int
	open map[net.Conn]context.CancelFunc
}

func newForwarder(dial func(context.Context) (net.Conn, error)) *forwarder {
	return &forwarder{dial: dial, open: map[net.Conn]context.CancelFunc{}}
}

// forwarderTo returns a forwarder to an address in the machine's own namespace.
func forwarderTo(address string) *forwarder {
	return newForwarder(func(ctx context.Context) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "tcp", address)
	})
}

// serve forwards a listener's connections, and returns its address. It outlasts the test's context, because later
// cleanups need the route.
func (f *forwarder) serve(t *testing.T, l net.Listener) (address string) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			running.Go(func() { f.forward(ctx, conn) })
		}
	})
	t.Cleanup(func() { l.Close(); cancel(); running.Wait() })
	return l.Addr().String()
}

func (f *forwarder) forward(ctx context.Context, client net.Conn) {
	defer client.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !f.track(client, cancel) {
		return
	}
	defer f.untrack(client)
	server, err := f.dial(ctx)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { client.Close(); server.Close() })
	pipe := func(to, from net.Conn) {
		if _, err := io.Copy(to, from); err != nil || to.(*net.TCPConn).CloseWrite() != nil {
			cancel()
		}
	}
	var sending sync.WaitGroup
	sending.Go(func() { pipe(server, client) })
	pipe(client, server)
	sending.Wait()
}

func (f *forwarder) track(client net.Conn, end context.CancelFunc) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.cuts == 0 {
		f.open[client] = end
	}
	return f.cuts == 0
}

func (f *forwarder) untrack(client net.Conn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.open, client)
}

// cut closes the open connections, and each new one until restore is called. The listeners stay open, so that nothing
// takes their ports.
func (f *forwarder) cut() (restore func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cuts++
	for client, end := range f.open {
		client.Close()
		end()
	}
	return sync.OnceFunc(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.cuts--
	})
}
