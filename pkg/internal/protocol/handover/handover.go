// Package handover moves a front's listening sockets between processes, so that they are never closed, and
// no connection is refused.
package handover

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

const timeout = 10 * time.Second

// Sockets are a front's.
type Sockets struct {
	// Shared is nil if there is none yet.
	Shared *net.TCPListener
	Nodes  map[uint16]*net.TCPListener
}

// offer is the running front's first message, and comes with its shared socket and its lock. A nodePort
// follows for each of its NodePorts.
type offer struct {
	NodePorts int `json:"nodePorts,omitempty"`
}

// nodePort comes with the port's socket, or with none if the port has been released.
type nodePort struct {
	Port uint16 `json:"port"`
}

// takeOver is a successor's answer to an offer.
type takeOver struct {
	Done bool `json:"done"`
}

// listenerOf closes f.
func listenerOf(f *os.File) (*net.TCPListener, error) {
	defer f.Close()
	l, err := net.FileListener(f)
	if err != nil {
		return nil, fmt.Errorf("use the socket that was passed: %w", err)
	}
	tcp, ok := l.(*net.TCPListener)
	if !ok {
		return nil, errors.Join(errors.New("the socket that was passed is not a TCP socket"), l.Close())
	}
	return tcp, nil
}

// Offer gives the sockets to whoever asks, and returns when one has taken over, or ctx ends.
func Offer(ctx context.Context, dir state.Dir, sockets func() Sockets, lock proclock.Lock) error {
	l, err := fdpass.Listen(dir.Socket(state.RoleFront))
	if err != nil {
		return err
	}
	for conn := range fdpass.Accepted(ctx, l) {
		var answer takeOver
		if conn.SetDeadline(time.Now().Add(timeout)) == nil && send(conn, sockets(), lock) == nil {
			_, _ = conn.Receive(&answer) // without one, this front goes on
		}
		conn.Close()
		if answer.Done {
			break
		}
	}
	return nil
}

func send(conn fdpass.Conn, sockets Sockets, lock proclock.Lock) error {
	err := conn.Send(offer{len(sockets.Nodes)}, sockets.Shared, lock.File)
	for port, l := range sockets.Nodes {
		if err == nil && conn.Send(nodePort{port}, l) != nil {
			// The port has just been released. If this fails too, the successor is of a release that reads
			// no ports, and its answer may be waiting.
			_ = conn.Send(nodePort{port})
		}
	}
	return err
}

// receivePort returns no socket for a port that has been released.
func receivePort(conn fdpass.Conn) (port uint16, l *net.TCPListener, err error) {
	var message nodePort
	files, err := conn.Receive(&message)
	if err == nil && len(files) == 1 {
		l, err = listenerOf(files[0])
	}
	files.Close()
	return message.Port, l, err
}

// Taken is what a running front has offered. That front goes on, unless TakeOver is called.
type Taken struct {
	Sockets
	conn fdpass.Conn
	lock proclock.Lock
}

// Take asks the running front for its socket. The caller calls Share or TakeOver next.
func Take(dir state.Dir) (*Taken, error) {
	conn, err := fdpass.Dial(dir.Socket(state.RoleFront))
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, errors.New("the running front does not offer its socket, as those of the first releases do not: stop it, and then start this one")
	} else if err != nil {
		return nil, fmt.Errorf("ask the running front for its socket: %w", err)
	}
	var (
		files   fdpass.Files
		offered offer
	)
	if err = conn.SetDeadline(time.Now().Add(timeout)); err == nil {
		files, err = conn.Receive(&offered)
	}
	if err == nil && len(files) != 2 {
		err = fmt.Errorf("it sent %d files", len(files))
	}
	t := &Taken{conn: conn, Sockets: Sockets{Nodes: map[uint16]*net.TCPListener{}}}
	if err == nil {
		t.Shared, err = listenerOf(files[0])
	}
	for n := 0; err == nil && n < offered.NodePorts; n++ {
		var (
			port uint16
			l    *net.TCPListener
		)
		if port, l, err = receivePort(conn); l != nil {
			t.Nodes[port] = l
		}
	}
	if err != nil {
		files.Close()
		conn.Close()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, errors.New("the running front does not answer: slipway doctor names its process")
		}
		return nil, fmt.Errorf("get the running front's socket: %w", err)
	}
	t.lock = proclock.Lock{File: files[1]}
	return t, nil
}

// Share keeps the sockets, and leaves the running front its role.
func (t *Taken) Share() {
	t.conn.Close()
	t.lock.Close()
}

// TakeOver makes this process the front, and returns that role's lock. The other finishes its requests.
func (t *Taken) TakeOver() (proclock.Lock, error) {
	defer t.conn.Close()
	if err := errors.Join(t.conn.Send(takeOver{true}), t.lock.SetPID(os.Getpid())); err != nil {
		return proclock.Lock{}, errors.Join(err, t.lock.Close())
	}
	return t.lock, nil
}
