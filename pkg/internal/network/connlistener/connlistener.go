// Package connlistener lets a server take connections that were accepted somewhere else.
package connlistener

import (
	"net"
	"net/netip"
	"sync"
)

// Listener is a net.Listener that accepts what is delivered to it.
type Listener struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

// New returns an open Listener.
func New() *Listener {
	l := &Listener{conns: make(chan net.Conn), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	return l
}

// View returns a Listener that accepts from this one, and can be closed without it.
func (l *Listener) View() *Listener {
	view := New()
	view.conns = l.conns
	return view
}

// Deliver waits until conn is accepted, or closes it if the Listener is closed first.
func (l *Listener) Deliver(conn net.Conn) {
	select {
	case l.conns <- conn:
	case <-l.closed:
		conn.Close()
	}
}

// Accept implements net.Listener.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (l *Listener) Close() error {
	l.close()
	return nil
}

// Addr implements net.Listener.
func (l *Listener) Addr() net.Addr { return &net.UnixAddr{Net: "delivered"} }

// Replay returns conn as it was before consumed was read from it.
func Replay(conn net.Conn, consumed []byte) net.Conn { return &replayConn{conn, consumed} }

type replayConn struct {
	net.Conn
	consumed []byte
}

func (c *replayConn) Read(p []byte) (int, error) {
	if len(c.consumed) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.consumed)
	if c.consumed = c.consumed[n:]; len(c.consumed) == 0 {
		c.consumed = nil
	}
	return n, nil
}

// From returns conn as if it came from an address, unless that is zero.
func From(conn net.Conn, address netip.AddrPort) net.Conn {
	if !address.IsValid() {
		return conn
	}
	return fromConn{conn, net.TCPAddrFromAddrPort(address)}
}

type fromConn struct {
	net.Conn
	from net.Addr
}

func (c fromConn) RemoteAddr() net.Addr { return c.from }
