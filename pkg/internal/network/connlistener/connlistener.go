// Package connlistener lets a server serve connections that were accepted elsewhere.
package connlistener

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"sync"
)

// Listener is a net.Listener that accepts the connections that are passed to Deliver.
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

// View returns a Listener that accepts the same connections as l. Closing it leaves l open.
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

// Replay returns a connection that first yields consumed, the bytes already read from conn, and then the rest of conn.
func Replay(conn net.Conn, consumed []byte) net.Conn {
	return replayConn{conn, io.MultiReader(bytes.NewReader(consumed), conn)}
}

type replayConn struct {
	net.Conn
	reader io.Reader
}

func (c replayConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// WithRemoteAddr returns conn with address as its RemoteAddr. If address is zero, it returns conn unchanged.
func WithRemoteAddr(conn net.Conn, address netip.AddrPort) net.Conn {
	if !address.IsValid() {
		return conn
	}
	return remoteAddrConn{conn, net.TCPAddrFromAddrPort(address)}
}

type remoteAddrConn struct {
	net.Conn
	remoteAddr net.Addr
}

func (c remoteAddrConn) RemoteAddr() net.Addr { return c.remoteAddr }
