package stack

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
)

func listenOnLoopback(t *testing.T) net.Listener {
	t.Helper()
	l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	Must(t, err)
	return l
}

// forwarder carries TCP connections, from any number of listeners, to what it dials.
type forwarder struct {
	dial func(context.Context) (net.Conn, error)

	mu   sync.Mutex
	cuts int
	open map[net.Conn]context.CancelFunc
}

func newForwarder(dial func(context.Context) (net.Conn, error)) *forwarder {
	return &forwarder{dial: dial, open: map[net.Conn]context.CancelFunc{}}
}

// forwarderTo returns one to an address in the machine's own namespace.
func forwarderTo(address string) *forwarder {
	return newForwarder(func(ctx context.Context) (net.Conn, error) { return (&net.Dialer{}).DialContext(ctx, "tcp", address) })
}

// serve returns the listener's address. It outlasts the test's context, as later cleanups need it.
func (f *forwarder) serve(t *testing.T, l net.Listener) (address string) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			running.Go(func() { f.carry(ctx, conn) })
		}
	})
	t.Cleanup(func() { l.Close(); cancel(); running.Wait() })
	return l.Addr().String()
}

func (f *forwarder) carry(ctx context.Context, client net.Conn) {
	defer client.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !f.admit(client, cancel) {
		return
	}
	defer f.forget(client)
	server, err := f.dial(ctx)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { client.Close(); server.Close() })
	pass := func(to, from net.Conn) {
		if _, err := io.Copy(to, from); err != nil || to.(*net.TCPConn).CloseWrite() != nil {
			cancel()
		}
	}
	var sending sync.WaitGroup
	sending.Go(func() { pass(server, client) })
	pass(client, server)
	sending.Wait()
}

func (f *forwarder) admit(client net.Conn, end context.CancelFunc) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.cuts == 0 {
		f.open[client] = end
	}
	return f.cuts == 0
}

func (f *forwarder) forget(client net.Conn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.open, client)
}

// cut closes the connections, and new ones as they come. The listeners stay, so that nothing takes their ports.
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
